//! GET, PUT, COPY, MOVE and DELETE.

use std::collections::HashSet;
use std::io::Write;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::sync::Barrier;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{fs, thread};

use davkeep_tests::{assert_contains, eventually, names};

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
        let etag = (round % 2 == 0).then(|| client.put(&path, "first").header("etag").to_owned());
        let condition = etag
            .as_deref()
            .map_or(("if-none-match", "*"), |etag| ("if-match", etag));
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
fn a_wrong_digest_or_a_dropped_upload_changes_nothing() {
    let (server, client) = start();
    let of_hello = "sha-256=:LPJNul+wow4m6DsqxbninhsWHlwfp0JecwQzYpOLmCQ=:";
    client
        .send("PUT", "/file", &[("content-digest", of_hello)], "hello")
        .is(201);
    for (digest, body) in [
        (of_hello, "hullo".to_owned()),
        (of_hello, "x".repeat(3 << 20)),
        ("sha-256=nonsense", "hello".to_owned()),
    ] {
        assert_contains(
            client
                .send("PUT", "/file", &[("content-digest", digest)], body)
                .is(400)
                .body,
            "Content-Digest",
        );
    }
    client
        .send("PUT", "/file", &[("content-range", "bytes 0-0/5")], "j")
        .is(400);

    let mut stream = client.connect().unwrap();
    stream
        .write_all(
            format!(
                "PUT /file HTTP/1.1\r\nHost: a\r\nContent-Length: 9000000\r\n\r\n{}",
                "x".repeat(2 << 20)
            )
            .as_bytes(),
        )
        .unwrap();
    eventually("the upload has begun", || names(server.root()).len() == 2);
    let temporary = format!("/{}", names(server.root())[0]);
    assert_eq!(
        ["GET", "PUT", "DELETE"].map(|method| client.status(method, &temporary, &[])),
        [403; 3]
    );
    assert!(
        !client
            .send("PROPFIND", "/", &[("depth", "1")], "")
            .text()
            .contains("davkeep")
            && !client.get("/").text().contains("davkeep")
    );
    drop(stream);
    eventually("the upload is cleared away", || {
        names(server.root()) == ["file"]
    });
    assert_eq!(client.get("/file").text(), "hello");
}

#[test]
fn readers_during_writes_see_one_whole_version() {
    let (_server, client) = start();
    let version = |byte: u8| vec![byte; 300_000 + usize::from(byte) * 20_000];
    client.put("/file", version(0));
    let done = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| {
            (1..40).for_each(|byte| drop(client.put("/file", version(byte))));
            done.store(true, Ordering::Relaxed);
        });
        while !done.load(Ordering::Relaxed) {
            let body = client.get("/file").is(200).body;
            assert!(body == version(body[0]));
        }
    });
}

#[test]
fn a_rewrite_keeps_the_files_mode() {
    let (server, client) = start();
    client.put("/file", "old");
    fs::set_permissions(
        server.root().join("file"),
        fs::Permissions::from_mode(0o640),
    )
    .unwrap();
    client.put("/file", "new").is(204);
    assert_eq!(
        fs::metadata(server.root().join("file"))
            .unwrap()
            .permissions()
            .mode()
            & 0o777,
        0o640
    );
}

#[test]
fn a_copy_or_move_never_destroys_its_own_source() {
    let (server, client) = start();
    fs::create_dir_all(server.root().join("d/e")).unwrap();
    client.put("/d/e/f", "kept");
    for method in ["COPY", "MOVE"] {
        for (from, to, status) in [
            ("/d/e/f", "/d", 403),
            ("/d", "/d/e/below", 403),
            ("/d/e/f", "/d/e//f", 403),
            ("/d/e/f", "/absent/f", 409),
            ("/d/e/f", "/../f", 400),
            ("/d/e/f", "/.davkeep-props", 403),
            ("/d/e/f", "https://elsewhere.example.test/f", 502),
        ] {
            assert_eq!(
                client.status(method, from, &[("destination", to)]),
                status,
                "{method} {from} {to}"
            );
        }
    }
    assert_eq!(client.status("DELETE", "/", &[]), 403);
    assert_contains(
        client.raw("DELETE /d/#x HTTP/1.1\r\nHost: a\r\n\r\n"),
        "HTTP/1.1 400",
    );
    assert_eq!(client.status("DELETE", "/d/", &[("depth", "0")]), 409);
    assert_eq!(client.get("/d/e/f").text(), "kept");

    client.put("/file", "replaced");
    assert_eq!(
        client.status(
            "COPY",
            "/d",
            &[("destination", &format!("{}/file", client.url))]
        ),
        204
    );
    assert_eq!(
        client.status("MOVE", "/file/e/f", &[("destination", "/d")]),
        204
    );
    assert_eq!(
        (client.get("/d").text(), names(server.root())),
        ("kept".to_owned(), vec!["d".to_owned(), "file".to_owned()])
    );
}

#[test]
fn nothing_outside_the_root_is_reachable() {
    let (server, client) = start();
    let outside = tempfile::tempdir().unwrap();
    fs::write(outside.path().join("secret"), "outside").unwrap();
    fs::create_dir(server.root().join("d")).unwrap();
    symlink(outside.path(), server.root().join("d/folder")).unwrap();
    symlink(outside.path().join("secret"), server.root().join("d/link")).unwrap();
    davkeep_tests::run(std::process::Command::new("mkfifo").arg(server.root().join("d/pipe")));

    for path in [
        "/../state/admin.key",
        "/%2e%2e/state/admin.key",
        "/..%2fstate%2fadmin.key",
        "/d/%00",
    ] {
        assert_contains(
            client.raw(format!(
                "GET {path} HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n"
            )),
            "HTTP/1.1 400",
        );
    }
    client.put("/file", "x");
    for path in ["/d/folder/secret", "/d/link", "/d/pipe"] {
        assert_eq!(
            ["GET", "PROPFIND", "DELETE", "COPY"].map(|method| client.status(
                method,
                path,
                &[("destination", "/to")]
            )),
            [404; 4]
        );
        assert!(
            client.put(path, "x").status >= 400
                && client.status("COPY", "/file", &[("destination", path)]) >= 400
        );
    }
    assert_eq!(
        client
            .send("PROPFIND", "/d/", &[("depth", "1")], "")
            .text()
            .matches("<D:response>")
            .count(),
        1
    );
    assert_eq!(
        client.status("COPY", "/d", &[("destination", "/copy")]),
        201
    );
    assert!(names(server.root().join("copy")).is_empty());
    assert_eq!(client.status("DELETE", "/d", &[]), 204);
    assert_eq!(
        fs::read_to_string(outside.path().join("secret")).unwrap(),
        "outside"
    );
}

#[test]
fn a_listing_keeps_names_as_text_and_nothing_served_may_run_script() {
    let (server, client) = start();
    fs::create_dir(server.root().join("<i>")).unwrap();
    fs::write(
        server.root().join("<i>/\"><script>.html"),
        "<script></script>",
    )
    .unwrap();
    assert_eq!(
        client.get("/%3Ci%3E").is(301).header("location"),
        "/%3Ci%3E/"
    );
    let page = client.get("/%3Ci%3E/").is(200).text();
    assert_contains(
        &page,
        "<a href=\"/%3Ci%3E/%22%3E%3Cscript%3E.html\">&quot;&gt;&lt;script&gt;.html</a>",
    );
    assert!(!page.contains("<i>") && !page.contains("<script"));

    let file = client.get("/%3Ci%3E/%22%3E%3Cscript%3E.html").is(200);
    assert_eq!(
        (
            file.header("content-security-policy"),
            file.header("x-content-type-options")
        ),
        ("sandbox", "nosniff")
    );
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
fn a_file_allows_put_and_ignores_depth() {
    let (_server, client) = start();
    client.put("/file", "x");
    assert_contains(
        client
            .send("MKCOL", "/file", &[], "")
            .is(405)
            .header("allow"),
        "PUT",
    );
    assert_eq!(client.status("DELETE", "/file", &[("depth", "1")]), 204);
}
