//! A request touches only what it names, and a reader never gets stale bytes.

use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::time::{Duration, UNIX_EPOCH};

use davkeep_tests::{Davkeep, assert_contains, eventually, names, read_until_closed};
use rustix::fs::{Mode, OFlags};

use super::locks::lock;
use super::properties::{all_properties, patch};

const DIGEST_OF_HELLO: &str = "sha-256=:LPJNul+wow4m6DsqxbninhsWHlwfp0JecwQzYpOLmCQ=:";

#[test]
fn a_hash_in_the_target_is_refused_however_the_bytes_arrive() {
    let server = Davkeep::start(&[]);
    server.write("files/d/f", "kept");
    let client = server.admin();
    let request = "DELETE /d/#x HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n";
    for cut in 1..=12 {
        // Each write is a TLS record of its own, so the server reads the two parts separately.
        let mut stream = client.begin(&request[..cut]);
        client.get("/d/f").is(200);
        stream.write_all(&request.as_bytes()[cut..]).unwrap();
        assert_contains(read_until_closed(stream), "HTTP/1.1 400");
    }
    assert_contains(
        client.raw("GET /d/f#x HTTP/1.1\r\nHost: a\r\n\r\n"),
        "HTTP/1.1 400",
    );

    let before = format!(
        "PUT /copy HTTP/1.1\r\nHost: a\r\nContent-Length: {}\r\n\r\n{request}",
        request.len()
    );
    let answers = client.raw(before + request);
    assert!(
        answers.starts_with("HTTP/1.1 201") && answers.contains("HTTP/1.1 400"),
        "{answers}"
    );
    assert_eq!(client.get("/copy").text(), request);
    assert_eq!(client.get("/d/f").text(), "kept");
}

#[test]
fn a_final_slash_names_a_folder_for_every_method() {
    let server = Davkeep::start(&[]);
    let client = server.admin();
    client.put("/file", "kept").is(201);
    client.put("/other", "other").is(201);
    for method in ["GET", "DELETE", "MOVE", "COPY", "PROPFIND"] {
        for path in ["/file/", "/file/.", "/file/%2e"] {
            let request = format!(
                "{method} {path} HTTP/1.1\r\nHost: a\r\nDestination: /to\r\n\
                 Connection: close\r\n\r\n"
            );
            assert_contains(client.raw(request), "HTTP/1.1 404");
        }
    }
    client
        .send(
            "PROPPATCH",
            "/file/",
            &[],
            r#"<propertyupdate xmlns="DAV:"/>"#,
        )
        .is(404);
    assert_eq!(
        ["/file/", "/absent/"].map(|path| lock(&client, path, "shared", &[]).status),
        [404, 409]
    );
    for method in ["COPY", "MOVE"] {
        assert_eq!(
            ["/file/", "/absent/"].map(|to| client.status(
                method,
                "/other",
                &[("destination", to)]
            )),
            [409; 2]
        );
    }
    assert_eq!(client.get("/file").text(), "kept");
    assert_eq!(names(server.path("files")), ["file", "other"]);
}

#[test]
fn if_modified_since_never_hides_a_change_in_the_same_second() {
    let server = Davkeep::start(&[]);
    let client = server.admin();
    let changes: [&dyn Fn(); 4] = [
        &|| drop(client.put("/d/file", "new")),
        &|| server.write("files/d/file", "new"),
        &|| {
            drop((
                client.status("DELETE", "/d/file", &[]),
                client.put("/d/file", "new"),
            ))
        },
        &|| _ = client.status("MOVE", "/older", &[("destination", "/d")]),
    ];
    let mut first_date = String::new();
    for (index, change) in changes.iter().enumerate() {
        server.write("files/older/file", "new");
        fs::File::open(server.path("files/older/file"))
            .unwrap()
            .set_modified(UNIX_EPOCH + Duration::from_secs(9))
            .unwrap();
        server.write("files/d/file", "old");
        let date = client.get("/d/file").header("last-modified").to_owned();
        change();
        assert_eq!(
            client
                .send("GET", "/d/file", &[("if-modified-since", &date)], "")
                .text(),
            "new",
            "{index}"
        );
        if index == 0 {
            assert_eq!(
                client.status("MOVE", "/d/file", &[("destination", "/later")]),
                201
            );
            first_date = date;
        }
    }
    // The first date does not hide the change after that second has ended, either.
    eventually("the file's own date is told", || {
        let date = client.get("/later").header("last-modified").to_owned();
        client.status("GET", "/later", &[("if-modified-since", &date)]) == 304
    });
    assert_eq!(
        client.status("GET", "/later", &[("if-modified-since", &first_date)]),
        200
    );
}

#[test]
fn a_digest_is_verified_as_a_trailer_and_on_every_body() {
    let server = Davkeep::start(&[]);
    let client = server.admin();
    let put = |body: &str| {
        let head = "PUT /file HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\
             Transfer-Encoding: chunked\r\n\r\n";
        client.raw(format!(
            "{head}{:x}\r\n{body}\r\n0\r\nContent-Digest: {DIGEST_OF_HELLO}\r\n\r\n",
            body.len()
        ))
    };
    assert_contains(put("hello"), "HTTP/1.1 201");
    assert_contains(put("hullo"), "does not match");
    assert_contains(put(&"x".repeat(3 << 20)), "does not match");
    assert_eq!(client.get("/file").text(), "hello");

    let update =
        r#"<propertyupdate xmlns="DAV:"><set><prop><displayname/></prop></set></propertyupdate>"#;
    client
        .send(
            "PROPPATCH",
            "/file",
            &[("content-digest", DIGEST_OF_HELLO)],
            update,
        )
        .is(400);
}

#[test]
fn a_move_onto_a_hard_link_of_the_file_removes_the_source() {
    let server = Davkeep::start(&[]);
    let client = server.admin();
    client.put("/a", "x").is(201);
    patch(
        &client,
        "/a",
        "<set><prop><x:note>blue</x:note></prop></set>",
    );
    fs::hard_link(server.path("files/a"), server.path("files/b")).unwrap();
    assert_eq!(client.status("MOVE", "/a", &[("destination", "/b")]), 204);
    assert_eq!(names(server.path("files")), [".davkeep-props", "b"]);
    assert_contains(all_properties(&client, "/b"), ">blue<");
}

#[test]
fn no_rewrite_widens_a_files_mode() {
    let server = Davkeep::start(&[]);
    let client = server.admin();
    let set_mode = |mode| {
        fs::set_permissions(server.path("files/secret"), PermissionsExt::from_mode(mode)).unwrap()
    };
    let mode = || {
        server
            .path("files/secret")
            .metadata()
            .unwrap()
            .permissions()
            .mode()
            & 0o777
    };
    server.write("files/open", "x");
    server.write("files/secret", "x");
    set_mode(0o600);
    assert_eq!(
        (
            client.status("COPY", "/open", &[("destination", "/secret")]),
            mode()
        ),
        (204, 0o600)
    );

    set_mode(0o644);
    let half = "x".repeat(2 << 20);
    let mut upload = client.begin(format!(
        "PUT /secret HTTP/1.1\r\nHost: a\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{half}",
        4 << 20
    ));
    eventually("the upload has begun", || {
        names(server.path("files")).len() == 3
    });
    set_mode(0o600);
    upload.write_all(half.as_bytes()).unwrap();
    assert_contains(read_until_closed(upload), "HTTP/1.1 204");
    assert_eq!(mode(), 0o600);
}

#[test]
fn no_change_puts_a_path_past_the_limit() {
    let server = Davkeep::configured("[limits]\npath_length = 20", &[]);
    server.write("files/a/12345/1234567890", "x");
    let client = server.admin();
    for method in ["COPY", "MOVE"] {
        assert_contains(
            client
                .send(method, "/a", &[("destination", "/abc")], "")
                .is(414)
                .body,
            "path_length",
        );
    }
    assert_eq!(client.status("MOVE", "/a", &[("destination", "/ab")]), 201);
    client.get("/ab/12345/1234567890").is(200);
}

#[test]
fn a_deep_tree_is_copied_deleted_and_swept_with_few_descriptors() {
    copy_delete_and_sweep(1100);
}

mod slow {
    #[test]
    #[ignore = "run by make soak"]
    fn a_tree_deeper_than_any_path_is_copied_deleted_and_swept() {
        super::copy_delete_and_sweep(3000);
    }
}

fn copy_delete_and_sweep(depth: usize) {
    let folder = Davkeep::folder();
    fs::create_dir(folder.path().join("files")).unwrap();
    for top in ["a", ".davkeep-tmp-dead-0"] {
        let mut folder =
            rustix::fs::open(folder.path().join("files"), OFlags::RDONLY, Mode::empty()).unwrap();
        for name in [top].into_iter().chain(vec!["d"; depth]) {
            rustix::fs::mkdirat(&folder, name, Mode::RWXU).unwrap();
            folder = rustix::fs::openat(&folder, name, OFlags::RDONLY, Mode::empty()).unwrap();
        }
    }
    let server = Davkeep::start_by_shell_in(folder, &[], "ulimit -n 64; exec \"$@\" --no-fsync");
    let client = server.admin();
    assert_eq!(client.status("COPY", "/a", &[("destination", "/b")]), 201);
    assert_eq!(client.status("MOVE", "/a", &[("destination", "/b")]), 204);
    assert_eq!(client.status("DELETE", "/b", &[]), 204);
    eventually("all is gone", || names(server.path("files")).is_empty());
}
