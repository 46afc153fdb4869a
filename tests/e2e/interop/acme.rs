//! ACME, against Pebble.

use std::io::{Read, Write};
use std::time::SystemTime;

use davkeep_tests::{Client, Davkeep, assert_contains, eventually};
use rustix::process::Signal;
use serde_json::json;

use super::machine::Machine;
use super::pebble::{NAME, Pebble};

#[test]
#[ignore = "run by make interop"]
fn tls_alpn_works_on_the_mtls_listener_and_a_restart_orders_nothing() {
    let mut pebble = Pebble::new(&json!({ "certificateValidityPeriod": 30 })).start();
    let flags = [
        "--config",
        "davkeep.toml",
        "--listen",
        &format!("127.0.0.1:{}", pebble.tls_port),
    ];
    let server = Davkeep::configured(&pebble.section(""), &flags[2..]);
    let serial = pebble.wait_for_certificate(&server, NAME);
    let anonymous = Client::new(&server.connection.url, &server.connection.ca, None);
    assert!(
        !anonymous.is_admitted()
            && anonymous
                .offering("acme-tls/1")
                .raw("GET / HTTP/1.1\r\n\r\n")
                .is_empty()
    );
    assert!(
        server
            .admin()
            .at(&server.connection.url.replace("127.0.0.1", "localhost"))
            .is_admitted()
    );

    let orders = pebble.orders();
    let server = server.restart(Signal::TERM, &flags);
    let stored = pebble.certificate(&server, NAME).unwrap();
    assert_eq!(stored.serial, serial);
    assert_eq!(pebble.orders(), orders);

    // The restart has ordered nothing if the next order is the renewal.
    eventually("there is another order", || pebble.orders() > orders);
    assert!(SystemTime::now() >= stored.renew_at());
    eventually("the certificate is renewed", || {
        pebble
            .serial(&server, NAME)
            .is_some_and(|new| new != serial)
    });
    let serial = pebble.wait_for_certificate(&server, NAME);

    pebble.stop();
    let server = server.restart(Signal::TERM, &flags);
    eventually("health says that the CA is down", || {
        server.health().contains("degraded")
    });
    assert_eq!(pebble.serial(&server, NAME), Some(serial));
}

#[test]
#[ignore = "run by make interop"]
fn a_short_lived_certificate_is_renewed_without_dropping_a_connection() {
    let pebble = Pebble::new(&json!({ "certificateValidityPeriod": 12 })).start();
    let server = Davkeep::configured(
        &pebble.section(""),
        &["--boot-listen", &format!("127.0.0.1:{}", pebble.tls_port)],
    );
    let first = pebble.wait_for_certificate(&server, NAME);
    let mut open_connection = server.admin().connect().unwrap();

    eventually("it is renewed", || {
        pebble
            .serial(&server, NAME)
            .is_some_and(|serial| serial != first)
    });
    open_connection
        .write_all(b"GET /.davkeep/metrics HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n")
        .unwrap();
    let mut metrics = String::new();
    open_connection.read_to_string(&mut metrics).unwrap();
    assert_contains(metrics, "certificate=\"acme\"");
}

#[test]
#[ignore = "run by make interop"]
fn the_server_starts_while_the_ca_is_down_and_then_passes_http_01() {
    let pebble = Pebble::new(&json!({}));
    let server = Davkeep::configured(
        &pebble.section(&format!(
            "challenge = \"http-01\"\nhttp_listen = \"127.0.0.1:{}\"",
            pebble.http_port
        )),
        &[],
    );
    server.admin().put("/file", "x").is(201);
    server.assert_logs("acme: cannot get a certificate");
    assert_contains(server.health(), "Connection refused");

    let pebble = pebble.start();
    pebble.wait_for_certificate(&server, NAME);
    eventually("health is good again", || {
        server.health().contains("\"ok\"")
    });
    server
        .admin()
        .at(&format!("http://127.0.0.1:{}", pebble.http_port))
        .get("/file")
        .is(404);
}

#[test]
#[ignore = "run by make interop"]
fn dns_01_gets_a_wildcard_with_an_external_account() {
    let key = "bm90IGEgcmVhbCBrZXksIGJ1dCBsb25nIGVub3VnaCBmb3IgSFMyNTY";
    let pebble = Pebble::new(&json!({
        "externalAccountBindingRequired": true,
        "externalAccountMACKeys": { "customer": key },
    }))
    .start();
    let section = pebble.section(&format!(
        "names = [\"*.example.test\", \"Example.test\"]\nchallenge = \"dns-01\"\ndns_hook = {:?}",
        pebble.path("hook")
    ));
    Davkeep::configured(&section, &[]).assert_logs("externalAccountRequired");

    std::fs::write(pebble.path("mac"), format!("{key}\r\n")).unwrap();
    let server = Davkeep::configured(
        &format!(
            "{section}external_account = {{ key_id = \"customer\", key_file = {:?} }}",
            pebble.path("mac")
        ),
        &[],
    );
    assert_eq!(
        pebble.wait_for_certificate(&server, NAME),
        pebble.wait_for_certificate(&server, "example.test")
    );
    let calls = std::fs::read_to_string(pebble.path("hook.log")).unwrap();
    assert!(
        calls.ends_with(
            &["add", "add", "remove", "remove"]
                .map(|action| format!("{action} _acme-challenge.example.test\n"))
                .concat()
        ),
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
    assert_contains(server.health(), &pebble.tls_port.to_string());
    assert_eq!(pebble.serial(&server, NAME), None);
}

#[test]
#[ignore = "run by make interop"]
fn on_a_full_disk_one_certificate_is_ordered_and_saved_later() {
    let pebble = Pebble::new(&json!({})).start();
    let machine = Machine::with_small_disk("state");
    drop(machine.serve(&[]));
    machine.fill("state", 0);
    std::fs::write(machine.path("davkeep.toml"), pebble.section("")).unwrap();
    let server = machine.serve(&[
        "--config",
        "davkeep.toml",
        "--listen",
        &format!("127.0.0.1:{}", pebble.tls_port),
    ]);
    let serial = pebble.wait_for_certificate(&server, NAME);
    eventually("health says so", || {
        server.health().contains("kept in memory")
    });

    machine.run("rm state/filler");
    eventually("it is saved", || server.health().contains("\"ok\""));
    assert_eq!(
        machine.run("ls state/acme/*"),
        "account.json\ncertificate.pem\n"
    );
    assert_eq!(
        (pebble.orders(), pebble.serial(&server, NAME)),
        (1, Some(serial))
    );
}

#[test]
#[ignore = "run by make interop"]
fn a_hook_that_is_killed_is_reported_with_the_likely_cause() {
    let pebble = Pebble::new(&json!({})).start();
    std::fs::write(pebble.path("hook"), "#!/bin/sh\nkill -TRAP $$\n").unwrap();
    let server = Davkeep::configured(
        &pebble.section(&format!(
            "challenge = \"dns-01\"\ndns_hook = {:?}",
            pebble.path("hook")
        )),
        &[],
    );
    server.assert_logs("MemoryDenyWriteExecute=no");
}

#[test]
#[ignore = "run by make interop"]
fn with_boot_only_the_mtls_listener_keeps_our_own_certificate() {
    let pebble = Pebble::new(&json!({})).start();
    let flags = [
        "--url",
        "https://files.example.test",
        "--boot-listen",
        &format!("127.0.0.1:{}", pebble.tls_port),
    ];
    Davkeep::configured(&pebble.section(""), &flags).assert_logs("set boot_only = true in [acme]");

    let mut server = Davkeep::configured(&pebble.section("boot_only = true"), &flags);
    server.assert_logs("got a certificate");
    server.connection.url = davkeep::Connection::to_running(&server.path("state"))
        .unwrap()
        .url;
    eventually("it is in use", || {
        server
            .admin()
            .get("/.davkeep/metrics")
            .text()
            .contains("certificate=\"acme\"")
    });
    assert_eq!(pebble.serial(&server, NAME), None);
    server.connection.url = format!("https://127.0.0.1:{}", pebble.tls_port);
    let shown = davkeep_tests::run(
        std::process::Command::new("curl")
            .args([
                "-s",
                "--noproxy",
                "*",
                "--connect-to",
                &server.connection.url.replace("https://", "::"),
                "--cacert",
            ])
            .arg(pebble.root())
            .arg(format!("https://{NAME}/")),
    );
    assert_eq!(shown, "not found\n");
}

/// Pebble never asks for a pause, so this CA is a listener that answers everything with 503.
#[test]
#[ignore = "run by make interop"]
fn a_ca_that_asks_for_a_pause_gets_it() {
    let keys = davkeep::Server::builder().start().unwrap();
    let pair = davkeep_certs::pem::read_certified_key(
        &keys.state().join("server.crt"),
        &keys.state().join("server.key"),
    );
    let resolver = std::sync::Arc::new(rustls::sign::SingleCertAndKey::from(pair.unwrap()));
    let tls = std::sync::Arc::new(
        davkeep_certs::tls::server()
            .with_no_client_auth()
            .with_cert_resolver(resolver),
    );
    let ca = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let config = format!(
        "[acme]\ndirectory = \"https://{}/dir\"\ndirectory_ca = {:?}\nagree_to_terms = true\n\
         names = [\"{NAME}\"]",
        ca.local_addr().unwrap(),
        keys.connection().ca
    );
    let _server = Davkeep::configured(&config, &[]);
    let [first, second] = [(); 2].map(|()| {
        let mut stream = rustls::StreamOwned::new(
            rustls::ServerConnection::new(tls.clone()).unwrap(),
            ca.accept().unwrap().0,
        );
        assert!(stream.read(&mut [0; 4096]).unwrap() > 0);
        let asked = std::time::Instant::now();
        stream
            .write_all(
                b"HTTP/1.1 503 Busy\r\nRetry-After: 3\r\nConnection: close\r\n\
                 Content-Length: 0\r\n\r\n",
            )
            .unwrap();
        asked
    });
    assert!((second - first).as_secs() >= 3);
}
