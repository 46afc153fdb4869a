//! Starting and stopping, who gets in, and what `davkeep run` leaves behind.

use std::fs;
use std::net::TcpStream;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::process::Command;
use std::time::{Duration, SystemTime};

use davkeep::Server;
use davkeep_certs::{Summary, pem};
use davkeep_tests::{
    Client, Daemon, Davkeep, assert_contains, binary, eventually, names, read_json, run,
};
use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use tempfile::TempDir;

#[test]
fn a_bad_start_gets_one_sentence_that_says_what_to_change() {
    let folder = Davkeep::folder();
    fs::write(folder.path().join("plain"), "").unwrap();
    for (flags, sentence) in [
        (
            ["--root", "plain"],
            "cannot use plain as the root: it is not a folder; choose another --root",
        ),
        (
            ["--state", "plain/below"],
            "cannot use plain/below as the state folder: Not a directory",
        ),
        (
            ["--listen", "8443"],
            "\"8443\" is no address to listen on; write HOST:PORT",
        ),
        (["--boot-listen", ":8444"], "write HOST:PORT"),
    ] {
        let mut command = Command::new(binary("davkeep"));
        let printed = command
            .arg("run")
            .args(flags)
            .arg("true")
            .current_dir(folder.path())
            .output()
            .unwrap()
            .stderr;
        assert_contains(&printed, sentence);
        assert_eq!(printed.iter().filter(|byte| **byte == b'\n').count(), 1);
    }
}

#[test]
fn a_state_folder_that_holds_other_things_keeps_its_mode() {
    for (is_shared, expected) in [(true, 0o755), (false, 0o700)] {
        let state = tempfile::tempdir().unwrap();
        fs::set_permissions(&state, PermissionsExt::from_mode(0o755)).unwrap();
        if is_shared {
            fs::write(state.path().join("notes"), "").unwrap();
        }
        Server::builder().state(state.path()).start().unwrap();
        assert_eq!(
            state.path().metadata().unwrap().permissions().mode() & 0o777,
            expected
        );
    }
}

#[test]
fn the_first_start_makes_private_keys_and_later_starts_reuse_them() {
    let server = Davkeep::start(&[]);
    let mode = |name: &str| {
        fs::metadata(server.path(name))
            .unwrap()
            .permissions()
            .mode()
            & 0o777
    };
    assert_eq!(
        [
            "state",
            "state/ca/1/ca.key",
            "state/server.key",
            "state/admin.key"
        ]
        .map(mode),
        [0o700, 0o600, 0o600, 0o600]
    );
    let ready: serde_json::Value = read_json(&server.path("ready.json"));
    assert_eq!(
        ready.as_object().unwrap().keys().collect::<Vec<_>>(),
        [
            "boot_url",
            "ca",
            "client_cert",
            "client_key",
            "local_password",
            "local_url",
            "local_user",
            "root",
            "url"
        ]
    );
    assert!(ready["boot_url"].is_null());

    let admin = server.admin();
    let certificate = fs::read(server.path("state/server.crt")).unwrap();
    admin.put("/file", "kept").is(201);
    let server = server.restart(Signal::TERM, &[]);
    assert_eq!(
        admin
            .at(&server.connection.url.replace("127.0.0.1", "localhost"))
            .get("/file")
            .text(),
        "kept"
    );
    assert_eq!(
        fs::read(server.path("state/server.crt")).unwrap(),
        certificate
    );
}

#[test]
fn both_versions_of_http_are_spoken() {
    let server = Server::builder().start().unwrap();
    let client = Client::admin(server.connection());
    for (client, version) in [
        (client.http2(), reqwest::Version::HTTP_2),
        (client, reqwest::Version::HTTP_11),
    ] {
        let content = format!("{version:?}").repeat(300_000);
        assert_eq!(client.put("/file", content.clone()).version, version);
        assert!(client.get("/file").text() == content);
    }
}

#[test]
fn no_certificate_or_a_strangers_gets_nothing() {
    let server = Server::builder().start().unwrap();
    let other = Server::builder().start().unwrap();
    let ours = server.connection();
    let theirs = other.connection();
    assert!(Client::admin(ours).is_admitted());
    assert!(!Client::new(&ours.url, &ours.ca, None).is_admitted());
    assert!(
        !Client::new(
            &ours.url,
            &ours.ca,
            Some((&theirs.client_cert, &theirs.client_key))
        )
        .is_admitted()
    );

    let certificate = server.state().join("server.crt");
    let key = server.state().join("server.key");
    assert!(!Client::new(&ours.url, &ours.ca, Some((&certificate, &key))).is_admitted());
}

#[test]
fn certificates_are_renewed_while_the_server_runs() {
    let server = Server::builder()
        .certificate_lifetime(Duration::from_secs(6))
        .start()
        .unwrap();
    let expiry = |name: &str| {
        Summary::of(&pem::read_certificates(&server.state().join(name)).unwrap()[0])
            .unwrap()
            .not_after
    };
    let first = expiry("server.crt").max(expiry("admin.crt"));

    eventually("the first certificates have expired", || {
        SystemTime::now() > first + Duration::from_secs(1)
    });
    assert!(expiry("server.crt") > first && expiry("admin.crt") > first);
    eventually("the new ones are in use", || {
        Client::admin(server.connection()).is_admitted()
    });
}

#[test]
fn dropping_the_handle_stops_the_server_and_removes_its_folders() {
    let server = Server::builder().start().unwrap();
    let root = server.root().to_owned();
    let mut open = TcpStream::connect(server.local_addr()).unwrap();
    let client = Client::admin(server.connection());
    client.put("/file", "x").is(201);
    drop(server);
    assert!(!root.exists());
    assert!(client.try_send("OPTIONS", "/", &[], "").is_err());
    assert_eq!(
        client.connect().err().map(|error| error.kind()),
        Some(std::io::ErrorKind::ConnectionRefused)
    );
    assert!(!matches!(std::io::Read::read(&mut open, &mut [0]), Ok(1..)));
}

#[test]
fn sigterm_and_sigint_stop_it_cleanly() {
    for signal in [Signal::TERM, Signal::INT] {
        let mut server = Davkeep::start(&[]);
        let idle = server.admin();
        idle.put("/file", "x").is(201);
        assert!(server.daemon.stop(signal).success());
        assert!(!server.path("ready.json").exists());
        assert_contains(server.error_of(&["env"]), "no server is running");
    }
}

#[test]
fn env_prints_exports_that_a_shell_reads_back() {
    let folder = tempfile::TempDir::with_prefix("it's a $folder ").unwrap();
    let server = Davkeep::start_in(folder.into(), &[]);
    let script = format!(
        "{}printf '%s %s' \"$REMOTEFS_BASE_URL\" \"$REMOTEFS_PRIVATE_KEY_PATH\"",
        server.run(&["env"])
    );
    let expected = format!(
        "{} {}",
        server.connection.url,
        server.connection.client_key.display()
    );
    assert_eq!(run(Command::new("sh").args(["-c", &script])), expected);
}

#[test]
fn run_gives_its_command_a_server_and_takes_its_status() {
    let scratch = tempfile::tempdir().unwrap();
    let davkeep_run = |command: &[&str]| {
        let mut davkeep = Command::new(binary("davkeep"));
        davkeep
            .args(["run", "--"])
            .args(command)
            .env("TMPDIR", scratch.path())
            .current_dir(scratch.path());
        davkeep
    };
    let script = r#"curl -s --noproxy '*' --cacert "$REMOTEFS_CA_FILE_PATH" \
        --cert "$REMOTEFS_CERTIFICATE_PATH" --key "$REMOTEFS_PRIVATE_KEY_PATH" \
        -X MKCOL -w '%{http_code}' "$REMOTEFS_BASE_URL/a"; exit 7"#;
    let output = davkeep_run(&["sh", "-c", script]).output().unwrap();
    assert_eq!(
        (output.status.code(), output.stdout),
        (Some(7), b"201".to_vec())
    );

    let missing = davkeep_run(&["no-such-program"]).output().unwrap();
    assert_eq!(missing.status.code(), Some(127));
    assert_contains(missing.stderr, "no-such-program: it is not installed");

    let started = scratch.path().join("started");
    let mut waiting = Daemon::spawn(&mut davkeep_run(&[
        "sh",
        "-c",
        "touch started; exec sleep 100",
    ]))
    .until(|| started.exists());
    assert_eq!(waiting.stop(Signal::TERM).code(), Some(143));
    assert_eq!(names(scratch.path()), ["started"]);
}

#[test]
fn a_start_that_cannot_work_says_why() {
    let running = Davkeep::start(&[]);
    let taken = running.connection.url.replace("https://", "");
    fs::create_dir(running.path("newer")).unwrap();
    fs::write(running.path("newer/format"), "99\n").unwrap();
    for (flags, reason) in [
        (
            ["--state", "state", "--listen", "127.0.0.1:0"],
            "another davkeep server is using the state folder",
        ),
        (
            ["--state", "other", "--listen", &taken],
            "Address already in use",
        ),
        (
            ["--state", "files/inside", "--listen", "127.0.0.1:0"],
            "is inside the root",
        ),
        (
            ["--state", "ready.json/state", "--listen", "127.0.0.1:0"],
            "cannot use ready.json/state as the state folder",
        ),
        (
            ["--state", "newer", "--listen", "127.0.0.1:0"],
            "has format \"99\"",
        ),
    ] {
        let output = Command::new(binary("davkeep"))
            .current_dir(running.path(""))
            .arg("serve")
            .args(flags)
            .output()
            .unwrap();
        assert_eq!(output.status.code(), Some(1));
        assert_contains(output.stderr, reason);
    }
    assert_eq!(names(running.path("newer")), ["format"]);
    assert!(running.admin().is_admitted());
}

#[test]
fn systemd_is_told_once_the_server_listens_and_not_before() {
    let folder = Davkeep::folder();
    let systemd = std::os::unix::net::UnixDatagram::bind(folder.path().join("notify")).unwrap();
    let serve = |flags: &[&str]| {
        let mut command = Davkeep::serve(folder.path());
        Daemon::spawn(
            command
                .args(["--listen", "127.0.0.1:0"])
                .args(flags)
                .env("NOTIFY_SOCKET", folder.path().join("notify")),
        )
    };
    let mut broken = serve(&["--config", "absent.toml"]);
    eventually("it has failed", || !broken.is_running());
    systemd.set_nonblocking(true).unwrap();
    let mut message = [0; 64];
    let nothing = systemd.recv(&mut message).unwrap_err();
    assert_eq!(nothing.kind(), std::io::ErrorKind::WouldBlock);

    let _server = serve(&[]).until(|| systemd.recv(&mut message).is_ok());
    assert!(message.starts_with(b"READY=1\n"));
    assert!(
        Client::admin(&davkeep::Connection::to_running(&folder.path().join("state")).unwrap())
            .is_admitted()
    );
}

#[test]
fn of_two_equal_flags_the_last_wins() {
    let server = Davkeep::start(&["--root", "elsewhere", "--state", "other-state"]);
    server.admin().put("/file", "x").is(201);
    assert!(server.path("elsewhere/file").exists() && server.path("other-state/ca.crt").exists());
}

#[test]
fn commands_find_the_server_of_run_and_of_env() {
    let server = Davkeep::start(&[]);
    let shell = |script: &str| {
        let mut command = Command::new("sh");
        command
            .args(["-ec", script])
            .env("davkeep", binary("davkeep"))
            .current_dir(server.path(""));
        command
            .env("HOME", server.path("home"))
            .env_remove("XDG_STATE_HOME")
            .output()
            .unwrap()
    };
    let issue = r#""$davkeep" cert issue web1 --out out; cmp out/ca.crt "$REMOTEFS_CA_FILE_PATH""#;
    let exports = server.run(&["env"]);
    for script in [
        format!("{exports}{issue}"),
        format!("{exports}\"$davkeep\" run -- sh -ec '{issue}'"),
    ] {
        let output = shell(&script);
        assert!(output.status.success(), "{output:?}");
    }
    assert_eq!(server.run(&["cert", "list"]).matches("web1").count(), 1);
    assert_contains(
        shell(&format!("export DAVKEEP_STATE=gone; {issue}")).stderr,
        "DAVKEEP_STATE",
    );
    assert!(!server.path("home").exists() && !server.path("gone").exists());
}

/// Starts a child and a daemon, and notes the IDs of itself and of both.
const FAMILY: &str = "sleep 600 & child=$!; daemon=$(setsid sh -c 'sleep 600 >/dev/null & echo $!'); \
    echo $$ $child $daemon >ids.new; mv ids.new ids";
const PUT: &str = "put() { curl -sS --fail --cacert $REMOTEFS_CA_FILE_PATH --cert \
    $REMOTEFS_CERTIFICATE_PATH --key $REMOTEFS_PRIVATE_KEY_PATH -X PUT -d $2 $REMOTEFS_BASE_URL$1; }";

fn in_folder(program: impl AsRef<std::ffi::OsStr>, folder: &TempDir) -> Command {
    let mut command = Command::new(program);
    command.current_dir(folder).env("TMPDIR", folder.path());
    command
}

fn davkeep_run(folder: &TempDir, flags: &[&str], script: &str) -> Command {
    let mut command = in_folder(binary("davkeep"), folder);
    command
        .arg("run")
        .args(flags)
        .args(["--", "sh", "-c", script]);
    command
}

fn start(mut command: Command, folder: &TempDir) -> (Daemon, Pid) {
    let daemon = Daemon::spawn(&mut command).until(|| folder.path().join("ids").exists());
    let id = Pid::from_raw(daemon.id().cast_signed()).unwrap();
    (daemon, id)
}

#[track_caller]
fn wait_until_family_is_gone(folder: &TempDir) {
    let ids = fs::read_to_string(folder.path().join("ids")).unwrap();
    assert_eq!(ids.split_whitespace().count(), 3);
    for id in ids.split_whitespace() {
        eventually("the process is gone", || {
            fs::metadata(format!("/proc/{id}")).is_err()
        });
    }
}

#[test]
fn no_process_outlives_a_killed_run_and_the_next_run_removes_its_keys() {
    for kill in [kill_process, kill_process_group] {
        let folder = TempDir::new().unwrap();
        let (mut daemon, id) = start(
            davkeep_run(&folder, &[], &format!("{FAMILY}; wait")),
            &folder,
        );
        run(&mut davkeep_run(&folder, &[], "true"));
        assert_eq!(names(&folder).len(), 2, "a live server keeps its folder");
        kill(id, Signal::KILL).unwrap();
        eventually("it has ended", || !daemon.is_running());
        wait_until_family_is_gone(&folder);

        fs::create_dir(folder.path().join("davkeep-mine")).unwrap();
        run(&mut davkeep_run(&folder, &[], "true"));
        assert_eq!(names(&folder), ["davkeep-mine", "ids"]);
    }
}

#[test]
fn no_process_outlives_the_command() {
    let folder = TempDir::new().unwrap();
    for (ending, code) in [
        ("exit 3", 3),
        ("kill -9 $$", 137),
        ("kill -9 $PPID; wait", 137),
    ] {
        let status = davkeep_run(&folder, &[], &format!("{FAMILY}; {ending}")).status();
        assert_eq!(status.unwrap().code(), Some(code));
        wait_until_family_is_gone(&folder);
    }
}

#[test]
fn a_run_in_test_mode_ends_with_the_runner_that_started_it() {
    let folder = TempDir::new().unwrap();
    let mut runner = in_folder("sh", &folder);
    runner.args(["-c", r#""$0" run --test -- sh -c "$1; wait" & wait"#]);
    runner.arg(binary("davkeep")).arg(FAMILY);
    let (mut runner, _) = start(runner, &folder);
    runner.stop(Signal::KILL);
    wait_until_family_is_gone(&folder);
    eventually("its folder is gone", || names(&folder) == ["ids"]);
}

#[test]
fn every_uploaded_version_is_kept_and_requests_can_be_logged() {
    let folder = TempDir::new().unwrap();
    let flags = ["--keep-uploads", "kept", "--access-log"];
    for content in ["one", "two"] {
        let output = davkeep_run(&folder, &flags, &format!("{PUT}; put /a {content}")).output();
        assert_contains(output.unwrap().stderr, "method=PUT");
    }
    for (name, content) in [("upload-1", "one"), ("upload-2", "two")] {
        let path = folder.path().join("kept/a").join(name);
        assert_eq!(fs::read_to_string(&path).unwrap(), content);
        assert_eq!(fs::metadata(path).unwrap().mode() & 0o777, 0o600);
    }
    // A scan of what was kept must never miss an upload.
    fs::write(folder.path().join("kept/b"), "in the way").unwrap();
    let output = davkeep_run(&folder, &flags, &format!("{PUT}; put /b x")).output();
    assert_contains(output.unwrap().stderr, "status=500");

    let help = run(Command::new(binary("davkeep")).args(["run", "--help"]));
    assert!(
        !help.contains("./files") && !help.contains("$DAVKEEP_STATE") && !help.contains("8443")
    );
}

#[test]
fn a_root_that_comes_to_hold_the_state_folder_is_not_served() {
    let server = Davkeep::start(&[]);
    server.shell("mv files old; ln -s . files");
    assert_contains(
        server.admin().get("/state/admin.key").is(503).text(),
        "holds its keys",
    );
}
