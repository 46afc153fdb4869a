//! Renewal, by `davkeep renew` and by `davkeep pull --watch`.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime};
use std::{fs, thread};

use davkeep_tests::{
    CACERTS, Client, Daemon, Davkeep, Host, assert_contains, error_of, eventually, run,
};
use rustix::process::Signal;

use crate::server::allow;

fn lifetime(duration: &str) -> String {
    format!("[hosts]\ncertificate_lifetime = \"{duration}\"\n")
}

#[test]
fn a_certificate_that_is_not_due_stays_and_force_replaces_it_and_its_key() {
    let server = Davkeep::for_hosts("");
    let host = server.enroll("h1", &[]);
    let before = host.identity_files();
    assert_contains(host.renew(&[]), "not due until");
    assert_eq!(host.identity_files(), before);

    let old = host.certificate();
    let thief = host.client();
    assert_contains(host.renew(&["--force"]), "Renewed");
    assert!(!host.certificate().has_key_of(&old));
    thief.get(CACERTS).is(403);
    server.assert_logs("theft");
    host.assert_works();
}

#[test]
fn a_certificate_is_renewed_once_two_thirds_of_its_life_have_passed() {
    let server = Davkeep::for_hosts(&lifetime("12s"));
    let host = server.enroll("h1", &[]);
    let old = host.certificate();
    eventually("it is due", || SystemTime::now() > old.renew_at());
    assert_contains(host.renew(&[]), "Renewed");
    assert!(host.certificate().not_after > old.not_after);
}

#[test]
fn a_host_whose_certificate_has_expired_comes_back_with_a_new_invitation() {
    let server = Davkeep::for_hosts(&lifetime("3s"));
    let host = server.enroll("h1", &[]);
    server.reload("");
    // A certificate is valid throughout its last second.
    let end = host.certificate().not_after + Duration::from_secs(1);
    eventually("it has expired", || SystemTime::now() > end);
    let error = error_of(host.command(&["renew"]));
    assert_contains(&error, "expired at");
    assert_contains(&error, "enrol again with a new invitation");
    let repeated = host.enroll(&server.path("h1.json")).output().unwrap();
    assert!(repeated.status.success());
    assert_contains(repeated.stderr, "expired at");

    server.enroll("h1", &[]);
    host.assert_works();
}

#[test]
fn renewal_fails_while_the_server_is_down_and_for_a_revoked_host() {
    let server = Davkeep::for_hosts("");
    let host = server.enroll("h1", &[]);
    let before = host.identity_files();
    let server = server.restart_in_place(Signal::TERM, |_| {
        assert_contains(error_of(host.command(&["renew"])), "Connection refused");
    });
    server.run(&["cert", "revoke", "h1"]);
    for arguments in [&["renew"][..], &["renew", "--force"]] {
        assert_contains(error_of(host.command(arguments)), "new invitation");
    }
    assert_eq!(host.identity_files(), before);
}

#[test]
fn one_renewal_after_a_rotation_lets_the_old_ca_retire() {
    let server = Davkeep::for_hosts("");
    let host = server.enroll("h1", &[]);
    server.run(&["ca", "rotate"]);
    assert_contains(server.error_of(&["ca", "retire"]), "needed by h1");
    assert_contains(host.renew(&[]), "Renewed");
    assert_eq!(host.authority_count(), 2);

    server.run(&["ca", "retire"]);
    let renewed = host.certificate().serial;
    assert_contains(host.renew(&[]), "Updated");
    assert_eq!(host.authority_count(), 1);
    assert_eq!(host.certificate().serial, renewed);
    host.assert_works();
}

#[test]
fn a_host_that_missed_a_whole_rotation_is_told_to_enrol_again() {
    let server = Davkeep::for_hosts("");
    let host = server.enroll("h1", &[]);
    server.run(&["ca", "rotate"]);
    server.run(&["ca", "retire", "--force"]);
    assert_contains(error_of(host.command(&["renew"])), "new invitation");
    server.enroll("h1", &[]);
    host.assert_works();
}

#[test]
fn twenty_renewals_at_once_all_succeed_and_raise_no_alarm() {
    let server = Davkeep::for_hosts("");
    let host = server.enroll("h1", &[]);
    let count_renewals = |flags: &[&str]| {
        thread::scope(|scope| {
            let runs: Vec<_> = (0..20).map(|_| scope.spawn(|| host.renew(flags))).collect();
            let printed = runs.into_iter().map(|run| run.join().unwrap());
            printed.filter(|text| text.contains("Renewed")).count()
        })
    };
    assert_eq!(count_renewals(&["--force"]), 20);
    server.run(&["ca", "rotate"]);
    assert_eq!(count_renewals(&[]), 1);
    host.assert_works();
    server.assert_no_alarm();
}

#[test]
fn a_host_whose_folder_was_put_back_after_a_renewal_is_told_to_enrol_again() {
    let server = Davkeep::for_hosts("");
    let host = server.enroll("h1", &[]);
    let old = host.identity_files();
    host.renew(&["--force"]);
    fs::write(host.identity.join("identity.pem"), &old["identity.pem"]).unwrap();
    let error = error_of(host.command(&["renew"]));
    assert_contains(&error, "403");
    assert_contains(&error, "enrol again with a new invitation");
}

#[test]
fn turning_on_the_operators_certificate_cuts_off_no_host() {
    let server = Davkeep::for_hosts("");
    let host = server.enroll("h1", &[]);
    let invitation = server.invite("h2", &[]);
    let site = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let pair = site.cert.pem() + &site.signing_key.serialize_pem();
    server.write("site.pem", pair);
    server.reload("[tls]\ncertificate = \"site.pem\"\nkey = \"site.pem\"\n");
    let boot_url = server.connection.boot_url.as_ref().unwrap();
    let browser = Client::new(boot_url, &server.path("site.pem"), None);
    browser.get(CACERTS).is(200);

    assert_contains(host.renew(&["--force"]), "Renewed");
    run(&mut server.host("h2").enroll(&invitation));
}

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
