//! What `davkeep run` leaves behind, however it ends.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::process::Command;

use davkeep_tests::{Daemon, assert_contains, binary, eventually, names, run};
use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use tempfile::TempDir;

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
