//! `davkeep pull` from other servers, as root, with a wrong clock, and onto a full disk.

use std::fs;
use std::os::unix::fs::{MetadataExt, chown};
use std::process::Command;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use davkeep_tests::{
    Daemon, Davkeep, HOOK, Peer, assert_contains, binary, davkeep_in, error_of, eventually, mode,
    run, shell_in,
};

use super::machine::Machine;
use crate::hosts::pull::start;
use crate::hosts::removals::rules;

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
            command.args(["--interval", "50ms", "--settle", "50ms", "--exec", HOOK]);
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
        // An empty listing would be suspect.
        client.put("/d/other", "x");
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
    machine.fill("files", 0);
    run(&mut pull());
    server.put("/in/a", "next");
    assert_contains(error_of(pull()), "No space left on device");
    assert_eq!(fs::read(&local).unwrap(), b"start");
    assert_eq!(
        crate::hosts::pull::names_but_record(machine.path("files/out")),
        ["a"]
    );
    // This is room for the file alone.
    machine.fill("files", 1);
    run(&mut pull());
    assert_eq!(
        (fs::read(&local).unwrap(), host.hook_runs()),
        (b"next".into(), 2)
    );
}

#[test]
#[ignore = "run by make interop"]
fn a_move_that_nginx_gives_the_same_etag_is_found() {
    let peer = Peer::prepare().nginx(true);
    let write = |content| {
        let file = peer.root().join("next");
        fs::write(&file, content).unwrap();
        let old = UNIX_EPOCH + Duration::from_secs(1 << 30);
        fs::File::open(&file).unwrap().set_modified(old).unwrap();
        fs::rename(file, peer.root().join("a")).unwrap();
    };
    write("1");
    let host = tempfile::tempdir().unwrap();
    let mut command = davkeep_in(
        host.path(),
        &["pull", "/a", "a", "--watch", "--interval", "50ms"],
    );
    let _agent = Daemon::spawn(command.envs(peer.connection.env()));
    let holds = |content| fs::read_to_string(host.path().join("a")).is_ok_and(|it| it == content);
    eventually("it has the first", || holds("1"));
    write("2");
    eventually("it has the second", || holds("2"));
}

#[test]
#[ignore = "run by make interop"]
fn a_meant_removal_goes_ahead_on_a_full_disk() {
    let server = Davkeep::for_hosts(&rules("db"));
    let host = server.enroll("h1", &["--group", "db"]);
    server.put("/shared/db/password", "secret");
    let machine = Machine::with_small_disk("files");
    let local = machine.path("files/out");
    let mut pull = host.pull(&["/shared/", local.to_str().unwrap()]);
    run(&mut pull);
    machine.fill("files", 0);
    server.put("/shared/all/large", vec![1; 1 << 16]);
    server.regroup("h1", &[]);
    assert_contains(error_of(pull), "No space left on device");
    assert!(!local.join("db/password").exists());
}

#[test]
#[ignore = "run by make interop"]
fn a_folder_that_the_server_cannot_list_is_no_part_of_its_parent() {
    let folder = Davkeep::folder();
    shell_in(
        folder.path(),
        "mkdir -p files/in/lost+found; echo x >files/in/a; chmod 0 files/in/lost+found",
    );
    let unprivileged = [
        "setpriv",
        "--bounding-set",
        "-dac_override,-dac_read_search",
    ];
    let server = Davkeep::start_by_shell_in(folder, &unprivileged, r#"exec "$@""#);
    let host = server.host("h1");
    run(host
        .davkeep(&["pull", "/in/", "out"])
        .envs(server.connection.env()));
    assert_eq!(host.read("out/a"), "x\n");
}

#[test]
#[ignore = "run by make interop"]
fn a_host_whose_clock_is_behind_renews_by_the_servers() {
    let server = Davkeep::for_hosts("[hosts]\ncertificate_lifetime = '12s'");
    let host = server.enroll("h1", &[]);
    let due = host.certificate().renew_at();
    eventually("it is due", || {
        SystemTime::now() > due + Duration::from_secs(1)
    });
    let mut renew = host.command(&["renew"]);
    renew
        .env("LD_PRELOAD", "/usr/$LIB/faketime/libfaketimeMT.so.1")
        .env("FAKETIME", "-6");
    assert_contains(run(&mut renew), "Renewed");
}

#[test]
#[ignore = "run by make interop"]
fn a_group_that_is_not_named_is_kept() {
    let (server, host) = start();
    server.put("/in/a", "1");
    run(&mut host.pull(&["/in/a", "a"]));
    let files = [host.path("a"), host.identity.join("identity.pem")];
    for file in &files {
        chown(file, None, Some(4242)).unwrap();
    }
    server.put("/in/a", "2");
    run(&mut host.pull(&["/in/a", "a"]));
    host.renew(&["--force"]);
    assert_eq!(files.map(|file| file.metadata().unwrap().gid()), [4242; 2]);
}

#[test]
#[ignore = "run by make interop"]
fn the_owner_reaches_its_file_whatever_the_umask_is() {
    let (server, host) = start();
    server.put("/in/sub/a", "x");
    let script = format!(
        "umask 027
        {0:?} pull /in/ new/parents/out --owner 4242 --identity {1:?}
        {0:?} pull /in/sub/a other/parents/a --owner 4242 --identity {1:?}
        setpriv --reuid 4242 --regid 4242 --clear-groups cat new/parents/out/sub/a other/parents/a",
        binary("davkeep"),
        host.identity
    );
    assert_eq!(shell_in(&host.path(""), &script), "xx");
}

#[test]
#[ignore = "run by make interop"]
fn a_file_inherits_from_its_own_folder() {
    let (server, host) = start();
    server.put("/in/sub/a", "x");
    shell_in(
        &host.path(""),
        "mkdir -p out/sub; chgrp 4242 out/sub; chmod g+s out/sub",
    );
    run(&mut host.pull(&["/in/", "out"]));
    assert_eq!(host.path("out/sub/a").metadata().unwrap().gid(), 4242);
}

#[test]
#[ignore = "run by make interop"]
fn the_first_process_of_a_container_leaves_no_zombie() {
    let (server, host) = start();
    server.put("/in/a", "x");
    let hook = "(sleep 0.1; touch orphan) &";
    let pull = host.command(&["pull", "/in/a", "a", "--watch", "--exec", hook]);
    let mut unshare = Command::new("unshare");
    unshare
        .args(["--pid", "--kill-child"])
        .arg(pull.get_program())
        .args(pull.get_args());
    let container = Daemon::spawn(unshare.current_dir(host.path(""))).until_logged("has succeeded");
    let children = |id: &str| fs::read_to_string(format!("/proc/{id}/task/{id}/children")).unwrap();
    let agent = children(&container.id().to_string());
    eventually("the orphan has ended, and is gone", || {
        host.path("orphan").exists() && children(agent.trim()).is_empty()
    });
}
