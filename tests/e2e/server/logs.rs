//! What the log and the metrics tell the operator.

use std::io::Read;

use davkeep_certs::{Summary, pem};
use davkeep_tests::{Davkeep, assert_contains, eventually};
use serde_json::Value;

/// Waits for the JSON line that has `text`.
#[track_caller]
fn wait_for_log_line(server: &Davkeep, text: &str) -> Value {
    server.assert_logs(text);
    serde_json::from_str(
        server
            .daemon
            .log()
            .lines()
            .find(|line| line.contains(text))
            .unwrap(),
    )
    .unwrap()
}

#[test]
fn a_response_is_logged_at_its_end_with_what_was_sent() {
    let server = Davkeep::start(&["--log-format", "json"]);
    std::fs::File::create(server.path("files/large"))
        .unwrap()
        .set_len(500 << 20)
        .unwrap();
    server.write("files/medium", vec![0; 1_000_000]);
    let client = server.admin();
    client
        .begin("GET /large HTTP/1.1\r\nHost: a\r\n\r\n")
        .read_exact(&mut [0; 1000])
        .unwrap();
    let cut = wait_for_log_line(&server, "/large");
    assert!(
        (1000..50 << 20).contains(&cut["bytes"].as_u64().unwrap()) && cut["cut_off"] == true,
        "{cut}"
    );

    for (method, bytes) in [("HEAD", 0), ("GET", 1_000_000)] {
        client.send(method, "/medium", &[], "").is(200);
        let whole = wait_for_log_line(&server, &format!(r#""{method}","path":"/medium""#));
        assert!(
            whole["bytes"] == bytes && whole["cut_off"].is_null(),
            "{whole}"
        );
    }
}

#[test]
fn the_log_has_the_decoded_paths_and_names_the_certificate() {
    let server = Davkeep::start(&["--log-format", "json"]);
    server.write("files/hosts/h1/db-pw", "x");
    let serial = |file: &str| {
        Summary::of(&pem::read_certificates(&server.path(file)).unwrap()[0])
            .unwrap()
            .serial
    };
    let destination = [("destination", "/hosts/./caf%C3%A9?token=hunter2")];
    assert_eq!(
        server
            .admin()
            .status("COPY", "/hosts//h1/db%2Dpw", &destination),
        201
    );
    let copy = wait_for_log_line(&server, "COPY");
    assert_eq!(
        [&copy["path"], &copy["destination"], &copy["serial"]],
        ["/hosts/h1/db-pw", "/hosts/café", &serial("state/admin.crt")]
    );

    let brief = server.issue("brief", &["--ttl", "1s"]);
    eventually("it has expired", || !brief.at(&brief.url).is_admitted());
    eventually("a full handshake is refused", || {
        let certificate = server.path("certs/brief.crt");
        let key = server.path("certs/brief.key");
        !davkeep_tests::Client::new(
            &brief.url,
            &server.connection.ca,
            Some((&certificate, &key)),
        )
        .is_admitted()
    });
    let refused = wait_for_log_line(&server, "handshake refused");
    assert_eq!(
        [&refused["name"], &refused["serial"]],
        ["brief", &serial("certs/brief.crt")]
    );
    assert_contains(refused["reason"].as_str().unwrap(), "expired");
}

#[cfg(target_os = "linux")]
#[test]
fn the_journal_gets_priorities_and_no_second_timestamp() {
    let server = Davkeep::start_by_shell(
        &[],
        r#"export JOURNAL_STREAM=$(stat -Lc %d:%i /proc/$$/fd/2); exec "$@""#,
    );
    server.admin().get("/").is(200);
    server.assert_logs("<4>made a new CA");
    server.assert_logs("\n<6>request client=");

    let elsewhere = Davkeep::start_by_shell(&[], r#"export JOURNAL_STREAM=1:1; exec "$@""#);
    elsewhere.assert_logs("Z  WARN made a new CA");
}

#[test]
fn the_access_log_names_the_caller_and_no_token() {
    for (format, line) in [
        (
            "text",
            "caller=cert:admin method=PUT path=\"/a%0Ab\" status=201",
        ),
        (
            "json",
            r#""caller":"cert:admin","method":"PUT","path":"/a%0Ab","status":201"#,
        ),
    ] {
        let server = Davkeep::start(&["--log-format", format]);
        server
            .admin()
            .send(
                "PUT",
                "/a%0Ab?token=hunter2",
                &[("authorization", "Bearer hunter2")],
                "hunter2",
            )
            .is(201);
        server.assert_logs(line);
        assert!(!server.daemon.log().contains("hunter2"));
    }
}

#[test]
fn metrics_count_responses_and_show_expiry() {
    let (server, client) = super::start();
    client.get("/absent").is(404);
    let metrics = client.get("/.davkeep/metrics").is(200).text();
    assert_contains(&metrics, "davkeep_responses_total{class=\"4xx\"} 1\n");
    let certificate =
        &davkeep_certs::pem::read_certificates(&server.state().join("server.crt")).unwrap()[0];
    let expiry = davkeep::Summary::of(certificate)
        .unwrap()
        .not_after
        .duration_since(std::time::UNIX_EPOCH)
        .unwrap()
        .as_secs();
    assert_contains(
        &metrics,
        &format!(
            "davkeep_certificate_expiry_timestamp_seconds{{certificate=\"server\"}} {expiry}\n"
        ),
    );
}
