//! A service never sees half a change, or a wrong one.

use std::fs;

use davkeep_tests::{Daemon, Davkeep, Host, assert_contains, error_of, eventually, names, run};
use rustix::process::Signal;

use super::pull::{RECORD, start};

const NOTE_PAIR: &str = "cat out/key out/crt >>seen; echo >>seen";

/// Writes the key, and the certificate only when the agent has had time to fetch the key.
fn assert_one_run_sees_both(server: &Davkeep, host: &Host, tables: &str) {
    server.put("/in/key", "k1");
    server.put("/in/crt", "c1");
    let _agent = Daemon::spawn(&mut host.watch_config(tables));
    host.wait_for("seen", "k1c1\n");
    let fetches = || {
        server
            .daemon
            .log()
            .lines()
            .filter(|line| line.contains("GET") && line.contains("/in/key"))
            .count()
    };
    let before = fetches();
    server.put("/in/key", "k2");
    eventually("the key has been fetched", || fetches() > before);
    server.put("/in/crt", "c2");
    eventually("the hook has run", || host.read("seen").ends_with("k2c2\n"));
    assert_eq!(host.read("seen"), "k1c1\nk2c2\n");
}

#[test]
fn a_key_and_its_certificate_in_one_folder_get_one_hook_run() {
    let (server, host) = start();
    let table = format!("[[file]]\nremote = '/in/'\nlocal = 'out'\nexec = '{NOTE_PAIR}'");
    assert_one_run_sees_both(&server, &host, &table);
}

#[test]
fn two_entries_with_one_command_get_one_hook_run() {
    let (server, host) = start();
    let table = |name| {
        format!("[[file]]\nremote = '/in/{name}'\nlocal = 'out/{name}'\nexec = '{NOTE_PAIR}'\n")
    };
    assert_one_run_sees_both(&server, &host, &(table("key") + &table("crt")));
}

#[test]
fn the_hook_of_a_killed_agent_does_not_run_beside_the_next() {
    let (server, host) = start();
    server.put("/in/a", "x");
    let hook = "exec 9>lock; flock -w 1 9 || echo >>overlaps; echo >>hooks; exec sleep 20";
    let mut command = host.command(&["pull", "/in/a", "a", "--watch", "--exec", hook]);
    for runs in 1..=2 {
        let mut agent = Daemon::spawn(&mut command).until(|| host.hook_runs() == runs);
        agent.stop(Signal::KILL);
    }
    assert_eq!(host.read("overlaps"), "");
}

#[test]
fn a_folder_with_one_failing_file_is_neither_installed_nor_ready() {
    let (server, host) = start();
    server.put("/in/a", "x");
    server.put("/in/password", super::sealed::seal_for_new_key(&host, "x"));
    let mut command = host.pull(&["/in/", "out", "--watch"]);
    let systemd = host.systemd(&mut command);
    let _agent = Daemon::spawn(&mut command)
        .until(|| systemd.is_ready() || systemd.has_heard("not sealed to this key"));
    assert!(!systemd.is_ready());
    assert_eq!((host.read("out/a"), host.hook_runs()), (String::new(), 0));

    server.put("/in/password", "y");
    eventually("it is ready", || systemd.is_ready());
    assert_eq!(host.read("out/a") + &host.read("out/password"), "xy");
}

#[test]
fn a_host_whose_folder_is_empty_is_ready_while_the_server_is_down() {
    let (mut server, host) = start();
    run(&mut host.pull(&["/in/", "out"]));
    server.daemon.stop(Signal::TERM);
    let mut command = host.pull(&["/in/", "out", "--watch"]);
    let systemd = host.systemd(&mut command);
    Daemon::spawn(&mut command).until(|| systemd.is_ready());
}

#[test]
fn no_file_of_the_agent_has_an_ending() {
    let (server, host) = start();
    server.put("/in/a.json", "{}");
    let hook = "find out -name '*?.*' >found";
    run(&mut host.command(&["pull", "/in/", "out", "--exec", hook]));
    assert_eq!(host.read("found"), "out/a.json\n");
}

#[test]
fn a_folder_that_validate_refuses_leaves_the_last_good_copy() {
    let (server, host) = start();
    let validate = r#"cd "$DAVKEEP_STAGED"; stat -c %a . key >"$OLDPWD/modes"; cmp -s key sub/crt"#;
    let pull = || host.pull(&["/in/", "out", "--validate", validate]);
    server.put("/in/key", "1");
    server.put("/in/sub/crt", "1");
    run(&mut pull());
    assert_eq!(host.read("modes"), "700\n600\n");

    server.put("/in/key", "2");
    assert_contains(error_of(pull()), "`validate` has refused it");
    assert_eq!((host.read("out/key"), host.hook_runs()), ("1".into(), 1));
    assert_eq!(names(host.path("out")), [RECORD, "key", "sub"]);
    server.put("/in/sub/crt", "2");
    run(&mut pull());
    assert_eq!((host.read("out/key"), host.hook_runs()), ("2".into(), 2));
}

#[test]
fn after_a_removal_the_hook_waits_until_validate_accepts_the_folder() {
    let (server, host) = start();
    let validate = r#"cd "$DAVKEEP_STAGED"; cmp -s key crt"#;
    let pull = || host.pull(&["/in/", "out", "--validate", validate]);
    server.put("/in/key", "1");
    server.put("/in/crt", "1");
    run(&mut pull());
    server.delete("/in/crt");
    for _ in 0..2 {
        assert_contains(error_of(pull()), "`validate` has refused it");
        assert_eq!(
            (host.path("out/crt").exists(), host.hook_runs()),
            (false, 1)
        );
    }
    server.put("/in/crt", "1");
    run(&mut pull());
    assert_eq!(host.hook_runs(), 2);
}

#[test]
fn a_pull_by_hand_leaves_the_hook_due() {
    for (remote, local) in [("/in/", "out"), ("/in/a", "out/a")] {
        let (server, host) = start();
        server.put("/in/a", "1");
        run(&mut host.pull(&[remote, local]));
        server.put("/in/a", "2");
        run(&mut host.command(&["pull", remote, local]));
        run(&mut host.pull(&[remote, local]));
        assert_eq!((host.read("out/a"), host.hook_runs()), ("2".into(), 2));
    }
}

#[test]
fn no_staged_copy_outlasts_a_crash() {
    let (server, host) = start();
    server.put("/in/a", "the secret");
    let validate = r#"cp "$DAVKEEP_STAGED" seen; exec sleep 20"#;
    let mut agent = host.watch(&["/in/a", "out/a", "--validate", validate]);
    host.wait_for("seen", "the secret");
    agent.stop(Signal::KILL);
    server.delete("/in/a");
    assert_contains(error_of(host.pull(&["/in/a", "out/a"])), "404");
    assert_eq!(fs::read_dir(host.path("out")).unwrap().count(), 0);
}

#[test]
fn a_command_is_killed_after_its_timeout() {
    let (server, host) = start();
    server.put("/in/a", "x");
    for flag in ["--validate", "--exec"] {
        let pull = host.command(&["pull", "/in/a", "a", "--timeout", "100ms", flag, "sleep 60"]);
        assert_contains(error_of(pull), "killed after 100ms");
    }
}
