//! The boot listener and its links.

use std::sync::Barrier;
use std::thread;

use davkeep_testkit::Secret;
use davkeep_tests::{Client, Davkeep, Reply, assert_contains, eventually, free_port};
use rustix::process::Signal;
use serde_json::{Value, json};

use super::allow;

pub(super) const BOOT: [&str; 2] = ["--boot-listen", "127.0.0.1:0"];
pub(super) const CONFIG: &str = r#"{"ignition": {"version": "3.3.0"}}"#;

pub(super) fn link(server: &Davkeep, arguments: &[&str]) -> Value {
    serde_json::from_str(&server.run(&[&["link"], arguments].concat())).unwrap()
}

pub(super) fn post(client: &Client, request: &Value) -> Reply {
    client.send("POST", "/.davkeep/links", &[], request.to_string())
}

fn path_of(link: &Value) -> &str {
    let url = link["url"].as_str().unwrap();
    &url[url.find("/.davkeep").unwrap()..]
}

pub(super) fn fetch(machine: &Client, method: &str, link: &Value) -> Reply {
    let bearer = format!("Bearer {}", link["token"].as_str().unwrap());
    machine.send(
        method,
        path_of(link),
        &[
            ("authorization", &bearer),
            ("range", "bytes=0-0"),
            ("if-none-match", "*"),
        ],
        "",
    )
}

#[test]
fn only_public_files_are_served_and_all_else_is_the_same_404() {
    let port = free_port();
    let server = Davkeep::configured(
        &format!("[boot]\npublic = [\"/pub\"]\nhttp_listen = \"127.0.0.1:{port}\""),
        &BOOT,
    );
    for path in ["pub/images/kernel", "public", "secret"] {
        server.write(&format!("files/{path}"), "0123456789");
    }
    let secure = server.stranger();
    let link = link(&server, &["/secret", "--in-url"]);
    let plain = secure.at(&format!("http://127.0.0.1:{port}"));
    for client in [&secure, &plain] {
        assert_eq!(
            client
                .send("GET", "/pub/images/kernel", &[("range", "bytes=2-3")], "")
                .is(206)
                .text(),
            "23"
        );
        for (method, path) in [
            ("GET", "/secret"),
            ("GET", "/public"),
            ("GET", "/pub/absent"),
            ("GET", "/pub/images"),
            ("GET", "/pub/"),
            ("GET", "/pub/..%2fsecret"),
            ("GET", "/pub/.davkeep-props"),
            ("GET", "/.davkeep/health"),
            ("GET", "/.davkeep/links"),
            ("GET", &path_of(&link).replace("token=", "token=0")),
            ("POST", path_of(&link)),
            ("PUT", "/pub/images/kernel"),
            ("PROPFIND", "/pub"),
        ] {
            assert_eq!(
                client.send(method, path, &[], "").is(404).text(),
                "not found\n",
                "{method} {path}"
            );
        }
    }
    plain.get(path_of(&link)).is(404);
    assert_eq!(secure.get(path_of(&link)).is(200).text(), "0123456789");
    server.assert_logs("link fetched");
    assert!(
        !server
            .daemon
            .log()
            .contains(link["token"].as_str().unwrap())
    );
}

#[test]
fn a_link_waits_for_its_file_survives_a_restart_and_works_once() {
    let server = Davkeep::start(&BOOT);
    let link = link(&server, &["/a b.ign"]);
    assert_eq!(
        link.as_object().unwrap().keys().collect::<Vec<_>>(),
        ["expires", "token", "url"]
    );
    fetch(&server.stranger(), "GET", &link).is(503);
    for broken in ["", "{\"ignition\":"] {
        server.write("files/a b.ign", broken);
        fetch(&server.stranger(), "GET", &link).is(503);
    }
    server.admin().put("/a%20b.ign", CONFIG).is(204);
    fetch(&server.stranger(), "HEAD", &link).is(200);

    let server = server.restart(Signal::KILL, &BOOT);
    let fetched = fetch(&server.stranger(), "GET", &link).is(200);
    assert_eq!(
        (&*fetched.text(), fetched.header("content-type")),
        (CONFIG, "application/vnd.coreos.ignition+json")
    );
    server.assert_logs("link fetched link=");
    server.assert_logs("path=\"/a b.ign\" creator=cert:admin client=127.0.0.1");

    let server = server.restart(Signal::KILL, &BOOT);
    assert_eq!(
        ["GET", "HEAD"].map(|method| fetch(&server.stranger(), method, &link).status),
        [404; 2]
    );
    assert_eq!(
        Secret::from(link["token"].as_str().unwrap())
            .search(server.path("state"))
            .unwrap(),
        []
    );
}

#[test]
fn of_twenty_racing_fetches_as_many_succeed_as_there_are_uses() {
    let server = Davkeep::start(&BOOT);
    server.write("files/secret", "x");
    for uses in [1, 3] {
        let link = link(&server, &["secret", "--uses", &uses.to_string()]);
        let machine = server.stranger();
        let barrier = Barrier::new(20);
        let race = || {
            barrier.wait();
            fetch(&machine, "GET", &link).status
        };
        let mut statuses = thread::scope(|scope| {
            [(); 20]
                .map(|()| scope.spawn(race))
                .map(|racer| racer.join().unwrap())
        });
        statuses.sort_unstable();
        assert_eq!(
            statuses.to_vec(),
            [vec![200; uses], vec![404; 20 - uses]].concat()
        );
    }
}

#[test]
fn a_link_expires_and_the_operator_caps_its_life() {
    let server = Davkeep::configured("[boot]\nmax_link_ttl = \"3s\"", &BOOT);
    server.write("files/secret", "x");
    assert_contains(
        server.error_of(&["link", "/secret", "--ttl", "4s"]),
        "at most 3s",
    );
    assert_contains(
        server.error_of(&["link", "/secret", "--uses", "0"]),
        "1 or more",
    );
    assert_contains(server.error_of(&["link", "/"]), "is a folder");
    let link = link(&server, &["/secret"]);
    eventually("no extension helps any more", || {
        server
            .admin()
            .send("PATCH", path_of(&link), &[], "{}")
            .status
            == 404
    });
    fetch(&server.stranger(), "GET", &link).is(404);
    assert_contains(
        Davkeep::start(&[]).error_of(&["link", "/secret"]),
        "--boot-listen",
    );
}

#[test]
fn a_link_is_its_creators_and_lasts_no_longer_than_their_right() {
    let rules = [
        allow("cert:*", "/{name}", "write"),
        allow("cert:*", "/", "read"),
    ]
    .concat();
    let server = Davkeep::configured(&rules, &BOOT);
    server.write("files/a/secret", "x");
    let a = server.issue("a", &[]);
    let b = server.issue("b", &[]);
    let machine = server.stranger();
    let request = json!({ "path": "/a/secret", "uses": 99 });
    post(&b, &request).is(403);
    a.send(
        "POST",
        "/.davkeep/links",
        &[("origin", "https://elsewhere.example.test")],
        request.to_string(),
    )
    .is(403);
    let [first, second, third] = [(); 3].map(|()| post(&a, &request).is(201).json());

    assert_eq!(
        [&a, &b].map(|client| client
            .get("/.davkeep/links")
            .text()
            .matches("cert:a")
            .count()),
        [3, 0]
    );
    let listed = server.run(&["links", "list"]);
    assert!(listed.contains(first["id"].as_str().unwrap()) && !listed.contains("token"));
    assert_eq!(
        [&b, &a].map(|client| client.status("DELETE", path_of(&first), &[])),
        [404, 204]
    );
    server.run(&["links", "revoke", second["id"].as_str().unwrap()]);
    assert_eq!(
        [&first, &second, &third].map(|link| fetch(&machine, "GET", link).status),
        [404, 404, 200]
    );

    for (config, status) in [("", 404), (&*rules, 200)] {
        server.reload(config);
        eventually("the rules apply", || {
            fetch(&machine, "HEAD", &third).status == status
        });
    }
    let admins = link(&server, &["/a/secret"]);
    server.run(&["cert", "revoke", "a"]);
    eventually("the revocation applies", || {
        fetch(&machine, "HEAD", &third).status == 404
    });

    server.run(&["ca", "rotate"]);
    fetch(&machine, "HEAD", &admins).is(200);
    server.run(&["ca", "retire"]);
    fetch(&server.stranger(), "HEAD", &admins).is(404);
}

#[test]
fn spent_links_do_not_count_and_the_limit_names_its_setting() {
    let server = Davkeep::configured("[limits]\nlinks_per_caller = 1", &BOOT);
    server.write("files/secret", "x");
    for _ in 0..3 {
        let link = link(&server, &["/secret"]);
        assert_contains(server.error_of(&["link", "/secret"]), "links_per_caller");
        fetch(&server.stranger(), "GET", &link).is(200);
    }
}

#[test]
fn a_link_that_opens_nothing_is_listed_as_dead_with_the_reason() {
    let rule = allow("cert:*", "/", "write");
    let server = Davkeep::configured(&rule, &BOOT);
    post(&server.issue("a", &[]), &json!({ "path": "/secret" })).is(201);
    let listed = || {
        let links: Value = serde_json::from_str(&server.run(&["links", "list"])).unwrap();
        format!("{} {}", links[0]["status"], links[0]["reason"])
    };
    assert_eq!(listed(), r#""live" null"#);
    server.reload("");
    assert_eq!(
        listed(),
        r#""dead" "its creator has lost the right to write the file""#
    );
    server.run(&["cert", "revoke", "a"]);
    assert_eq!(
        listed(),
        r#""dead" "the certificate that made it is revoked""#
    );
}
