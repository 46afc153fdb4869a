//! `davkeep pull` of one file.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread;
use std::time::Instant;

use davkeep_tests::{Daemon, Davkeep, assert_contains, binary, names, run};
use rustix::process::Signal;

use crate::enrolled_host::error_of;
use crate::server::allow;
use crate::server::crashes::kill_delays;

/// Notes each run in the file `hooks`, and fails while the file `broken` exists.
pub(crate) const HOOK: &str = "echo >>hooks; ! test -e broken";

/// A server, and the host `h1`, which may read `/in`. Commands run in the server's folder.
pub(crate) struct Setup {
    pub(crate) server: Davkeep,
}

impl Setup {
    pub(crate) fn new() -> Self {
        let server = Davkeep::for_hosts(&allow("cert:h1", "/in", "read"));
        server.enroll("h1", &[]);
        server.admin().send("MKCOL", "/in", &[], "").is(201);
        Self { server }
    }

    pub(crate) fn put(&self, path: &str, content: impl AsRef<[u8]>) {
        let reply = self.server.admin().put(path, content.as_ref().to_vec());
        assert!(reply.status < 300, "{reply:?}");
    }

    pub(crate) fn pull(&self, arguments: &[&str]) -> Command {
        let mut command = pull_in(&self.path(""), arguments);
        command.args(["--identity", "h1", "--exec", HOOK]);
        command
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.server.path(name)
    }

    /// A missing file reads as empty.
    pub(crate) fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    pub(crate) fn hook_runs(&self) -> usize {
        self.read("hooks").len()
    }

    pub(crate) fn mode(&self, name: &str) -> u32 {
        fs::metadata(self.path(name)).unwrap().mode() & 0o7777
    }
}

pub(crate) fn pull_in(folder: &Path, arguments: &[&str]) -> Command {
    let mut command = Command::new(binary("davkeep"));
    command.current_dir(folder).arg("pull").args(arguments);
    command
}

/// Gives one reply to each request, and returns the server's URL.
pub(crate) fn canned_server(replies: Vec<String>) -> String {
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

pub(crate) fn reply(status: u16, body: &str) -> String {
    let length = body.len();
    format!("HTTP/1.1 {status} X\r\nConnection: close\r\nContent-Length: {length}\r\n\r\n{body}")
}

#[test]
fn the_hook_runs_once_after_each_change_and_never_without_one() {
    let setup = Setup::new();
    let mut pull = setup.pull(&["/in/é %#?", "out/secret"]);
    for (content, runs) in [("ab", 1), ("ab", 1), ("abc", 2), ("a", 3), ("", 4), ("", 4)] {
        setup.put("/in/%C3%A9%20%25%23%3F", content);
        run(&mut pull);
        assert_eq!(setup.read("out/secret"), content);
        assert_eq!(setup.hook_runs(), runs);
        assert_eq!(setup.mode("out/secret"), 0o600);
        assert_eq!(names(setup.path("out")), ["secret"]);
    }
}

#[test]
fn another_mode_is_set_without_the_hook_and_an_unchanged_file_is_not_written() {
    let setup = Setup::new();
    setup.put("/in/a", "x");
    run(&mut setup.pull(&["/in/a", "a"]));
    let mut pull = setup.pull(&["/in/a", "a", "--mode", "640"]);
    run(&mut pull);
    assert_eq!((setup.mode("a"), setup.hook_runs()), (0o640, 1));
    let inode = || fs::metadata(setup.path("a")).unwrap().ino();
    let before = inode();
    run(&mut pull);
    assert_eq!((inode(), setup.read("a")), (before, "x".to_owned()));
}

#[test]
fn a_failed_hook_runs_again_even_while_the_server_is_down() {
    let mut setup = Setup::new();
    setup.put("/in/a", "x");
    setup.server.write("broken", "");
    let pull = |setup: &Setup| error_of(setup.pull(&["/in/a", "out/a"]));
    for runs in [1, 2] {
        assert_contains(pull(&setup), "it failed with exit status: 1");
        assert_eq!(setup.hook_runs(), runs);
    }
    fs::remove_file(setup.path("broken")).unwrap();
    setup.server.daemon.stop(Signal::TERM);
    for _ in 0..2 {
        assert_contains(pull(&setup), "refused");
        assert_eq!(setup.hook_runs(), 3);
    }
    assert_eq!(names(setup.path("out")), ["a"]);
}

#[test]
fn the_last_good_copy_stays_and_the_cause_is_named() {
    let setup = Setup::new();
    setup.put("/in/a", "good");
    setup.put("/private", "other");
    run(&mut setup.pull(&["/in/a", "out/a"]));
    for (remote, cause) in [
        ("/in/missing", "404"),
        ("/private", "403"),
        ("/in", "it is a folder"),
    ] {
        assert_contains(error_of(setup.pull(&[remote, "out/a"])), cause);
    }
    let cut_short = "HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nhalf".to_owned();
    let zipped = reply(200, "x").replace("Connection", "Content-Encoding: gzip\r\nConnection");
    for answer in [cut_short, zipped, reply(204, ""), reply(206, "part")] {
        let mut pull = pull_in(&setup.path(""), &["/a", "out/a", "--exec", HOOK]);
        pull.env("REMOTEFS_BASE_URL", canned_server(vec![answer]));
        assert_contains(error_of(pull), "cannot pull /a to out/a");
    }
    setup.server.run(&["cert", "revoke", "h1"]);
    assert_contains(error_of(setup.pull(&["/in/a", "out/a"])), "revoked");
    assert_eq!((setup.read("out/a"), setup.hook_runs()), ("good".into(), 1));
    assert_eq!(names(setup.path("out")), ["a"]);
}

#[test]
fn mistakes_are_refused_by_name() {
    let setup = Setup::new();
    setup.put("/in/a", "x");
    symlink("target", setup.path("link")).unwrap();
    for (arguments, cause) in [
        (&["/in/a", "a", "--mode", "0999"][..], "octal"),
        (&["/in/a", "a", "--owner", "no-such"], "no user \"no-such\""),
        (&["/in/a", "a", "--owner", ":no-such"], "no group"),
        (&["/in/../a", "a"], "may not hold"),
        (&["https://localhost/in/a", "a"], "is a URL"),
        (&["/in/a", "files"], "files is a folder"),
        (&["/in/a", "link"], "symbolic link"),
    ] {
        assert_contains(error_of(setup.pull(arguments)), cause);
    }
    assert!(!setup.path("a").exists() && !setup.path("target").exists());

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
        setup.server.write("pull.toml", config);
        let pull = pull_in(&setup.path(""), &["--config", "pull.toml"]);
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
    let mut pull = pull_in(&server.path(""), &["--config", "etc/pull.toml"]);
    run(&mut pull);
    run(&mut pull);
    fs::remove_file(invitation).unwrap();
    run(&mut pull);
    assert_eq!(fs::read(server.path("both")).unwrap(), b"kc");
}

#[test]
fn several_pulls_at_once_run_the_hook_once() {
    let setup = Setup::new();
    setup.put("/in/a", vec![7; 1 << 20]);
    let spawn = |_| setup.pull(&["/in/a", "out/a"]).spawn().unwrap();
    let pulls: Vec<_> = (0..8).map(spawn).collect();
    for mut pull in pulls {
        assert!(pull.wait().unwrap().success());
    }
    assert_eq!(setup.hook_runs(), 1);
    assert_eq!(names(setup.path("out")), ["a"]);
}

#[test]
fn after_a_kill_at_any_point_files_are_whole_and_no_hook_or_removal_is_lost() {
    let setup = Setup::new();
    let content = |round: usize| format!("{round:04}").repeat(20_000);
    let publish = |round: usize| {
        let _ = fs::remove_dir_all(setup.path("files/in"));
        setup.server.write("files/in/same", content(round));
        setup.server.write(&format!("files/in/{round}/new"), "x");
    };
    let mut pull = pull_in(&setup.path(""), &["/in/", "out", "--identity", "h1"]);
    pull.args(["--exec", "cp out/same loaded"]);
    publish(0);
    let start = Instant::now();
    run(&mut pull);
    let mut interrupted = 0;
    for (round, delay) in (1..=60).zip(kill_delays(start.elapsed())) {
        publish(round);
        let mut agent = Daemon::spawn(&mut pull);
        // This waits for nothing. The delay picks the instant of the kill.
        thread::sleep(delay);
        interrupted += u8::from(!agent.stop(Signal::KILL).success());
        assert!([content(round - 1), content(round)].contains(&setup.read("out/same")));
        run(&mut pull);
        davkeep_tests::eventually("the hook has seen the new content", || {
            setup.read("loaded") == content(round)
        });
        let expected = [".davkeep-pull.json", &round.to_string(), "same"];
        assert_eq!(names(setup.path("out")), expected);
    }
    assert!(interrupted > 0);
}
