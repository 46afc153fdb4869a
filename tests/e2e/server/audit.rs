//! `[audit]` and `davkeep audit`.

use std::fs;

use davkeep_tests::{Davkeep, assert_contains, eventually, names, read_json};
use serde_json::Value;

use super::allow;
use super::boot::{fetch, link};

fn start(more: &str) -> Davkeep {
    let config =
        allow("cert:h1", "/in/open", "read") + "[audit]\npaths = ['/in/open', '/in/shut']\n" + more;
    let server = Davkeep::for_hosts(&config);
    for name in ["in/open/a", "in/shut/a", "out"] {
        server.write(&format!("files/{name}"), "hunter2");
    }
    server
}

/// Each event as who, action, path and status.
fn events(server: &Davkeep, flags: &[&str]) -> Vec<String> {
    let describe = |line: &str| {
        let event: Value = line.parse().unwrap();
        let words = ["who", "action", "path", "status"].map(|key| event[key].to_string());
        let words = words.join(" ").replace('"', "");
        match words.strip_prefix("local:") {
            Some(rest) => format!("local {}", rest.split_once(' ').unwrap().1),
            None => words,
        }
    };
    server
        .run(&[&["audit", "--json"], flags].concat())
        .lines()
        .map(describe)
        .collect()
}

fn size_of_record(server: &Davkeep) -> u64 {
    let folder = server.path("state/audit");
    let files = names(&folder).into_iter().map(|name| folder.join(name));
    files.map(|file| file.metadata().unwrap().len()).sum()
}

/// A server whose record has outgrown 1 MiB, and has then been given that size.
fn with_lowered_size() -> Davkeep {
    let server = start("");
    let admin = server.admin();
    admin.get("/in/shut/a").is(200);
    let long = "/in/open".to_owned() + &format!("/{}", "x".repeat(240)).repeat(8);
    server.write(&format!("files{long}"), "");
    for _ in 0..520 {
        admin.get(&long).is(200);
    }
    assert!(size_of_record(&server) > 1 << 20);
    server.reload("[audit]\npaths = ['/in/open', '/in/shut']\nsize = '1 MiB'");
    server
}

#[test]
fn reads_changes_and_refusals_are_on_record_and_a_304_is_not() {
    let server = start("");
    let admin = server.admin();
    let host = server.issue("h1", &[]);
    let etag = host.get("/in/open/a").is(200).header("etag").to_owned();
    host.send("GET", "/in/open/a", &[("if-none-match", &etag)], "")
        .is(304);
    host.send("HEAD", "/in/open/a", &[], "").is(200);
    host.get("/in/open/missing").is(404);
    host.send(
        "GET",
        "/in/open/a",
        &[("range", "bytes=0-1"), ("prefer", "wait=0")],
        "",
    )
    .is(206);
    host.get("/in/shut/a").is(403);
    host.put("/in/open/a", "x").is(403);
    admin.get("/out").is(200);
    admin.put("/in/open/new%0A%22line", "hunter2").is(201);
    admin
        .send("COPY", "/in", &[("destination", "/copy")], "")
        .is(201);
    admin
        .send("MOVE", "/out", &[("destination", "/in/shut/a")], "")
        .is(204);
    assert_eq!(
        events(&server, &[]),
        [
            "local cert_issue null 200",
            "cert:h1 read /in/open/a 200",
            "cert:h1 read /in/open/a 206",
            "cert:h1 read /in/shut/a 403",
            "cert:h1 write /in/open/a 403",
            r"cert:admin write /in/open/new%0A\line 201",
            "cert:admin copy /in 201",
            "cert:admin copy /copy 201",
            "cert:admin move /out 204",
            "cert:admin move /in/shut/a 204",
        ]
    );
    let below = events(&server, &["in/shut/"]);
    assert_eq!(
        below,
        [
            "cert:h1 read /in/shut/a 403",
            "cert:admin copy /in 201",
            "cert:admin move /in/shut/a 204"
        ]
    );
    assert_eq!(events(&server, &["--who", "h1", "--since", "1h"]).len(), 4);
    assert!(events(&server, &["--since", "1ms"]).is_empty());
    assert_eq!(server.run(&["audit"]).lines().count(), 10);
    assert_contains(
        server.run(&["audit", "--json", "--who", "cert:h1"]),
        r#""serial":"45"#,
    );
}

#[test]
fn certificates_invitations_links_and_commands_are_on_record_without_their_tokens() {
    let server = start("");
    let host = server.enroll("h1", &[]);
    let made = link(&server, &["/out", "--in-url"]);
    for status in [200, 404] {
        fetch(&server.stranger(), "GET", &made).is(status);
    }
    host.renew(&["--force"]);
    server.run(&["cert", "revoke", "h1"]);
    assert!(!host.client().is_admitted());
    server.run(&["ca", "rotate"]);
    assert_contains(
        server.error_of(&["history", "/out", "--purge"]),
        "no old version",
    );
    let without_who = |event: &String| event.split_once(' ').unwrap().1.to_owned();
    assert_eq!(
        Vec::from_iter(events(&server, &[]).iter().map(without_who)),
        [
            "invite null 201",
            "enroll null 200",
            "link_create /out 201",
            "link_fetch /out 200",
            "link_fetch /out 404",
            "renew null 200",
            "cert_revoke null 200",
            "handshake null 403",
            "ca_rotate null 200",
            "purge /out 200",
        ]
    );
    let record = server.run(&["audit", "--json"]);
    let invitation = read_json(&server.path("h1.json"));
    for secret in [&made["token"], &invitation["token"], &"hunter2".into()] {
        assert!(!record.contains(secret.as_str().unwrap()));
    }

    server.reload("");
    server.issue("later", &[]);
    assert_eq!(server.run(&["audit", "--json"]), record);
}

#[test]
fn a_flood_of_refusals_pushes_out_no_read_and_the_size_holds() {
    let server = start("size = '1 MiB'");
    let host = server.issue("h1", &[]);
    host.get("/in/open/a").is(200);
    let long = format!("/in/shut/{}", "x".repeat(1900));
    for _ in 0..700 {
        host.get(&long).is(403);
    }
    let size = || size_of_record(&server);
    assert!((64 << 10..=130 << 10).contains(&size()), "{}", size());
    assert_eq!(events(&server, &["/in/open"]).len(), 1);
    let admin = server.admin();
    for _ in 0..600 {
        admin.put(&long, "");
    }
    assert!(size() <= 1 << 20);
}

#[test]
fn a_record_that_cannot_be_written_stops_reads_and_changes_and_spends_no_link() {
    let server = start("");
    let admin = server.admin();
    let made = link(&server, &["/out"]);
    server.issue("h3", &[]);
    fs::remove_dir_all(server.path("state/audit")).unwrap();
    eventually("a file is in the folder's place", || {
        let _ = fs::remove_dir_all(server.path("state/audit"));
        fs::write(server.path("state/audit"), "").is_ok()
    });
    assert!(!admin.get("/in/open/a").is(503).text().contains("hunter2"));
    admin.send("DELETE", "/in/open/a", &[], "").is(503);
    fetch(&server.stranger(), "GET", &made).is(503);
    assert_contains(server.health(), "cannot write the record");
    let error = server.error_of(&["cert", "issue", "h2", "--out", "certs"]);
    assert_contains(error, "audit/settings.json: Not a directory");
    server.run(&["cert", "revoke", "h3"]);

    fs::remove_file(server.path("state/audit")).unwrap();
    admin.get("/in/open/a").is(200);
    fetch(&server.stranger(), "GET", &made).is(200);
    assert_eq!(events(&server, &[]).len(), 2);
    assert_contains(server.health(), r#""status":"ok""#);
}

#[test]
fn a_reload_with_a_lower_size_frees_the_oldest_lines() {
    let server = with_lowered_size();
    assert!(size_of_record(&server) <= 1 << 20);
    server.admin().get("/in/open/a").is(200);
    assert!(events(&server, &["/in/open"]).len() > 100);
}

#[test]
fn an_empty_answer_from_a_record_that_has_lost_lines_is_an_error() {
    assert_contains(
        with_lowered_size().error_of(&["audit", "/in/shut"]),
        "the record of reads and changes starts at",
    );
}

#[test]
fn an_empty_answer_about_what_was_not_audited_is_an_error() {
    let server = start("");
    assert_contains(server.error_of(&["audit", "/out"]), "do not cover /out");
    assert_contains(
        server.error_of(&["audit", "/in/open", "--since", "30d"]),
        "when its auditing began",
    );
    assert_eq!(server.run(&["audit", "/in/open"]), "");
}

#[test]
fn an_answer_that_may_be_incomplete_comes_with_a_warning() {
    let server = start("");
    server.admin().get("/in/open/a").is(200);
    let output = server.command(&["audit", "/in"]);
    assert!(output.status.success());
    assert_contains(output.stdout, "/in/open/a");
    assert_contains(output.stderr, "do not cover /in;");
}
