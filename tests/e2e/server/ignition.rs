//! The check of uploaded Ignition configs.

use davkeep_tests::{Davkeep, assert_contains};

use super::boot::{BOOT, CONFIG};

fn with_files(files: &str) -> String {
    format!(r#"{{"ignition": {{"version": "3.3.0"}}, "storage": {{"files": [{files}]}}}}"#)
}

#[test]
fn what_ignition_only_warns_of_is_accepted_and_passed_on() {
    let server = Davkeep::start(&BOOT);
    let config = with_files(r#"{"path": "/a", "_comment": "hunter2", "hunter2": 1, "mode": 644}"#);
    let reply = server.admin().put("/a.ign", config).is(201);
    let warnings = format!(
        "{:?}",
        reply
            .headers
            .get_all("davkeep-warning")
            .iter()
            .collect::<Vec<_>>()
    );
    for part in [
        "$.storage.files.0._comment is an unused key",
        "0 has an unused key",
        "0644 is 420",
    ] {
        assert_contains(&warnings, part);
        server.assert_logs(part);
    }
    assert!(!(warnings + &server.daemon.log()).contains("hunter2"));
}

#[test]
fn rules_of_the_newer_specs_apply_from_their_version_on() {
    let luks = |rest: &str| format!(r#""luks": [{{"name": "a", "device": "/a", {rest}}}]"#);
    let source =
        |url: &str| format!(r#""files": [{{"path": "/a", "contents": {{"source": "{url}"}}}}]"#);
    let tang =
        r#""clevis": {"tang": [{"url": "http://a", "thumbprint": "a", "advertisement": "{"}]}"#;
    for (storage, accepted_by) in [
        (source("arn:aws:s3:::bucket/key"), &[4, 5, 6][..]),
        (source("arn:aws:s3:::bucket"), &[]),
        (luks(tang), &[3]),
        (luks(r#""discard": "yes""#), &[3]),
        (
            luks(r#""cex": {"enabled": true}, "clevis": {"tpm2": true}"#),
            &[3, 4],
        ),
        (
            luks(r#""clevis": {"custom": {"pin": "new", "config": "{}"}}"#),
            &[6],
        ),
    ] {
        for minor in 3..=6 {
            let config = format!(
                r#"{{"ignition": {{"version": "3.{minor}.0"}}, "storage": {{{storage}}}}}"#
            );
            let verdict = davkeep_ignition::check(config.as_bytes());
            assert_eq!(verdict.is_ok(), accepted_by.contains(&minor), "{config}");
        }
    }
}

#[test]
fn what_some_release_of_ignition_refuses_is_refused_in_every_spec() {
    let server = Davkeep::start(&BOOT);
    let unit = r#""storage": {"files": [{"path": "/etc/systemd/system/a.service"}]},
        "systemd": {"units": [{"name": "a.service", "contents": "[Unit]"}]}"#;
    let partitions = r#""storage": {"disks": [{"device": "/dev/a",
        "partitions": [{"number": 1, "shouldExist": false}, {"label": "a"}]}]}"#;
    for (rest, reason) in [
        (unit, "the files of $.systemd.units"),
        (partitions, "all have a number"),
    ] {
        for minor in 0..=6 {
            let config = format!(r#"{{"ignition": {{"version": "3.{minor}.0"}}, {rest}}}"#);
            assert_contains(server.admin().put("/a.ign", config).is(422).body, reason);
        }
    }
}

#[test]
fn a_file_that_would_break_a_boot_is_refused_with_the_reason() {
    let server = Davkeep::configured("[boot]\npublic = [\"/\"]", &BOOT);
    let client = server.admin();
    client.put("/a.ign", CONFIG).is(201);
    for (content, reason) in [
        (" \n", "it is empty"),
        (
            "# hunter2\r\nvariant: fcos\r\nversion: 1.5.0\r\n",
            "Butane YAML",
        ),
        (r#"{"variant": "fcos", "version": "1.5.0"}"#, "Butane"),
        ("#cloud-config\n", "cloud-config"),
        (&format!("\u{feff}{CONFIG}"), "byte-order mark"),
        (&CONFIG[..20], "cut short"),
        (&format!("{CONFIG} hunter2"), "not valid JSON (line 1"),
        (r#"{"hunter2": 1}"#, "no ignition.version"),
        (r#"{"ignition": "hunter2"}"#, "$.ignition must be an object"),
        (
            r#"{"ignition": {"version": "hunter2"}}"#,
            "not the version of a spec",
        ),
        (
            r#"{"ignition": {"version": "3.4.1"}}"#,
            "not the version of a spec",
        ),
        (
            r#"{"ignition": {"version": "3.3.0-hunter2"}}"#,
            "not the version of a spec",
        ),
        (
            r#"{"ignition": {"version": "2.9.0"}}"#,
            "not the version of a spec",
        ),
        (
            r#"{"ignition": {"version": "3.3.0"}, "storage": "hunter2"}"#,
            "$.storage must be an object",
        ),
        (r#"{"ignition": ["3.3.0"]}"#, "$.ignition must be an object"),
        (
            r#"{"ignition": {"version": "3.3.0-experimental"}}"#,
            "not the version",
        ),
        (r#"{"ignition": {"version": "33.0.0"}}"#, "not the version"),
        (
            r#"{"ignition": {"version": "3.7.0"}, "storage": {"files": 1}}"#,
            "must be a list",
        ),
        (
            &with_files(r#"{"path": "/a", "user": "hunter2"}"#),
            "$.storage.files.0.user must be an object",
        ),
        (
            &with_files(r#"{"path": "/a", "mode": "0644"}"#),
            "$.storage.files.0.mode must be a whole",
        ),
        (
            &with_files(r#"{"path": "hunter2"}"#),
            "$.storage.files.0.path must be an absolute",
        ),
        (
            &with_files(r#"{"path": "/hunter2"}, {"path": "/hunter2"}"#),
            "$.storage.files.1.path is a duplicate",
        ),
        (
            &with_files(r#"{"path": "/a", "contents": {"source": "hunter2"}}"#),
            "files.0.contents.source must be a URL",
        ),
        (
            &with_files(&"{},".repeat(500_000)).replace(",]", ",{}]"),
            "more than 500,000",
        ),
        (r#"[{"version": "3.3.0"}]"#, "not a JSON object"),
    ] {
        let refusal = client.put("/a.ign", content.to_owned()).is(422).text();
        assert!(
            refusal.contains(reason) && !refusal.contains("hunter2"),
            "{refusal}"
        );
    }
    client
        .put("/._a.ign", "what macOS keeps beside a file")
        .is(201);
    client.put("/text", "hello").is(201);
    assert_eq!(
        ["COPY", "MOVE"].map(|method| client.status(method, "/text", &[("destination", "/A.IGN")])),
        [422; 2]
    );
    assert_eq!(server.stranger().get("/a.ign").text(), CONFIG);

    for newer in [
        r#"{"ignition": {"version": "3.9.0-experimental"}}"#,
        r#"{"ignition": {"version": "2.2.0"}, "storage": {"files": [{"path": 1}]}}"#,
        r#"{"Ignition": {"Version": "3.3.0"}, "variant": "fcos"}"#,
        r#"{"ignition": {"version": "x", "version": "3.6.0"}}"#,
        "\r\n{\"ignition\": {\"version\": \"3.7.0\"}, \"storage\": {\"new\": 1}}\r\n",
    ] {
        client.put("/a.ign", newer).is(204);
    }
    server.write("files/a.ign", "");
    server.stranger().get("/a.ign").is(503);
    Davkeep::start(&[])
        .admin()
        .put("/a.ign", "without a boot listener")
        .is(201);
}

#[test]
fn a_config_that_declares_too_much_is_refused_before_its_body() {
    let head = "PUT /a.ign HTTP/1.1\r\nHost: a\r\nContent-Length: 1073741824\r\n\
         Expect: 100-continue\r\n\r\n";
    let server = Davkeep::start(&BOOT);
    let answer = server.admin().raw(head);
    assert!(
        answer.starts_with("HTTP/1.1 422") && answer.contains("64 MiB"),
        "{answer}"
    );
}
