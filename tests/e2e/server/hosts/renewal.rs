use davkeep_tests::{Davkeep, assert_contains};
use rustix::process::Signal;
use serde_json::json;

use super::*;

#[test]
fn the_first_use_of_a_renewal_ends_the_old_certificate() {
    let server = Davkeep::for_hosts(RULES);
    let old = Credential::invited(&server, "h1", &[]);
    let new = old.renew(&server);
    assert_eq!(new.certificate.name.as_deref(), Some("h1"));
    assert_eq!(old.status(), 200);
    assert_eq!(new.status(), 200);

    // The old one's connection is still open.
    assert_eq!(old.status(), 403);
    server.assert_logs("possible theft");
    ask_to_renew(&old.client, &key()).is(403);
    let _server = server.restart_in_place(Signal::KILL, |_| {});
    assert_eq!([old.status(), new.status()], [403, 200]);
}

#[test]
fn there_is_one_pending_successor_and_it_needs_a_new_key() {
    let server = Davkeep::for_hosts(RULES);
    let first_key = key();
    let reply = ask_to_enroll(&invite(&server, "h1", &[]), &first_key);
    let same_key = rcgen::KeyPair::from_pem(&first_key.serialize_pem()).unwrap();
    let host = Credential::from_reply(&server, reply, first_key);
    assert_contains(
        ask_to_renew(&host.client, &same_key).is(400).text(),
        "new key",
    );

    let next_key = key();
    let lost = ask_to_renew(&host.client, &next_key).is(200);
    assert_eq!(ask_to_renew(&host.client, &next_key).body, lost.body);
    let replaced = Credential::from_reply(&server, lost, next_key);
    let successor = host.renew(&server);
    assert_eq!([replaced.status(), host.status()], [403, 200]);
    assert_eq!([successor.status(), replaced.status()], [200, 403]);
}

#[test]
fn only_an_enrolled_host_renews_and_not_from_a_web_page() {
    let server = Davkeep::for_hosts(RULES);
    for client in [server.issue("web1", &[]), server.admin()] {
        assert_contains(
            ask_to_renew(&client, &key()).is(403).text(),
            "enrolled host",
        );
    }
    let host = Credential::invited(&server, "h1", &[]);
    let origin = [("origin", "https://elsewhere.test")];
    assert_eq!(
        host.client
            .status("POST", "/.well-known/est/simplereenroll", &origin),
        403
    );
}

#[test]
fn each_way_to_revoke_a_host_also_ends_its_pending_successor() {
    let server = Davkeep::for_hosts(RULES);
    for way in ["name", "serial", "api"] {
        let invitation = invite(&server, way, &[]);
        let host = Credential::enroll(&server, &invitation);
        let pending = host.renew(&server);
        let serial = &host.certificate.serial;
        match way {
            "name" => assert_contains(server.run(&["cert", "revoke", way]), serial),
            "serial" => assert_contains(server.run(&["cert", "revoke", "--serial", serial]), way),
            _ => assert_eq!(
                server
                    .admin()
                    .status("DELETE", &identity_path(&invitation), &[]),
                200
            ),
        }
        assert!(!host.client.is_admitted(), "{way}");
        assert!(!pending.client.is_admitted(), "{way}");
        let statuses: Vec<_> = list(&server, way)
            .iter()
            .map(|row| row["status"].clone())
            .collect();
        assert_eq!(statuses, ["revoked", "revoked"]);
    }
}

#[test]
fn revoking_one_enrolment_spares_another_of_the_same_name() {
    let server = Davkeep::for_hosts(RULES);
    let first = invite(&server, "h1", &[]);
    let old = Credential::enroll(&server, &first);
    let new = Credential::invited(&server, "h1", &[]);
    for _ in 0..2 {
        assert_eq!(
            server.admin().status("DELETE", &identity_path(&first), &[]),
            200
        );
    }
    assert!(!old.client.is_admitted());
    assert_eq!(new.renew(&server).status(), 200);
}

#[test]
fn a_host_that_renewed_after_the_backup_works_and_renews_after_a_restore() {
    let server = Davkeep::for_hosts(RULES);
    server.write("files/shared/db/password", "secret");
    let first = Credential::invited(&server, "h1", &["--group", "db"]);
    server.back_up();
    let latest = first.renew(&server).renew(&server);
    assert_eq!(latest.status(), 200);

    let server = server.restore();
    latest.client.get("/shared/db/password").is(200);
    assert_eq!(first.status(), 403);
    assert_eq!(latest.renew(&server).status(), 200);
}

#[test]
fn a_host_that_enrolled_after_the_backup_comes_back_and_can_be_revoked() {
    let server = Davkeep::for_hosts(RULES);
    server.back_up();
    let back = invite(&server, "back", &["--group", "db"]);
    let back_host = Credential::enroll(&server, &back);
    let away = invite(&server, "away", &[]);
    let away_host = Credential::enroll(&server, &away);

    let server = server.restore();
    let admin = server.admin();
    admin.get(&identity_path(&back)).is(404);
    assert_eq!(back_host.renew(&server).status(), 200);
    let identity = admin.get(&identity_path(&back)).is(200).json();
    assert_eq!(identity["creator"], "cert:admin");
    assert_eq!(identity["groups"], json!([]));

    admin.send("DELETE", &identity_path(&away), &[], "").is(404);
    admin
        .send("DELETE", &identity_path(&away), &[], r#"{"name": "away"}"#)
        .is(200);
    assert!(!away_host.client.is_admitted());
}

#[test]
fn an_enrolment_that_a_restore_brings_back_is_superseded_by_the_newer_one() {
    let server = Davkeep::for_hosts(RULES);
    let old = Credential::invited(&server, "h1", &[]);
    server.back_up();
    server.run(&["cert", "revoke", "h1"]);
    let new = Credential::invited(&server, "h1", &[]);
    let server = server.restore();
    assert_eq!(new.status(), 200);

    let serial = &old.certificate.serial;
    let mut rows = list(&server, "h1");
    rows.retain(|row| row["status"] == "superseded");
    assert_eq!(
        Vec::from_iter(rows.iter().map(|row| text(row, "serial"))),
        [serial]
    );

    server.run(&["ca", "rotate"]);
    let new = new.renew(&server);
    assert_eq!(new.status(), 200);
    assert_contains(
        server.error_of(&["ca", "retire"]),
        &format!("an older enrolment of h1 (`davkeep cert revoke --serial {serial}`"),
    );
    server.run(&["cert", "revoke", "--serial", serial]);
    server.run(&["ca", "retire"]);
    assert_eq!(new.status(), 200);
}

#[test]
fn the_old_ca_is_not_retired_while_a_host_or_an_invitation_needs_it() {
    let server = Davkeep::for_hosts(RULES);
    let host = Credential::invited(&server, "h1", &[]);
    let early = invite(&server, "early", &[]);
    server.run(&["ca", "rotate"]);
    let late = invite(&server, "late", &[]);
    let refusal = || server.error_of(&["ca", "retire"]);
    assert_contains(refusal(), "needed by h1, the invitation of early.");

    // The host may not have received a successor that it has not used.
    let renewed = host.renew(&server);
    assert_eq!(Credential::enroll(&server, &early).status(), 200);
    assert_contains(refusal(), "needed by h1.");
    assert_eq!(renewed.status(), 200);

    server.run(&["ca", "retire"]);
    assert_eq!(renewed.renew(&server).status(), 200);
    assert_eq!(Credential::enroll(&server, &late).status(), 200);
}

#[test]
fn a_missing_root_that_hosts_may_have_pulled_from_is_not_made_again() {
    let server = Davkeep::for_hosts(RULES);
    let host = Credential::invited(&server, "h1", &[]);
    let _server = server.restart_in_place(Signal::TERM, |server| {
        server.shell("rmdir files");
        assert_contains(
            Davkeep::startup_error(server.folder.path(), &[]),
            "is missing, and enrolled hosts may have pulled from it",
        );
        server.shell("mkdir files");
    });
    assert_eq!(host.status(), 200);
}

#[test]
fn a_forced_retirement_names_the_hosts_that_it_locks_out() {
    let server = Davkeep::for_hosts(RULES);
    let invitation = invite(&server, "h1", &[]);
    let host = Credential::enroll(&server, &invitation);
    server.run(&["ca", "rotate"]);
    assert_contains(
        server.run(&["ca", "retire", "--force"]),
        "h1 had no certificate",
    );
    assert!(!host.client.is_admitted());
    let identity = server.admin().get(&identity_path(&invitation)).json();
    assert_contains(text(&identity, "ended"), "retired");
}
