//! `davkeep hosts`: `current` is never said of a host that is not.

use std::fs;

use davkeep_tests::{Daemon, Davkeep, HOOK, Host, assert_contains, davkeep_in, error_of, run};
use rustix::process::Signal;
use serde_json::{Value, json};

use super::pull::start;
use crate::server::allow;

/// Watches `/in/` with [`HOOK`], which also waits while the host's file `slow` exists.
pub(super) fn watch(host: &Host, local: &str) -> Daemon {
    let hook = format!("while test -e slow; do sleep 0.05; done; {HOOK}");
    host.watch(&["/in/", local, "--settle", "0s", "--exec", &hook])
}

/// A server, and the current host `h1`.
fn start_current() -> (Davkeep, Host, Daemon) {
    let (server, host) = start();
    server.put("/in/a", "1");
    let agent = watch(&host, "out");
    server.run(&["hosts", "--wait", "1m"]);
    (server, host, agent)
}

#[test]
fn a_host_is_pending_from_the_change_until_its_hook_has_ended() {
    let (server, host, agent) = start_current();
    agent.signal(Signal::STOP);
    server.put("/in/a", "2");
    assert_eq!(server.delivery("h1")["state"], "pending");
    host.write("slow", "");
    agent.signal(Signal::CONT);
    server.wait_for_state("h1", "pending", "the hook of /in/ is under way");
    fs::remove_file(host.path("slow")).unwrap();

    let hosts: Value =
        serde_json::from_str(&server.run(&["hosts", "--wait", "1m", "--json"])).unwrap();
    assert_eq!((host.read("out/a"), host.hook_runs()), ("2".into(), 2));
    assert_eq!(
        hosts[0]["files"],
        json!([{ "remote": "/in/", "state": "current", "error": null }])
    );
    assert_eq!(hosts[0]["agent"], env!("CARGO_PKG_VERSION"));
}

#[test]
fn an_edit_on_the_servers_disk_counts_at_once() {
    let (server, _host, agent) = start_current();
    agent.signal(Signal::STOP);
    server.write("files/in/b", "x");
    assert_eq!(server.delivery("h1")["state"], "pending");
}

#[test]
fn a_failing_hook_shows_in_the_table_in_health_and_in_the_metrics() {
    let (server, host, _agent) = start_current();
    host.write("broken", "");
    server.put("/in/a", "2");
    server.wait_for_state("h1", "failing", "exit status: 1");
    let waited = server.command(&["hosts", "--wait", "10ms"]);
    assert_eq!(waited.status.code(), Some(1));
    assert_contains(waited.stdout, "h1    failing  -       now ");
    assert_contains(waited.stderr, "h1 is failing: the hook of out");
    let health: Value = serde_json::from_str(&server.health()).unwrap();
    assert_eq!(
        (&health["status"], &health["hosts"]["failing"]),
        (&json!("degraded"), &json!(1))
    );
    assert_contains(
        server.admin().get("/.davkeep/metrics").text(),
        "davkeep_hosts{state=\"failing\"} 1",
    );
}

#[test]
fn a_file_that_does_not_open_or_may_not_be_read_is_a_failure() {
    let (server, host, _agent) = start_current();
    server.put("/in/a", super::sealed::seal_for_new_key(&host, "x"));
    server.wait_for_state("h1", "failing", "not sealed to this key");
    server.reload("");
    server.wait_for_state("h1", "failing", "no rule lets it read");
}

#[test]
fn a_host_whose_agent_was_killed_is_offline_until_it_is_started_again() {
    let (server, host, mut agent) = start_current();
    agent.stop(Signal::KILL);
    server.wait_for_state("h1", "offline", "has stopped");
    let _agent = watch(&host, "out");
    server.wait_for_state("h1", "current", "");
}

#[test]
fn after_a_restart_nothing_is_delivered_until_the_host_reports_again() {
    let (server, _host, agent) = start_current();
    agent.signal(Signal::STOP);
    let server = server.restart_in_place(Signal::KILL, |_| {});
    assert_eq!(server.delivery("h1")["state"], "unknown");
    agent.signal(Signal::CONT);
    server.run(&["hosts", "--wait", "1m"]);
}

#[test]
fn of_two_agents_with_one_identity_the_worse_counts() {
    let (server, host, _agent) = start_current();
    let _second = host.watch(&["/in/", "other", "--exec", "exit 3"]);
    server.wait_for_state("h1", "failing", "exit status: 3");
    server.put("/in/a", "2");
    host.wait_for("out/a", "2");
    assert_eq!(
        server.command(&["hosts", "--wait", "2s"]).status.code(),
        Some(1)
    );
}

#[test]
fn a_copy_that_was_pulled_by_hand_does_not_hold_a_host_back() {
    let (server, host, _agent) = start_current();
    run(&mut host.command(&["pull", "/in/a", "copy"]));
    server.put("/in/a", "2");
    server.run(&["hosts", "--wait", "1m"]);
}

#[test]
fn a_host_without_watch_is_current_until_the_next_change() {
    let (server, host) = start();
    server.put("/in/a", "1");
    run(&mut host.pull(&["/in/a", "a"]));
    assert_eq!(server.delivery("h1")["state"], "current");
    server.put("/in/a", "2");
    server.wait_for_state("h1", "pending", "has not run since /in/a changed");
}

#[test]
fn a_host_that_was_installed_again_does_not_inherit_the_old_report() {
    let (server, host) = start();
    run(&mut host.pull(&["/in/", "out"]));
    let new = server.host("new");
    run(&mut new.enroll(&server.invite("h1", &[])));
    assert_eq!(server.delivery("h1")["state"], "unknown");
    run(&mut new.pull(&["/in/", "out"]));
    assert_eq!(server.delivery("h1")["state"], "current");
}

#[test]
fn a_hosts_text_stays_one_plain_line_and_within_a_limit() {
    let (server, host) = start();
    let report = |error: String| {
        let report = json!({ "agent": "\u{1b}[2J", "process": 1, "instance": "x", "error": error, "files": [] });
        host.client()
            .put("/.davkeep/host/report", report.to_string())
    };
    report("no\nh2    current\u{202e}".into()).is(204);
    let table = server.run(&["hosts"]);
    assert_eq!(table.lines().count(), 2, "{table}");
    assert!(!table.contains(['\u{1b}', '\u{202e}']));
    report("x".repeat(100_000)).is(413);
}

#[test]
fn an_issuer_sees_its_own_hosts_and_a_host_no_other() {
    let issuer = "[[issuer]]\nwho = 'cert:deploy'\nnames = 'h*'\ngroups = ['db']\n";
    let server = Davkeep::for_hosts(&(issuer.to_owned() + &allow("cert:*", "/", "read")));
    server.issue("deploy", &[]);
    let host = server.enroll("h1", &["--group", "db"]);
    server.enroll("h2", &[]);
    server.enroll("x1", &["--group", "db"]);
    let as_deploy = |arguments: &[&str]| {
        let mut command = davkeep_in(&server.path(""), arguments);
        command
            .envs(server.connection.env())
            .env("REMOTEFS_CERTIFICATE_PATH", "certs/deploy.crt")
            .env("REMOTEFS_PRIVATE_KEY_PATH", "certs/deploy.key");
        command
    };
    let table = run(&mut as_deploy(&["hosts"]));
    assert!(
        table.contains("h1") && table.contains("h2") && !table.contains("x1"),
        "{table}"
    );
    assert_contains(error_of(as_deploy(&["hosts", "x1"])), "lets it see x1");
    assert_contains(
        error_of(as_deploy(&["hosts", "group:db"])),
        "every member of db",
    );

    let seen = host.client().get("/.davkeep/hosts").json();
    assert_eq!((&seen[0]["name"], &seen[1]), (&json!("h1"), &Value::Null));
    host.client()
        .send("POST", "/.davkeep/hosts", &[], r#"{"hosts": ["h2"]}"#)
        .is(403);
}
