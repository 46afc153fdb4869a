//! `davkeep pull` from other servers, as root, and onto a full disk.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::process::Command;

use davkeep_tests::{
    Daemon, HOOK, Peer, assert_contains, davkeep_in, error_of, eventually, mode, names, run,
};

use super::machine::Machine;
use crate::hosts::pull::start;

#[test]
#[ignore = "run by make interop"]
fn apache_nginx_and_rclone_are_polled() {
    let peers = [Peer::apache, |peer: Peer| peer.nginx(true), Peer::rclone];
    for serve in peers {
        let peer = serve(Peer::prepare());
        let client = peer.client();
        client.send("MKCOL", "/d/", &[], "").is(201);
        let host = tempfile::tempdir().unwrap();
        let watch = |remote, local| {
            let mut command = davkeep_in(host.path(), &["pull", remote, local, "--watch"]);
            command.args(["--interval", "50ms", "--exec", HOOK]);
            Daemon::spawn(command.envs(peer.connection.env()))
        };
        let _agents = [watch("/d/", "all"), watch("/d/é a", "one")];
        let read = |name| fs::read_to_string(host.path().join(name)).unwrap_or_default();
        // These have one size and come within a second, so nginx gives them one ETag.
        for (round, content) in ["1", "2", "3"].into_iter().enumerate() {
            client.put("/d/%C3%A9%20a", content);
            eventually("both agents have the content", || {
                read("one") == content
                    && read("all/é a") == content
                    && read("hooks").len() > 2 * round + 1
            });
        }
        client.send("DELETE", "/d/%C3%A9%20a", &[], "");
        eventually("the folder's copy is gone", || read("all/é a").is_empty());
        assert_eq!(read("one"), "3");
    }
}

#[test]
#[ignore = "run by make interop"]
fn owner_and_mode_are_set_before_the_first_byte() {
    let (server, host) = start();
    server.write("files/in/sub/a", "the secret");
    let pull = host.pull(&["/in/", "out", "--owner", "4242:daemon", "--mode", "0440"]);
    let mut strace = Command::new("strace");
    strace.args(["-o", "trace", "-e", "fchown,fchmod,write,fsync,renameat"]);
    strace.arg(pull.get_program()).args(pull.get_args());
    run(strace.current_dir(host.path("")));
    for (name, expected) in [("out", "0750"), ("out/sub", "0750"), ("out/sub/a", "0440")] {
        let file = fs::metadata(host.path(name)).unwrap();
        assert_eq!((file.uid(), file.gid()), (4242, 1));
        assert_eq!(mode(host.path(name)), expected);
    }
    let trace = host.read("trace");
    let lines: Vec<&str> = trace.lines().collect();
    let write = lines.iter().position(|line| line.contains("the secret"));
    let write = write.unwrap();
    assert!(lines[write - 2].starts_with("fchown"), "{trace}");
    assert_contains(lines[write - 1], "0440");
    assert!(lines[write + 1].starts_with("fsync"), "{trace}");
}

#[test]
#[ignore = "run by make interop"]
fn a_full_disk_keeps_the_last_good_copy_and_loses_no_hook() {
    let (server, host) = start();
    let machine = Machine::with_small_disk("files");
    let local = machine.path("files/out/a");
    let pull = || host.pull(&["/in/a", local.to_str().unwrap()]);
    server.put("/in/a", "start");
    run(&mut pull());
    for pages in 0..2 {
        let old = fs::read(&local).unwrap();
        machine.fill("files", pages);
        run(&mut pull());
        server.put("/in/a", pages.to_string());
        assert_contains(error_of(pull()), "No space left on device");
        assert_eq!(fs::read(&local).unwrap(), old);
        assert_eq!(names(machine.path("files/out")), ["a"]);
        machine.run("rm files/filler");
        run(&mut pull());
        assert_eq!(host.hook_runs(), pages + 2);
    }
}
