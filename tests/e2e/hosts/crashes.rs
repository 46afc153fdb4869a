//! kill -9, lost replies and restores, during enrolment and renewal.

use std::path::PathBuf;
use std::process::Command;
use std::time::Instant;
use std::{fs, thread};

use davkeep_tests::{
    CACERTS, Daemon, Davkeep, Host, assert_contains, error_of, eventually, names, read_json, run,
};
use rcgen::KeyPair;
use rustix::process::Signal;

use crate::server::crashes::kill_delays;
use crate::server::hosts::{Credential, ask_to_enroll, ask_to_renew, key};

#[derive(Clone, Copy)]
enum Victim {
    Agent,
    Server,
}

/// Kills `victim` at random points of the command that `prepare` returns for each round. After
/// each kill, the same command must succeed and leave a working identity.
fn kill_repeatedly(
    mut server: Davkeep,
    victim: Victim,
    prepare: impl Fn(&Davkeep, usize) -> (Host, Command),
) {
    let (_, mut undisturbed) = prepare(&server, 0);
    let start = Instant::now();
    run(&mut undisturbed);
    let rounds = match victim {
        Victim::Agent => 60,
        Victim::Server => 25,
    };
    let mut interrupted = 0;
    for (round, delay) in (1..=rounds).zip(kill_delays(start.elapsed())) {
        let (host, mut command) = prepare(&server, round);
        let mut agent = Daemon::spawn(&mut command);
        // This waits for nothing. The delay picks the instant of the kill.
        thread::sleep(delay);
        match victim {
            Victim::Agent => drop(agent.stop(Signal::KILL)),
            Victim::Server => {
                assert!(!server.daemon.log().contains("theft"));
                server = server.restart_in_place(Signal::KILL, |_| {
                    eventually("the agent has ended", || !agent.is_running());
                });
            }
        }
        if agent.log().contains("The certificate lasts until") {
            host.assert_works();
        } else {
            interrupted += 1;
        }
        run(&mut command);
        host.assert_works();
    }
    assert!(interrupted > 0);
    server.assert_no_alarm();
}

fn kill_during_enrolment(victim: Victim) {
    kill_repeatedly(Davkeep::for_hosts(""), victim, |server, round| {
        // Every second round replaces the identity of the round before.
        let host = server.host(&format!("folder{}", round / 2));
        let command = host.enroll(&server.invite(&format!("h{round}"), &[]));
        (host, command)
    });
}

fn kill_during_renewal(victim: Victim) {
    let server = Davkeep::for_hosts("");
    server.enroll("h1", &[]);
    kill_repeatedly(server, victim, |server, _| {
        let host = server.host("h1");
        let command = host.command(&["renew", "--force"]);
        (host, command)
    });
}

#[test]
fn killing_the_agent_during_enrolment_strands_nobody() {
    kill_during_enrolment(Victim::Agent);
}

#[test]
fn killing_the_server_during_enrolment_strands_nobody() {
    kill_during_enrolment(Victim::Server);
}

#[test]
fn killing_the_agent_during_renewal_strands_nobody() {
    kill_during_renewal(Victim::Agent);
}

#[test]
fn killing_the_server_during_renewal_strands_nobody() {
    kill_during_renewal(Victim::Server);
}

#[test]
fn the_key_of_a_lost_enrolment_outlasts_other_requests_and_gets_its_certificate() {
    let server = Davkeep::for_hosts("");
    let host = server.enroll("h1", &[]);
    server.enroll("used", &[]);
    let invitation = server.invite("h2", &[]);
    let server = server.restart_in_place(Signal::TERM, |_| {
        assert_contains(error_of(host.enroll(&invitation)), "try again");
    });
    let key = host.identity.join(names(&host.identity).pop().unwrap());
    let key = KeyPair::from_pem(&fs::read_to_string(key).unwrap()).unwrap();
    let reply = ask_to_enroll(&read_json(&invitation), &key);
    let lost = Credential::from_reply(&server, reply, key)
        .certificate
        .serial;

    assert_contains(error_of(host.enroll(&server.path("used.json"))), "403");
    run(&mut host.enroll(&server.invite("h3", &[])));
    host.renew(&["--force"]);
    run(&mut host.enroll(&invitation));
    assert_eq!(host.certificate().serial, lost);
    host.assert_works();
}

/// Leaves the folder and the server as a renewal does whose reply was lost. Returns the saved key
/// and the serial that the server gave it.
fn lose_renewal(server: &Davkeep, host: &Host) -> (PathBuf, String) {
    let name = format!("pending-renewal-{}.key", host.certificate().serial);
    let (file, key) = (host.identity.join(name), key());
    fs::write(&file, key.serialize_pem()).unwrap();
    let lost = Credential::from_reply(server, ask_to_renew(&host.client(), &key), key);
    (file, lost.certificate.serial)
}

#[test]
fn a_renewal_whose_reply_was_lost_is_finished_by_the_next_run() {
    let server = Davkeep::for_hosts("");
    let host = server.enroll("h1", &[]);
    let (_, lost) = lose_renewal(&server, &host);
    host.renew(&[]);
    assert_eq!(host.certificate().serial, lost);

    // The certificate that was lost this time is of the old CA, so the run renews twice.
    lose_renewal(&server, &host);
    server.run(&["ca", "rotate"]);
    host.renew(&[]);
    server.run(&["ca", "retire"]);
    host.assert_works();
    server.assert_no_alarm();
}

#[test]
fn a_certificate_that_was_stored_but_never_used_is_used_by_the_next_run() {
    let server = Davkeep::for_hosts("");
    let host = server.enroll("h1", &[]);
    server.run(&["ca", "rotate"]);
    // The backup makes the server forget the first use, which is all that a crash would miss.
    let old = host.client();
    let (key, serial) = lose_renewal(&server, &host);
    let saved_key = fs::read(&key).unwrap();
    let server = server.restart_in_place(Signal::TERM, Davkeep::back_up);
    host.renew(&[]);
    let server = server.restore();
    fs::write(key, saved_key).unwrap();
    server.write("h1/.unfinished-abc", "half a file");
    assert_contains(server.error_of(&["ca", "retire"]), "needed by h1");

    assert_contains(host.renew(&[]), "not due");
    assert_eq!(host.certificate().serial, serial);
    old.at(&server.connection.url).get(CACERTS).is(403);
    server.run(&["ca", "retire"]);
    host.assert_works();
}

#[test]
fn hosts_that_enrolled_or_renewed_after_a_backup_work_and_renew_after_its_restore() {
    let server = Davkeep::for_hosts("");
    let renewed = server.enroll("renewed", &[]);
    let invitation = server.invite("invited", &[]);
    let server = server.restart_in_place(Signal::TERM, Davkeep::back_up);
    renewed.renew(&["--force"]);
    renewed.renew(&["--force"]);
    let invited = server.host("invited");
    run(&mut invited.enroll(&invitation));
    let unknown = server.enroll("unknown", &[]);

    let server = server.restore();
    for host in [renewed, invited, unknown] {
        assert_contains(host.renew(&["--force"]), "Renewed");
        host.assert_works();
    }
    server.assert_no_alarm();
}

#[test]
fn a_host_that_has_dropped_the_old_ca_works_after_a_restore_from_before_the_retirement() {
    let server = Davkeep::for_hosts("");
    let host = server.enroll("h1", &[]);
    server.run(&["ca", "rotate"]);
    let server = server.restart_in_place(Signal::TERM, Davkeep::back_up);
    host.renew(&[]);
    server.run(&["ca", "retire"]);
    host.renew(&[]);
    assert_eq!(host.authority_count(), 1);

    let server = server.restore();
    assert_contains(host.renew(&["--force"]), "Renewed");
    server.run(&["ca", "retire"]);
    server.assert_no_alarm();
}
