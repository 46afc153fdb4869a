use std::sync::Barrier;
use std::time::{Duration, SystemTime};
use std::{fs, thread};

use davkeep_certs::{est, pem};
use davkeep_tests::{Davkeep, assert_contains, eventually};
use rustix::process::Signal;

use super::*;

#[test]
fn the_name_and_the_rights_come_from_the_invitation() {
    let server = Davkeep::for_hosts(RULES);
    server.write("files/hosts/h1/token", "one");
    server.write("files/hosts/h2/token", "two");
    let invitation = invite(&server, "h1", &[]);
    assert_eq!(invitation["url"], server.connection.url);
    assert_eq!(list(&server, "h1")[0]["status"], "invited");

    let host = Credential::enroll(&server, &invitation);
    assert_eq!(host.certificate.name.as_deref(), Some("h1"));
    assert_eq!(host.client.get("/hosts/h1/token").text(), "one");
    host.client.get("/hosts/h2/token").is(403);

    let life = host.certificate.not_after.duration_since(SystemTime::now());
    let days = life.unwrap().as_secs_f64() / 86_400.0;
    assert!((29.9..=30.0).contains(&days), "{days}");
    let [row] = &list(&server, "h1")[..] else {
        panic!("one certificate is listed, and no invitation");
    };
    assert_eq!(row["serial"], host.certificate.serial);
    assert_eq!(row["status"], "valid");
}

#[test]
fn the_token_is_in_neither_the_state_folder_nor_the_log() {
    let server = Davkeep::for_hosts(RULES);
    let invitation = invite(&server, "h1", &[]);
    let token = text(&invitation, "token");
    let mut swapped = invitation.clone();
    swapped["name"] = token.into();
    ask_to_enroll(&swapped, &key()).is(401);
    Credential::enroll(&server, &invitation);

    server.assert_logs("host enrolled");
    let record = format!("state/enrolments/{}.json", text(&invitation, "id"));
    assert!(
        !fs::read_to_string(server.path(&record))
            .unwrap()
            .contains(token)
    );
    assert!(!server.daemon.log().contains(token));
}

#[test]
fn a_used_expired_revoked_or_wrong_invitation_is_refused_and_logged() {
    let server = Davkeep::for_hosts(RULES);
    let used = invite(&server, "used", &[]);
    Credential::enroll(&server, &used);
    let revoked = invite(&server, "revoked", &[]);
    assert_contains(
        server.run(&["cert", "revoke", "revoked"]),
        "Revoked the invitation",
    );
    let by_id = invite(&server, "by-id", &[]);
    server.run(&["cert", "revoke", "--serial", text(&by_id, "id")]);
    let expired = invite(&server, "expired", &["--ttl", "1ms"]);
    eventually("it has expired", || list(&server, "expired").is_empty());
    let mut wrong = invite(&server, "wrong", &[]);
    wrong["token"] = used["token"].clone();

    for (invitation, status, reason) in [
        (used, 403, "it has been used"),
        (revoked, 403, "it is revoked"),
        (by_id, 403, "it is revoked"),
        (expired, 403, "it expired"),
        (wrong, 401, "no invitation has this name and token"),
    ] {
        assert_contains(ask_to_enroll(&invitation, &key()).is(status).text(), reason);
        server.assert_logs(&format!("enrolment refused name={}", invitation["name"]));
    }
    // A revoked name can be invited again.
    assert_eq!(Credential::invited(&server, "revoked", &[]).status(), 200);
}

#[test]
fn of_twenty_racers_one_wins() {
    let server = Davkeep::for_hosts(RULES);
    let invitation = invite(&server, "h1", &[]);
    let start = Barrier::new(20);
    let race = || {
        let key = key();
        start.wait();
        ask_to_enroll(&invitation, &key).status
    };
    let mut statuses: Vec<u16> = thread::scope(|scope| {
        let racers: Vec<_> = (0..20).map(|_| scope.spawn(race)).collect();
        racers
            .into_iter()
            .map(|racer| racer.join().unwrap())
            .collect()
    });
    statuses.sort();
    assert_eq!(statuses, [[200].as_slice(), &[403; 19]].concat());
}

#[test]
fn the_same_key_gets_the_same_certificate_also_after_a_crash() {
    let server = Davkeep::for_hosts(RULES);
    let invitation = invite(&server, "h1", &[]);
    let own_key = key();
    let first = ask_to_enroll(&invitation, &own_key).is(200);

    let _server = server.restart_in_place(Signal::KILL, |_| {});
    ask_to_enroll(&invitation, &key()).is(403);
    assert_eq!(
        ask_to_enroll(&invitation, &own_key).is(200).body,
        first.body
    );
}

#[test]
fn a_bad_request_does_not_use_up_the_invitation() {
    let server = Davkeep::for_hosts(RULES);
    let invitation = invite(&server, "h1", &[]);
    for body in ["", "not a request", "AAAA"] {
        let refusal = post_to_enroll(&invitation, body.to_owned()).is(400);
        assert_contains(refusal.text(), "signing request");
    }
    let with_crlf = est::encode_request("h1", &key())
        .unwrap()
        .replace('\n', "\r\n");
    post_to_enroll(&invitation, with_crlf).is(200);

    let request = rcgen::CertificateParams::default().serialize_request(&key());
    post_to_enroll(&invite(&server, "h2", &[]), request.unwrap().pem().unwrap()).is(200);
}

#[test]
fn both_listeners_give_the_ca_certificates() {
    let server = Davkeep::for_hosts(RULES);
    let connection = &server.connection;
    for client in [server.stranger(), server.admin()] {
        let reply = client.get("/.well-known/est/cacerts").is(200);
        assert_contains(reply.header("content-type"), "application/pkcs7-mime");
        let expected = pem::read_certificates(&connection.ca).unwrap();
        assert_eq!(est::decode_certificates(&reply.body), Some(expected));
        client.put("/.well-known/est/cacerts", "mine").is(405);
        let status = client.status("DELETE", "/.well-known/est/cacerts", &[]);
        assert_eq!(status, 405);
    }
}

#[test]
fn both_listeners_say_that_a_request_needs_no_attributes() {
    let server = Davkeep::for_hosts(RULES);
    let host = Credential::invited(&server, "h1", &[]);
    for client in [server.stranger(), host.client] {
        client.get("/.well-known/est/csrattrs").is(204);
    }
}

#[test]
fn headers_have_their_usual_spelling_over_http_1() {
    let server = Davkeep::for_hosts(RULES);
    server.put("/file", "x");
    let (admin, stranger) = (server.admin(), server.stranger());
    for (client, request, header) in [
        (
            &stranger,
            "POST /.well-known/est/simpleenroll",
            "WWW-Authenticate",
        ),
        (&admin, "GET /.well-known/est/cacerts", "Content-Type"),
        (&admin, "GET /file", "ETag"),
    ] {
        let reply = client.raw(format!(
            "{request} HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n"
        ));
        assert_contains(reply, &format!("\r\n{header}: "));
    }
}

#[test]
fn an_invitation_that_cannot_work_is_refused_by_name() {
    let refusal = |server: &Davkeep, arguments: &[&str]| {
        server.error_of(&[&["cert", "invite"], arguments].concat())
    };
    assert_contains(refusal(&Davkeep::start(&[]), &["h1"]), "--boot-listen");

    let mut server = Davkeep::for_hosts("limits.invitations_per_caller = 1");
    assert_contains(refusal(&server, &["admin"]), "no host can be called admin");
    assert_contains(refusal(&server, &["Web/1"]), "not a valid name");
    assert_contains(
        refusal(&server, &["h1", "--group", "DB"]),
        "the group \"DB\"",
    );
    invite(&server, "h1", &[]);
    assert_contains(refusal(&server, &["h2"]), "invitations_per_caller");
    server.daemon.stop(Signal::TERM);
    assert_contains(refusal(&server, &["h2"]), "no server is running");
}

#[test]
fn expiry_is_in_the_list_the_metrics_and_health() {
    let server = Davkeep::for_hosts(RULES);
    let host = Credential::invited(&server, "h1", &[]);
    let end = host.certificate.not_after;
    let date = humantime::format_rfc3339_seconds(end).to_string();
    assert_eq!(list(&server, "h1")[0]["expires"], date);
    assert_contains(server.health(), &format!("\"next_expiry\":\"{date}\""));
    assert_contains(server.health(), "\"status\":\"ok\"");
    let seconds = end
        .duration_since(SystemTime::UNIX_EPOCH)
        .unwrap()
        .as_secs();
    let series = format!("host_certificate_expiry_timestamp_seconds{{name=\"h1\"}} {seconds}\n");
    assert_contains(server.admin().get("/.davkeep/metrics").text(), &series);
    let for_host = host.client.get("/.davkeep/metrics").text();
    assert_contains(&for_host, &format!("{{certificate=\"hosts\"}} {seconds}\n"));
    assert!(!for_host.contains("h1"));

    server.reload("hosts.certificate_lifetime = \"1s\"");
    let late = Credential::invited(&server, "late", &[]);
    assert!(late.certificate.not_after < SystemTime::now() + Duration::from_secs(2));
    eventually("health names the host", || {
        server.health().contains("did not renew in time: late")
    });
    server.run(&["cert", "revoke", "late"]);
    assert_contains(server.health(), "\"status\":\"ok\"");
}

#[test]
fn the_old_ca_stays_until_a_host_with_an_old_invitation_has_connected() {
    let server = Davkeep::for_hosts("");
    let invitation = invite(&server, "h1", &[]);
    server.run(&["ca", "rotate"]);
    let host = Credential::enroll(&server, &invitation);
    let refusal = server.error_of(&["ca", "retire"]);
    assert_contains(refusal, "the invitation of h1");
    assert_eq!(host.status(), 200);
    server.run(&["ca", "retire"]);
}

#[test]
fn revoking_the_id_of_a_used_invitation_names_the_host_that_it_locks_out() {
    let server = Davkeep::for_hosts("");
    let invitation = invite(&server, "h1", &[]);
    let host = Credential::enroll(&server, &invitation);
    let report = server.run(&["cert", "revoke", "--serial", text(&invitation, "id")]);
    assert_contains(report, &format!("h1, serial {}", host.certificate.serial));
    assert!(!host.client.is_admitted());
}

#[test]
fn an_invitation_of_a_retired_ca_is_ended_for_the_list_and_the_limit() {
    let server = Davkeep::for_hosts("[limits]\ninvitations_per_caller = 1");
    invite(&server, "h1", &[]);
    server.run(&["ca", "rotate"]);
    server.run(&["ca", "retire", "--force"]);

    let identities = server.admin().get("/.davkeep/identities").json();
    assert_contains(identities[0]["ended"].to_string(), "is retired");
    assert!(list(&server, "h1").is_empty());
    invite(&server, "h2", &[]);
}

#[test]
fn an_invitation_whose_issuer_has_lost_its_rule_is_not_listed() {
    let server = Davkeep::for_hosts("[[issuer]]\nwho = 'cert:deploy'\nnames = 'h*'");
    let deploy = server.issue("deploy", &[]);
    deploy
        .send("POST", "/.davkeep/identities", &[], r#"{"name": "h1"}"#)
        .is(201);
    assert_eq!(list(&server, "h1").len(), 1);
    server.reload("");
    assert!(list(&server, "h1").is_empty());
}

#[test]
fn a_refusal_of_the_api_has_a_code() {
    let server = Davkeep::start(&[]);
    for (method, path, body, code) in [
        (
            "POST",
            "identities",
            r#"{"name": "h1"}"#,
            "no_boot_listener",
        ),
        ("POST", "identities", "{", "invalid"),
        ("GET", "identities/00", "", "not_found"),
    ] {
        let reply = server
            .admin()
            .send(method, &format!("/.davkeep/{path}"), &[], body);
        assert_eq!(reply.header("davkeep-error"), code);
    }
}

#[test]
fn only_its_own_call_gives_a_host_a_key_for_sealed_files() {
    let server = Davkeep::for_hosts("");
    let host = Credential::enroll(&server, &invite(&server, "h1", &[]));
    let stored = || server.admin().get("/.davkeep/identities").json()[0]["recipient"].clone();
    let key = davkeep_seal::HostKey::generate().recipient();

    let header = [("davkeep-recipient", key.as_str())];
    assert_eq!(
        host.client.status("GET", davkeep_tests::CACERTS, &header),
        200
    );
    assert!(stored().is_null());

    let body = serde_json::json!({ "recipient": key }).to_string();
    host.client
        .send("PUT", "/.davkeep/host/recipient", &[], body)
        .is(204);
    assert_eq!(stored(), key);
}

#[test]
fn a_hosts_key_for_sealed_files_must_be_x25519() {
    let server = Davkeep::for_hosts("");
    let host = Credential::invited(&server, "h1", &[]);
    let key = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIHsKLqeplhpW+uObz5dvMgjz1OxfM/XXUB+VHtZ6isGN";
    let body = serde_json::json!({ "recipient": key }).to_string();
    let reply = host
        .client
        .send("PUT", "/.davkeep/host/recipient", &[], body);
    assert_contains(reply.is(400).body, "X25519");
}
