//! ACME, against Pebble.

use std::io::{Read, Write};

use davkeep_tests::{Client, Davkeep, assert_contains, eventually};
use rustix::process::Signal;
use serde_json::json;

use super::pebble::{NAME, Pebble};

fn health(server: &Davkeep) -> String {
    server.admin().get("/.davkeep/health").text()
}

#[test]
#[ignore = "run by make interop"]
fn tls_alpn_works_on_the_mtls_listener_and_a_restart_orders_nothing() {
    let mut pebble = Pebble::new(&json!({})).start();
    let flags = ["--config", "davkeep.toml", "--listen", &format!("127.0.0.1:{}", pebble.tls_port)];
    let server = Davkeep::configured(&pebble.section(""), &flags[2..]);
    let serial = pebble.wait_for_certificate(&server, NAME);
    let anonymous = Client::new(&server.connection.url, &server.connection.ca, None);
    assert!(!anonymous.is_admitted() && anonymous.offering("acme-tls/1").raw("GET / HTTP/1.1\r\n\r\n").is_empty());
    assert!(server.admin().at(&server.connection.url.replace("127.0.0.1", "localhost")).is_admitted());

    let (orders, server) = (pebble.orders(), server.restart(Signal::TERM, &flags));
    assert_eq!(pebble.serial(&server, NAME), Some(serial.clone()));
    std::thread::sleep(std::time::Duration::from_secs(1));
    assert_eq!(pebble.orders(), orders);

    pebble.stop();
    let server = server.restart(Signal::TERM, &flags);
    eventually("health says that the CA is down", || health(&server).contains("degraded"));
    assert_eq!(pebble.serial(&server, NAME), Some(serial));
}

#[test]
#[ignore = "run by make interop"]
fn a_short_lived_certificate_is_renewed_without_dropping_a_connection() {
    let pebble = Pebble::new(&json!({ "certificateValidityPeriod": 12 })).start();
    let server =
        Davkeep::configured(&pebble.section(""), &["--boot-listen", &format!("127.0.0.1:{}", pebble.tls_port)]);
    let first = pebble.wait_for_certificate(&server, NAME);
    let mut open = server.admin().connect().unwrap();

    eventually("it is renewed", || pebble.serial(&server, NAME).is_some_and(|serial| serial != first));
    open.write_all(b"GET /.davkeep/metrics HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n").unwrap();
    let mut metrics = String::new();
    open.read_to_string(&mut metrics).unwrap();
    assert_contains(metrics, "certificate=\"acme\"");
}

#[test]
#[ignore = "run by make interop"]
fn the_server_starts_while_the_ca_is_down_and_then_passes_http_01() {
    let pebble = Pebble::new(&json!({}));
    let server = Davkeep::configured(
        &pebble.section(&format!("challenge = \"http-01\"\nhttp_listen = \"127.0.0.1:{}\"", pebble.http_port)),
        &[],
    );
    server.admin().put("/file", "x").is(201);
    server.assert_logs("acme: cannot get a certificate");
    assert_contains(health(&server), "Connection refused");

    let pebble = pebble.start();
    pebble.wait_for_certificate(&server, NAME);
    eventually("health is good again", || health(&server).contains("\"ok\""));
    server.admin().at(&format!("http://127.0.0.1:{}", pebble.http_port)).get("/file").is(404);
}

#[test]
#[ignore = "run by make interop"]
fn dns_01_gets_a_wildcard_with_an_external_account() {
    let key = "bm90IGEgcmVhbCBrZXksIGJ1dCBsb25nIGVub3VnaCBmb3IgSFMyNTY";
    let pebble =
        Pebble::new(&json!({ "externalAccountBindingRequired": true, "externalAccountMACKeys": { "customer": key } }))
            .start();
    let section = pebble.section(&format!(
        "names = [\"*.example.test\", \"Example.test\"]\nchallenge = \"dns-01\"\ndns_hook = {:?}",
        pebble.path("hook")
    ));
    Davkeep::configured(&section, &[]).assert_logs("externalAccountRequired");

    std::fs::write(pebble.path("mac"), format!("{key}\r\n")).unwrap();
    let server = Davkeep::configured(
        &format!("{section}external_account = {{ key_id = \"customer\", key_file = {:?} }}", pebble.path("mac")),
        &[],
    );
    assert_eq!(pebble.wait_for_certificate(&server, NAME), pebble.wait_for_certificate(&server, "example.test"));
    let calls = std::fs::read_to_string(pebble.path("hook.log")).unwrap();
    assert!(
        calls.ends_with(&"add _acme-challenge.example.test\nremove _acme-challenge.example.test\n".repeat(2)),
        "{calls}"
    );
    assert!(!server.daemon.log().contains(key));
}

#[test]
#[ignore = "run by make interop"]
fn a_failed_validation_is_reported_with_the_cas_reason() {
    let pebble = Pebble::new(&json!({})).start();
    let server = Davkeep::configured(&pebble.section(""), &[]);
    server.assert_logs("urn:ietf:params:acme:error:");
    assert_contains(health(&server), &pebble.tls_port.to_string());
    assert_eq!(pebble.serial(&server, NAME), None);
}
