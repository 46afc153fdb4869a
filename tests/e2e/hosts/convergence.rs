//! A host comes to have exactly what the server has.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;
use std::{fs, thread};

use davkeep_tests::{Daemon, assert_contains, error_of, eventually, names, run};

use super::pull::{RECORD, start};

#[test]
fn a_change_that_is_undone_during_a_pull_is_undone_on_the_host() {
    let (server, host) = start();
    for folder in 0..20 {
        server.write(&format!("files/in/{folder}/a"), "x");
    }
    let _agent = host.watch(&["/in/", "out", "--settle", "0s"]);
    host.wait_for("out/9/a", "x");
    for round in 0..12 {
        server.put("/in/0/a", round.to_string());
        server.put("/in/9/brief", "x");
        // This waits for nothing. The delay picks the instant of the undoing.
        thread::sleep(Duration::from_millis(round * 5));
        server.delete("/in/9/brief");
        host.wait_for("out/0/a", &round.to_string());
        host.wait_for("out/9/brief", "");
    }
}

#[test]
fn a_cut_connection_downloads_nothing_again() {
    let (server, host) = start();
    let large = "x".repeat(1 << 20);
    server.put("/in/a", &large);
    let relay = host.relay();
    let _agents = [host.watch(&["/in/a", "a"]), host.watch(&["/in/", "out"])];
    host.wait_for("a", &large);
    host.wait_for("out/a", &large);
    let is_held = || {
        server
            .admin()
            .get("/.davkeep/metrics")
            .text()
            .contains("davkeep_held_requests 2\n")
    };
    eventually("both wait for a change", is_held);
    let before = relay.bytes();
    relay.cut();
    eventually("the old requests have ended", || !is_held());
    eventually("both wait again", is_held);
    assert!(relay.bytes() - before < large.len() / 4);
}

#[test]
fn a_file_that_was_right_already_is_removed_like_any_other() {
    let (server, host) = start();
    server.put("/in/password", "x");
    run(&mut host.pull(&["/in/", "out"]));
    let record = host.path("out").join(&names(host.path("out"))[0]);
    fs::write(&record, "damaged").unwrap();
    assert_contains(error_of(host.pull(&["/in/", "out"])), "delete that file");
    fs::remove_file(record).unwrap();
    run(&mut host.pull(&["/in/", "out"]));
    server.delete("/in/password");
    run(&mut host.pull(&["/in/", "out"]));
    assert!(!host.path("out/password").exists());
}

#[test]
fn a_name_that_is_not_utf_8_is_no_part_of_the_folder() {
    let (server, host) = start();
    server.write("files/in/good", "x");
    let odd = server.path("files/in").join(OsStr::from_bytes(b"caf\xe9"));
    fs::create_dir(&odd).unwrap();
    fs::write(odd.join("a"), "x").unwrap();
    run(&mut host.pull(&["/in/", "out"]));
    assert_eq!(names(host.path("out")), [RECORD, "good"]);
}

#[test]
fn an_entry_fails_alone_and_is_tried_again() {
    let (server, host) = start();
    server.put("/in/a", "x");
    server.put(
        "/in/sealed",
        super::sealed::seal_for_new_key(&host, "later"),
    );
    let agent = Daemon::spawn(&mut host.watch_config(
        "[[file]]\nremote = '/in/a'\nlocal = 'owned'\nowner = 'no-such'\n\
         [[file]]\nremote = '/in/sealed'\nlocal = 'opened'\ndecrypt_with = 'missing.key'\n\
         [[file]]\nremote = '/in/a'\nlocal = 'a'\n",
    ));
    host.wait_for("a", "x");
    agent.assert_logs("no user \"no-such\"");
    agent.assert_logs("missing.key");
    fs::rename(host.path("new.key"), host.path("missing.key")).unwrap();
    host.wait_for("opened", "later");
}
