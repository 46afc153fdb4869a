//! Requests that are held until there is a change.

use std::io::{BufRead, BufReader};

use davkeep_tests::{Client, Davkeep, Stream, assert_contains, eventually, read_until_closed};
use rustix::process::Signal;

use super::*;
use crate::server::allow;

/// Sends a request that may wait for longer than any test, and returns once the server holds it.
fn hold(server: &Davkeep, client: &Client, method: &str, path: &str, etag: &str) -> Stream {
    let held_requests = || -> u32 {
        let metrics = server.admin().get("/.davkeep/metrics").text();
        let mut lines = metrics.lines();
        let count = lines.find_map(|line| line.strip_prefix("davkeep_held_requests "));
        count.unwrap().parse().unwrap()
    };
    eventually("earlier requests have ended", || held_requests() == 0);
    let stream = client.begin(format!(
        "{method} {path} HTTP/1.1\r\nHost: a\r\nConnection: close\r\nDepth: 1\r\n\
         If-None-Match: {etag}\r\nPrefer: wait=300\r\n\r\n"
    ));
    eventually("the request is held", || held_requests() == 1);
    stream
}

fn status_line(stream: Stream) -> String {
    BufReader::new(stream).lines().next().unwrap().unwrap()
}

fn tree_etag(client: &Client, path: &str) -> String {
    let reply = client.send(
        "PROPFIND",
        path,
        &[("depth", "0"), ("prefer", "wait=0")],
        "",
    );
    reply.is(207).header("etag").to_owned()
}

#[test]
fn a_get_is_held_until_its_file_changes_goes_or_comes() {
    let server = Davkeep::start(&[]);
    let client = server.admin();
    client.status("MKCOL", "/folder", &[]);
    let etag = client.put("/folder/a", "one").header("etag").to_owned();

    let held = hold(&server, &client, "GET", "/folder/a", &etag);
    client.put("/folder/b", "a neighbour");
    let etag = client.put("/folder/a", "two").header("etag").to_owned();
    assert!(read_until_closed(held).ends_with("\r\n\r\ntwo"));

    let held = hold(&server, &client, "GET", "/folder/a", &etag);
    client.status("MOVE", "/folder", &[("destination", "/moved")]);
    let reply = read_until_closed(held);
    assert_contains(&reply, "HTTP/1.1 404");
    assert_contains(&reply, "ETag: \"absent\"");

    let held = hold(&server, &client, "GET", "/folder/a", "\"absent\"");
    client.status("COPY", "/moved", &[("destination", "/folder")]);
    assert!(read_until_closed(held).ends_with("\r\n\r\ntwo"));
}

#[test]
fn an_edit_on_disk_ends_the_wait_too() {
    let server = Davkeep::start(&[]);
    let client = server.admin();
    let etag = client.put("/a", "one").header("etag").to_owned();
    let held = hold(&server, &client, "GET", "/a", &etag);
    server.write("edited", "two");
    std::fs::rename(server.path("edited"), server.path("files/a")).unwrap();
    assert!(read_until_closed(held).ends_with("\r\n\r\ntwo"));
}

#[test]
fn when_the_time_is_up_the_answer_is_what_it_would_be_without_waiting() {
    let server = Davkeep::configured("limits.stall_timeout = \"500ms\"", &[]);
    let client = server.admin().http2();
    let etag = client.put("/a", "one").header("etag").to_owned();
    for (method, path, etag, status) in [
        ("GET", "/a", etag.as_str(), 304),
        ("GET", "/a", "\"old\"", 200),
        ("GET", "/b", "\"old\"", 404),
        ("PROPFIND", "/", &tree_etag(&client, "/"), 412),
    ] {
        let prefer = ("prefer", "respond-async, Wait=1");
        let headers = [("if-none-match", etag), ("depth", "0"), prefer];
        let reply = client.send(method, path, &headers, "").is(status);
        assert_eq!(reply.header("preference-applied"), "wait=1");
    }
    let reply = client.send("GET", "/a", &[("prefer", "wait=99999")], "");
    assert_eq!(reply.header("preference-applied"), "wait=300");
}

#[test]
fn a_propfind_is_held_until_anything_below_its_folder_changes() {
    let server = Davkeep::start(&[]);
    let client = server.admin();
    server.write("files/top/deep/a", "one");
    let plain = client.send("PROPFIND", "/top/", &[("depth", "0")], "");
    for is_tree_etag in [false, true] {
        let etag = match is_tree_etag {
            true => tree_etag(&client, "/top/"),
            false => plain.header("etag").to_owned(),
        };
        let held = hold(&server, &client, "PROPFIND", "/top/", &etag);
        client.put("/top/deep/a", "two");
        assert_contains(status_line(held), "207");
    }
}

#[test]
fn a_folders_etag_tells_nothing_of_what_the_caller_may_not_see() {
    let server = Davkeep::for_hosts(RULES);
    server.write("files/hosts/h1/a", "one");
    server.write("files/hosts/h2/a", "one");
    let host = server.issue("h1", &[]);
    let before = tree_etag(&host, "/hosts/");
    server.admin().put("/hosts/h2/a", "two");
    server.admin().put("/hosts/h3", "new");
    assert_eq!(tree_etag(&host, "/hosts/"), before);
    server.admin().put("/hosts/h1/a", "two");
    assert_ne!(tree_etag(&host, "/hosts/"), before);

    let waiting = [
        ("prefer", "wait=300"),
        ("if-none-match", "*"),
        ("depth", "0"),
    ];
    for method in ["GET", "PROPFIND"] {
        for path in ["/hosts/h2/a", "/hosts/h2/missing"] {
            assert_eq!(
                host.send(method, path, &waiting, "").is(403).header("etag"),
                ""
            );
        }
    }
}

#[test]
fn a_caller_that_loses_its_right_while_it_waits_does_not_get_the_new_secret() {
    let server = Davkeep::for_hosts(RULES);
    server.write("files/shared/db/password", "old");
    let path = "/shared/db/password";
    for loss in ["group", "renewal", "revocation", "rule"] {
        let invitation = invite(&server, loss, &["--group", "db"]);
        let host = Credential::enroll(&server, &invitation);
        let etag = host.client.get(path).header("etag").to_owned();
        let held = hold(&server, &host.client, "GET", path, &etag);
        match loss {
            "group" => drop(ask_to_regroup(&server.admin(), &invitation, &[]).is(200)),
            "renewal" => assert_eq!(host.renew(&server).status(), 200),
            "revocation" => drop(server.run(&["cert", "revoke", loss])),
            _ => server.reload(""),
        }
        server.admin().put(path, "the new secret");
        let reply = read_until_closed(held);
        assert!(
            reply.is_empty() || reply.starts_with("HTTP/1.1 403"),
            "{loss}: {reply}"
        );
    }
    assert!(!server.daemon.log().contains("possible theft"));
}

#[test]
fn a_new_group_ends_the_wait_of_a_host_that_now_sees_more() {
    let server = Davkeep::for_hosts(&format!(
        "{RULES}{}",
        allow("cert:*", "/shared/all", "read")
    ));
    server.write("files/shared/db/password", "secret");
    let invitation = invite(&server, "h1", &[]);
    let host = Credential::enroll(&server, &invitation).client;
    let held = hold(
        &server,
        &host,
        "PROPFIND",
        "/shared/",
        &tree_etag(&host, "/shared/"),
    );
    ask_to_regroup(&server.admin(), &invitation, &["db"]).is(200);
    assert_contains(read_until_closed(held), "/shared/db/");
}

#[test]
fn a_server_that_stops_answers_its_held_requests() {
    let mut server = Davkeep::start(&[]);
    let client = server.admin();
    let etag = client.put("/a", "one").header("etag").to_owned();
    let held = hold(&server, &client, "GET", "/a", &etag);
    assert!(server.daemon.stop(Signal::TERM).success());
    assert_contains(status_line(held), "304");
}
