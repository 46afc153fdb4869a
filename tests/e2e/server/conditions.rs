//! Ranges, conditional requests, and the ETags and dates that they rely on.

use std::collections::HashSet;
use std::sync::Barrier;
use std::{fs, thread};

use davkeep_tests::{Davkeep, assert_contains, eventually};

use super::start;

#[test]
fn ranges_are_served() {
    let (_server, client) = start();
    let etag = client
        .put("/file.txt", "0123456789")
        .header("etag")
        .to_owned();
    let get = |range: &str, validator: &str| {
        client.send(
            "GET",
            "/file.txt",
            &[("range", range), ("if-range", validator)],
            "",
        )
    };
    for (range, body, content_range) in [
        ("2-4", "234", "2-4"),
        ("7-", "789", "7-9"),
        ("-2", "89", "8-9"),
        ("8-99", "89", "8-9"),
    ] {
        let reply = get(&format!("bytes={range}"), &etag).is(206);
        assert_eq!(
            (&*reply.text(), reply.header("content-range")),
            (body, &*format!("bytes {content_range}/10"))
        );
    }
    assert_eq!(
        get("bytes=10-", &etag).is(416).header("content-range"),
        "bytes */10"
    );
    assert_contains(
        get("bytes=0-1,8-9", &etag).is(206).body,
        "Content-Range: bytes 8-9/10\r\n\r\n89\r\n--",
    );
    for (range, validator) in [
        ("bytes=2-4", "\"stale\""),
        ("bytes=2-4", client.get("/file.txt").header("last-modified")),
        ("bytes=4-2", &*etag),
        ("lines=1-2", &*etag),
        ("bytes=0-,0-", &*etag),
    ] {
        assert_eq!(get(range, validator).is(200).text(), "0123456789");
    }
}

#[test]
fn conditional_requests_are_obeyed_by_every_method() {
    let (_server, client) = start();
    let etag = client.put("/file", "old").is(201).header("etag").to_owned();
    let weak = format!("W/{etag}");
    let listed = format!("\"other\", {etag}");
    let mut modified = String::new();
    eventually("no other version can get the file's date", || {
        modified = client.get("/file").header("last-modified").to_owned();
        client.status("GET", "/file", &[("if-modified-since", &modified)]) == 304
    });
    let past = "Sat, 01 Jan 2000 00:00:00 GMT";
    for (name, value, status) in [
        ("if-none-match", &*weak, 304),
        ("if-none-match", "\"other\"", 200),
        ("if-match", &*listed, 200),
        ("if-match", &*weak, 412),
        ("if-modified-since", &*modified, 304),
        ("if-modified-since", past, 200),
        ("if-modified-since", "Fri, 01 Jan 2500 00:00:00 GMT", 304),
        ("if-unmodified-since", past, 412),
        ("if", "([\"other\"])", 412),
    ] {
        assert_eq!(
            client.status("GET", "/file", &[(name, value)]),
            status,
            "{name}: {value}"
        );
    }
    for method in ["PUT", "DELETE", "MOVE", "COPY"] {
        for condition in [
            ("if-match", "\"other\""),
            ("if-none-match", "*"),
            ("if-unmodified-since", past),
            ("if", "([\"other\"])"),
        ] {
            assert_eq!(
                client.status(method, "/file", &[condition, ("destination", "/to")]),
                412,
                "{method} {condition:?}"
            );
        }
    }
    assert_eq!(client.status("PUT", "/absent", &[("if-match", "*")]), 412);
    assert_eq!(client.status("GET", "/", &[("if-match", "\"other\"")]), 412);
    assert_eq!(client.get("/file").text(), "old");
    client
        .send("PUT", "/file", &[("if-match", &etag)], "new")
        .is(204);
}

#[test]
fn every_write_has_its_own_etag_even_on_disk_and_with_the_same_content() {
    let (server, client) = start();
    let mut seen = HashSet::new();
    for _ in 0..100 {
        let written = client.put("/file", "same").header("etag").to_owned();
        assert_eq!(client.get("/file").header("etag"), written);
        assert!(written.starts_with('"') && seen.insert(written));
        for _ in 0..2 {
            fs::write(server.root().join("file"), "same").unwrap();
            assert!(seen.insert(client.get("/file").header("etag").to_owned()));
        }
    }
}

#[test]
fn of_racing_conditional_puts_exactly_one_wins() {
    let (_server, client) = start();
    for round in 0..60 {
        let path = format!("/{round}");
        let barrier = Barrier::new(6);
        // Even rounds race to replace a file, and odd rounds race to create one.
        let etag;
        let condition = if round % 2 == 0 {
            etag = client.put(&path, "first").header("etag").to_owned();
            ("if-match", etag.as_str())
        } else {
            ("if-none-match", "*")
        };
        let statuses: Vec<u16> = thread::scope(|scope| {
            let race = |racer: usize| {
                barrier.wait();
                client
                    .send("PUT", &path, &[condition], racer.to_string())
                    .status
            };
            let racers: Vec<_> = (0..6)
                .map(|racer| scope.spawn(move || race(racer)))
                .collect();
            racers
                .into_iter()
                .map(|racer| racer.join().unwrap())
                .collect()
        });
        assert_eq!(
            statuses.iter().filter(|status| **status == 412).count(),
            5,
            "{statuses:?}"
        );
        assert_eq!(
            client.get(&path).text(),
            statuses
                .iter()
                .position(|status| *status != 412)
                .unwrap()
                .to_string()
        );
    }
}

#[test]
fn moving_an_older_file_over_a_newer_one_does_not_turn_the_date_back() {
    let (server, client) = start();
    let day = |number: u64| std::time::UNIX_EPOCH + std::time::Duration::from_secs(number * 86_400);
    for (name, modified) in [("older", day(1)), ("newer", day(2))] {
        fs::File::create(server.root().join(name))
            .unwrap()
            .set_modified(modified)
            .unwrap();
    }
    let seen = client.get("/newer").header("last-modified").to_owned();
    assert_eq!(
        client.status("MOVE", "/older", &[("destination", "/renamed")]),
        201
    );
    assert_eq!(
        client.get("/renamed").header("last-modified"),
        "Fri, 02 Jan 1970 00:00:00 GMT"
    );
    assert_eq!(
        client.status("MOVE", "/renamed", &[("destination", "/newer")]),
        204
    );
    assert_eq!(
        client.status("GET", "/newer", &[("if-modified-since", &seen)]),
        200
    );
}

#[test]
fn an_odd_or_repeated_precondition_still_prevents_a_write() {
    let (_server, client) = start();
    let etag = client.put("/a", "old").header("etag").to_owned();
    let long_ago = ("if-unmodified-since", "Sat, 01 Jan 2000 00:00:00 GMT");
    for headers in [
        vec![long_ago, long_ago],
        vec![("if-none-match", "\"x\", *")],
        vec![("if-none-match", "*"), ("if-none-match", "*")],
        vec![("if-none-match", &format!("\"é\", {etag}"))],
        vec![("if-match", "\"a b\"")],
    ] {
        client.send("PUT", "/a", &headers, "new").is(412);
    }
    assert_eq!(client.get("/a").text(), "old");
}

#[test]
fn a_put_can_give_its_file_a_date() {
    let server = Davkeep::start(&[]);
    let client = server.admin();
    let put = |date| client.send("PUT", "/a", &[("x-oc-mtime", date)], "x");
    let first = put("1577934245").is(201);
    assert_eq!(first.header("x-oc-mtime"), "accepted");
    assert_eq!(
        client.get("/a").header("last-modified"),
        "Thu, 02 Jan 2020 03:04:05 GMT"
    );
    assert_ne!(
        put("1577934245").is(204).header("etag"),
        first.header("etag")
    );
    assert_contains(put("yesterday").is(400).body, "X-OC-Mtime");
}
