//! Renewal by `davkeep pull --watch`.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{fs, thread};

use davkeep_tests::{Daemon, Davkeep, Host, eventually};
use rustix::process::Signal;

use super::renewal::lifetime;
use crate::server::allow;

/// A server with `config`, and a host that watches its file `/motd`.
fn start_watching(config: &str) -> (Davkeep, Host, Daemon) {
    let server = Davkeep::for_hosts(&(allow("cert:h1", "/", "read") + config));
    server.admin().put("/motd", "first").is(201);
    let host = server.enroll("h1", &[]);
    let agent = host
        .watch(&["/motd", "motd"])
        .until(|| host.path("motd").exists());
    (server, host, agent)
}

#[track_caller]
fn assert_delivers(server: &Davkeep, host: &Host, content: &str) {
    server.put("/motd", content);
    host.wait_for("motd", content);
}

#[test]
fn a_watching_agent_renews_each_certificate_when_it_is_due() {
    let (server, host, _agent) = start_watching(&lifetime("9s"));
    let mut serials = HashSet::new();
    eventually("the host has had three certificates", || {
        serials.insert(host.certificate().serial);
        serials.len() == 3
    });
    assert_delivers(&server, &host, "second");
    server.assert_no_alarm();
}

#[test]
fn a_watching_agent_follows_a_rotation_and_a_retirement() {
    let (server, host, _agent) = start_watching("");
    for content in ["after one rotation", "after two"] {
        server.run(&["ca", "rotate"]);
        eventually("the old CA can retire", || {
            server.command(&["ca", "retire"]).status.success()
        });
        eventually("the host has dropped the old CA", || {
            host.authority_count() == 1
        });
        // The certificate of `admin` is new too.
        assert_delivers(&server, &host, content);
    }
    server.assert_no_alarm();
}

#[test]
fn renewals_beside_a_busy_agent_raise_no_alarm() {
    let (server, host, _agent) = start_watching("");
    let admin = server.admin();
    let is_done = AtomicBool::new(false);
    let renewals = thread::scope(|scope| {
        scope.spawn(|| {
            for round in (0..).take_while(|_| !is_done.load(Ordering::Relaxed)) {
                admin.put("/motd", format!("{round}"));
            }
        });
        let renew = |_| host.command(&["renew", "--force"]).output();
        let renewals: Vec<_> = (0..20).map(renew).collect();
        is_done.store(true, Ordering::Relaxed);
        renewals
    });
    for renewal in renewals.into_iter().map(Result::unwrap) {
        assert!(renewal.status.success(), "{renewal:?}");
    }
    assert_delivers(&server, &host, "last");
    server.assert_no_alarm();
}

#[test]
fn a_stopped_agent_does_not_keep_another_process_from_renewing() {
    let (server, host, agent) = start_watching("");
    let folder = fs::File::open(&host.identity).unwrap();
    // The agent must not be stopped while it has the folder locked.
    folder.lock().unwrap();
    agent.signal(Signal::STOP);
    drop(folder);
    host.renew(&["--force"]);
    agent.signal(Signal::CONT);
    assert_delivers(&server, &host, "second");
}

#[test]
fn a_watching_agent_logs_an_outage_once_and_catches_up_after_it() {
    let (server, host, agent) = start_watching("");
    let old = host.certificate();
    let refusals = || {
        let log = agent.log();
        let lines = log.lines().filter(|line| line.contains("cannot renew"));
        lines.filter(|line| line.contains("refused")).count()
    };
    let _server = server.restart_in_place(Signal::TERM, |server| {
        eventually("the agent has missed the server", || refusals() > 0);
        server.run(&["ca", "rotate"]);
        // Each attempt sweeps the folder. The second one shows that the first has ended.
        for _ in 0..2 {
            server.write("h1/.unfinished-probe", "");
            eventually("the agent has tried again", || {
                !server.path("h1/.unfinished-probe").exists()
            });
        }
    });
    eventually("the agent has recovered", || {
        agent.log().contains("renewal works again")
    });
    assert_ne!(host.certificate().issuer, old.issuer);
    assert_eq!(refusals(), 1);
}

#[test]
fn a_revoked_agent_goes_on_once_the_host_is_enrolled_again() {
    let (server, host, agent) = start_watching("");
    server.run(&["cert", "revoke", "h1"]);
    let _agent = agent.until_logged("new invitation");
    server.enroll("h1", &[]);
    assert_delivers(&server, &host, "second");
}
