//! The check of uploaded Ignition configs.

use davkeep_tests::Davkeep;

use super::boot::{BOOT, CONFIG, machine};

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
        (
            r#"{"ignition": "hunter2"}"#,
            "is missing, or is not a string",
        ),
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
            "objects of lists",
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
    assert_eq!(machine(&server).get("/a.ign").text(), CONFIG);

    for newer in [
        r#"{"ignition": {"version": "3.9.0-experimental"}}"#,
        "\r\n{\"ignition\": {\"version\": \"4.0.0\"}, \"storage\": 1}\r\n",
    ] {
        client.put("/a.ign", newer).is(204);
    }
    server.write("files/a.ign", "");
    machine(&server).get("/a.ign").is(503);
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
