//! `davkeep pull` of a file and of a folder, once and with `--watch`.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::os::unix::fs::{MetadataExt, symlink};
use std::time::Instant;
use std::{fs, thread};

use davkeep_tests::{
    Daemon, Davkeep, HOOK, Host, assert_contains, davkeep_in, error_of, eventually, mode, names,
    run,
};
use rustix::process::Signal;

use crate::server::allow;
use crate::server::crashes::kill_delays;

/// A server, and the host `h1`, which may read `/in`.
pub(crate) fn start() -> (Davkeep, Host) {
    let server = Davkeep::for_hosts(&allow("cert:h1", "/in", "read"));
    let host = server.enroll("h1", &[]);
    server.admin().send("MKCOL", "/in", &[], "").is(201);
    (server, host)
}

/// Gives one reply to each request, and returns the server's URL.
fn canned_server(replies: Vec<String>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        for (reply, stream) in replies.into_iter().zip(listener.incoming()) {
            let mut stream = stream.unwrap();
            let mut reader = BufReader::new(stream.try_clone().unwrap());
            let mut line = String::new();
            while reader.read_line(&mut line).unwrap() > 2 {
                line.clear();
            }
            stream.write_all(reply.as_bytes()).unwrap();
            stream.shutdown(std::net::Shutdown::Write).unwrap();
            let _ = std::io::copy(&mut reader, &mut std::io::sink());
        }
    });
    url
}

fn reply(status: u16, body: &str) -> String {
    let length = body.len();
    format!("HTTP/1.1 {status} X\r\nConnection: close\r\nContent-Length: {length}\r\n\r\n{body}")
}

#[test]
fn the_hook_runs_once_after_each_change_and_never_without_one() {
    let (server, host) = start();
    let mut pull = host.pull(&["/in/é %#?", "out/secret"]);
    for (content, runs) in [("ab", 1), ("ab", 1), ("abc", 2), ("a", 3), ("", 4), ("", 4)] {
        server.put("/in/%C3%A9%20%25%23%3F", content);
        run(&mut pull);
        assert_eq!(host.read("out/secret"), content);
        assert_eq!(host.hook_runs(), runs);
        assert_eq!(mode(host.path("out/secret")), "0600");
        assert_eq!(names_but_record(host.path("out")), ["secret"]);
    }
}

#[test]
fn another_mode_is_set_without_the_hook_and_an_unchanged_file_is_not_written() {
    let (server, host) = start();
    server.put("/in/a", "x");
    run(&mut host.pull(&["/in/a", "a"]));
    let mut pull = host.pull(&["/in/a", "a", "--mode", "640"]);
    run(&mut pull);
    assert_eq!((mode(host.path("a")), host.hook_runs()), ("0640".into(), 1));
    let inode = || fs::metadata(host.path("a")).unwrap().ino();
    let before = inode();
    run(&mut pull);
    assert_eq!((inode(), host.read("a")), (before, "x".to_owned()));
}

#[test]
fn a_failed_hook_runs_again_even_while_the_server_is_down() {
    let (mut server, host) = start();
    server.put("/in/a", "x");
    host.write("broken", "");
    let pull = || error_of(host.pull(&["/in/a", "out/a"]));
    for runs in [1, 2] {
        assert_contains(pull(), "it failed with exit status: 1");
        assert_eq!(host.hook_runs(), runs);
    }
    fs::remove_file(host.path("broken")).unwrap();
    server.daemon.stop(Signal::TERM);
    for _ in 0..2 {
        assert_contains(pull(), "refused");
        assert_eq!(host.hook_runs(), 3);
    }
    assert_eq!(names_but_record(host.path("out")), ["a"]);
}

#[test]
fn the_last_good_copy_stays_and_the_cause_is_named() {
    let (server, host) = start();
    server.put("/in/a", "good");
    server.put("/private", "other");
    run(&mut host.pull(&["/in/a", "out/a"]));
    for (remote, cause) in [
        ("/in/missing", "404"),
        ("/private", "403"),
        ("/in", "it is a folder"),
    ] {
        assert_contains(error_of(host.pull(&[remote, "out/a"])), cause);
    }
    let cut_short = "HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nhalf".to_owned();
    let zipped = reply(200, "x").replace("Connection", "Content-Encoding: gzip\r\nConnection");
    for (answer, cause) in [
        (cut_short, "end of file"),
        (zipped, "Content-Encoding"),
        (reply(204, ""), "204"),
        (reply(206, "part"), "206"),
    ] {
        let mut pull = host.davkeep(&["pull", "/a", "out/a", "--exec", HOOK]);
        pull.env("REMOTEFS_BASE_URL", canned_server(vec![answer]));
        let error = error_of(pull);
        assert_contains(&error, "cannot pull /a to out/a");
        assert_contains(&error, cause);
    }
    server.run(&["cert", "revoke", "h1"]);
    assert_contains(error_of(host.pull(&["/in/a", "out/a"])), "revoked");
    assert_eq!((host.read("out/a"), host.hook_runs()), ("good".into(), 1));
    assert_eq!(names_but_record(host.path("out")), ["a"]);
}

#[test]
fn mistakes_are_refused_by_name() {
    let (server, host) = start();
    server.put("/in/a", "x");
    fs::create_dir(host.path("dir")).unwrap();
    symlink("target", host.path("link")).unwrap();
    for (arguments, cause) in [
        (&["/in/a", "a", "--mode", "0999"][..], "octal"),
        (&["/in/a", "a", "--owner", "no-such"], "no user \"no-such\""),
        (&["/in/a", "a", "--owner", ":no-such"], "no group"),
        (&["/in/../a", "a"], "may not hold"),
        (&["https://localhost/in/a", "a"], "is a URL"),
        (&["/in/a", "dir"], "dir is a folder"),
        (&["/in/a", "link"], "symbolic link"),
    ] {
        assert_contains(error_of(host.pull(arguments)), cause);
    }
    assert!(!host.path("a").exists() && !host.path("target").exists());

    let table = "[[file]]\nremote = '/in/a'\nlocal = 'a'\n";
    for (config, cause) in [
        (String::new(), "no [[file]]"),
        (format!("{table}mode = 600"), "line 4"),
        (format!("{table}hook = 'x'"), "unknown field `hook`"),
        (format!("{table}{table}"), "two [[file]] tables"),
        (format!("invitation = 'x'\n{table}"), "needs `identity`"),
        (format!("identity = 'none'\n{table}"), "holds no identity"),
        (table.to_owned(), "REMOTEFS_BASE_URL"),
    ] {
        host.write("pull.toml", config);
        let pull = host.davkeep(&["pull", "--config", "pull.toml"]);
        assert_contains(error_of(pull), cause);
    }
}

#[test]
fn a_configuration_enrols_and_has_all_its_files_before_the_first_hook() {
    let server = Davkeep::for_hosts(&allow("cert:h1", "/", "read"));
    server.write("files/key", "k");
    server.write("files/certificate", "c");
    let invitation = server.invite("h1", &[]);
    let config = "\u{feff}identity = 'id'\r\ninvitation = '../h1.json'\r\n\r\n\
        [[file]]\r\nremote = '/key'\r\nlocal = 'key'\r\nexec = 'cat etc/key etc/crt >>both'\r\n\
        [[file]]\r\nremote = '/certificate'\r\nlocal = 'crt'\r\nmode = '0644'\r\n";
    server.write("etc/pull.toml", config);
    let mut pull = davkeep_in(&server.path(""), &["pull", "--config", "etc/pull.toml"]);
    run(&mut pull);
    run(&mut pull);
    fs::remove_file(invitation).unwrap();
    run(&mut pull);
    assert_eq!(fs::read(server.path("both")).unwrap(), b"kc");
}

#[test]
fn several_pulls_at_once_run_the_hook_once() {
    let (server, host) = start();
    server.put("/in/a", vec![7; 1 << 20]);
    let spawn = |_| host.pull(&["/in/a", "out/a"]).spawn().unwrap();
    let pulls: Vec<_> = (0..8).map(spawn).collect();
    for mut pull in pulls {
        assert!(pull.wait().unwrap().success());
    }
    assert_eq!(host.hook_runs(), 1);
    assert_eq!(names_but_record(host.path("out")), ["a"]);
}

#[test]
fn after_a_kill_at_any_point_files_are_whole_and_no_hook_or_removal_is_lost() {
    let (server, host) = start();
    let content = |round: usize| format!("{round:04}").repeat(20_000);
    let publish = |round: usize| {
        server.delete("/in/");
        server.write("files/in/same", content(round));
        server.write(&format!("files/in/{round}/new"), "x");
    };
    let mut pull = host.command(&["pull", "/in/", "out"]);
    pull.args(["--exec", "cp out/same loaded"]);
    publish(0);
    let begun = Instant::now();
    run(&mut pull);
    let mut interrupted = 0;
    for (round, delay) in (1..=60).zip(kill_delays(begun.elapsed())) {
        publish(round);
        let mut agent = Daemon::spawn(&mut pull);
        // This waits for nothing. The delay picks the instant of the kill.
        thread::sleep(delay);
        interrupted += u8::from(!agent.stop(Signal::KILL).success());
        assert!([content(round - 1), content(round)].contains(&host.read("out/same")));
        run(&mut pull);
        host.wait_for("loaded", &content(round));
        let expected = [RECORD, &round.to_string(), "same"];
        assert_eq!(names(host.path("out")), expected);
    }
    assert!(interrupted > 0);
}

pub(super) const RECORD: &str = ".davkeep-pull-record";

/// The record of a single file has a hash in its name.
pub(crate) fn names_but_record(folder: std::path::PathBuf) -> Vec<String> {
    let mut names = names(folder);
    names.retain(|name| !name.ends_with("-record"));
    names
}

#[test]
fn only_what_the_agent_wrote_is_removed() {
    let (server, host) = start();
    for name in ["gone", "edited", "same", "made/deep/a", "mine/a"] {
        server.write(&format!("files/in/{name}"), "x");
    }
    host.write("out/same", "x");
    host.write("out/own", "x");
    fs::create_dir(host.path("out/mine")).unwrap();
    let present = mode(host.path("out/same"));
    let mut pull = host.pull(&["/in/", "out", "--mode", &present]);
    run(&mut pull);
    run(&mut pull);
    assert_eq!(host.read("out/made/deep/a"), "x");
    assert_eq!(host.hook_runs(), 1);

    host.write("out/edited", "by hand");
    server.admin().send("DELETE", "/in/", &[], "").is(204);
    server.admin().send("MKCOL", "/in", &[], "").is(201);
    run(&mut pull);
    let left = [RECORD, "edited", "mine", "own"];
    assert_eq!(names(host.path("out")), left);
    assert!(names(host.path("out/mine")).is_empty());
    assert_eq!(host.hook_runs(), 2);
}

#[test]
fn a_folder_of_version_1_is_taken_over_with_no_write_and_no_hook() {
    let (server, host) = start();
    server.put("/in/a", "x");
    host.write("out/a", "x");
    let file = fs::File::open(host.path("out/a")).unwrap();
    file.set_modified(std::time::UNIX_EPOCH).unwrap();
    host.write(
        "out/.davkeep-pull.json",
        r#"{"format":1,"files":{"a":{"size":1,"seconds":0,"nanoseconds":0}},"folders":[],"planned":[],"is_hook_due":false}"#,
    );
    let mut pull = host.pull(&["/in/", "out", "--mode", &mode(host.path("out/a"))]);
    run(&mut pull);
    assert_eq!(names(host.path("out")), [RECORD, "a"]);
    assert_eq!((file.metadata().unwrap().nlink(), host.hook_runs()), (1, 0));
    server.delete("/in/a");
    run(&mut pull);
    assert_eq!(names(host.path("out")), [RECORD]);
}

#[test]
fn a_file_can_become_a_folder_and_a_file_again() {
    let (server, host) = start();
    for name in ["a", "a/b", "a"] {
        fs::remove_dir_all(server.path("files/in")).unwrap();
        server.write(&format!("files/in/{name}"), name);
        run(&mut host.pull(&["/in/", "out"]));
        assert_eq!(host.read(&format!("out/{name}")), name);
    }
    assert_eq!(mode(host.path("out")), "0700");
}

#[test]
fn no_link_and_no_name_leads_outside() {
    let (server, host) = start();
    for name in ["folder/a", "file", "good"] {
        server.write(&format!("files/in/{name}"), "new");
    }
    host.write("outside/a", "old");
    fs::create_dir(host.path("out")).unwrap();
    symlink("../outside", host.path("out/folder")).unwrap();
    symlink("../outside/a", host.path("out/file")).unwrap();
    for link in ["out/file", "out/folder"] {
        assert_contains(error_of(host.pull(&["/in/", "out"])), "symbolic link");
        assert!(!host.path("out/good").exists());
        fs::remove_file(host.path(link)).unwrap();
    }

    let mut xml = String::from("<multistatus xmlns='DAV:'><response><href>/d/</href></response>");
    for name in ["..", "%2E%2E/", "..%2Foutside%2Fa", "a%00", RECORD, "good"] {
        xml += &format!("<response><href>/d/{name}</href></response>");
    }
    let url = canned_server(vec![reply(207, &(xml + "</multistatus>")), reply(200, "x")]);
    let mut pull = host.davkeep(&["pull", "/d/", "other"]);
    pull.env("REMOTEFS_BASE_URL", url);
    assert_contains(error_of(pull), "no safe name");
    assert!(names(host.path("other")).is_empty());
    assert_eq!(names(host.path("outside")), ["a"]);
    assert_eq!(host.read("outside/a"), "old");
}

#[test]
fn a_record_of_format_1_is_read_and_a_newer_one_is_refused() {
    let (_server, host) = start();
    host.write("out/sub/old", "x");
    let file = fs::File::open(host.path("out/sub/old")).unwrap();
    file.set_modified(std::time::UNIX_EPOCH).unwrap();
    let record = r#"{"format":1,"files":{},"folders":["sub"],"is_hook_due":false,"planned":[
        {"path":"sub/old","stamp":{"size":1,"seconds":0,"nanoseconds":0},"needs_hook":true}]}"#;
    let path = "out/.davkeep-pull.json";
    host.write(path, record.replacen('1', "2", 1));
    assert_contains(error_of(host.pull(&["/in/", "out"])), "newer davkeep");
    host.write(path, record);
    host.write(&format!("out/{RECORD}"), r#"{"format":3,"files":[]}"#);
    assert_contains(error_of(host.pull(&["/in/", "out"])), "newer davkeep");
    fs::remove_file(host.path("out").join(RECORD)).unwrap();
    run(&mut host.pull(&["/in/", "out", "--remove-after", "0s"]));
    assert_eq!(names(host.path("out")), [RECORD]);
}

#[track_caller]
fn wait_for(host: &Host, name: &str, content: &str, hook_runs: usize) {
    eventually(&format!("{name} holds {content:?}"), || {
        host.read(name) == content && host.hook_runs() >= hook_runs
    });
    assert_eq!(host.hook_runs(), hook_runs);
}

#[test]
fn changes_arrive_without_polling_and_across_an_outage() {
    let (server, host) = start();
    server.put("/in/a", "1");
    let flags = ["/in/", "out", "--watch", "--interval", "1h"];
    let mut agent = Daemon::spawn(&mut host.pull(&flags));
    wait_for(&host, "out/a", "1", 1);
    server.put("/in/a", "2");
    wait_for(&host, "out/a", "2", 2);
    let server = server.restart_in_place(Signal::KILL, |server| {
        eventually("the cause is logged", || {
            let log = agent.log();
            log.lines()
                .any(|line| line.contains("cannot pull") && line.contains("refused"))
        });
        server.write("files/in/sub/b", "3");
    });
    wait_for(&host, "out/sub/b", "3", 3);
    server.admin().send("DELETE", "/in/a", &[], "").is(204);
    wait_for(&host, "out/a", "", 4);
    assert!(agent.stop(Signal::TERM).success());
}

#[test]
fn a_failing_hook_is_tried_again_also_after_a_kill() {
    let (server, host) = start();
    server.put("/in/a", "1");
    host.write("broken", "");
    let mut command = host.pull(&["/in/a", "out/a", "--watch"]);
    let mut agent = Daemon::spawn(&mut command).until(|| host.hook_runs() >= 2);
    agent.stop(Signal::KILL);
    fs::remove_file(host.path("broken")).unwrap();
    let _agent = Daemon::spawn(&mut command).until_logged("has succeeded");
}

#[test]
fn the_agent_is_ready_once_it_has_a_file_and_before_its_hook_ends() {
    let (mut server, host) = start();
    let mut command = host.command(&["pull", "/in/a", "a", "--watch"]);
    command.args(["--exec", "exec sleep 600"]);
    let systemd = host.systemd(&mut command);

    let mut agent = Daemon::spawn(&mut command).until_logged("404");
    assert!(!systemd.is_ready());
    server.put("/in/a", "1");
    eventually("the agent is ready", || systemd.is_ready());
    assert_eq!(host.read("a"), "1");
    agent.stop(Signal::TERM);

    // A host that boots while the server is down starts with its last good copy.
    server.daemon.stop(Signal::TERM);
    let systemd = host.systemd(&mut command);
    let mut agent = Daemon::spawn(&mut command).until(|| systemd.is_ready());
    agent.stop(Signal::TERM);
}

#[test]
fn an_agent_enrols_when_its_invitation_and_its_server_are_there() {
    let (server, host) = start();
    server.put("/in/a", "1");
    let config = "identity = 'id'\ninvitation = 'later.json'\n\
                  [[file]]\nremote = '/in/a'\nlocal = 'a'\n";
    host.write("pull.toml", config);
    let mut command = host.davkeep(&["pull", "--config", "pull.toml", "--watch"]);
    let _agent = Daemon::spawn(&mut command).until_logged("later.json");
    fs::rename(server.invite("h1", &[]), host.path("later.json")).unwrap();
    host.wait_for("a", "1");
}

#[test]
fn the_home_folder_and_no_proxy_are_read_as_the_provider_reads_them() {
    let server = Davkeep::start(&[]);
    server.put("/a", "one");
    let mut pull = server.host("h1").davkeep(&["pull", "/a", "~/app/a"]);
    pull.envs(server.connection.env())
        .env("HOME", server.path(""))
        .env("REMOTEFS_CA_FILE_PATH", "~/state/ca.crt")
        .env(
            "HTTPS_PROXY",
            format!("http://127.0.0.1:{}", davkeep_tests::free_port()),
        )
        .env("NO_PROXY", "*");
    run(&mut pull);
    assert_eq!(fs::read(server.path("app/a")).unwrap(), b"one");
}
