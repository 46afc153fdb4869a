//! GET, PUT, COPY, MOVE and DELETE, and the modes of the files that they write.

use std::io::Write;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::sync::atomic::{AtomicBool, Ordering};
use std::{fs, thread};

use davkeep_client::routes::OPAQUE_ETAG_START;
use davkeep_tests::{Client, Davkeep, assert_contains, eventually, mode, names};

use super::locks::lock;
use super::{allow, start};

#[test]
fn a_wrong_digest_or_a_dropped_upload_changes_nothing() {
    let (server, client) = start();
    let digest_of_hello = "sha-256=:LPJNul+wow4m6DsqxbninhsWHlwfp0JecwQzYpOLmCQ=:";
    client
        .send(
            "PUT",
            "/file",
            &[("content-digest", digest_of_hello)],
            "hello",
        )
        .is(201);
    for (digest, body) in [
        (digest_of_hello, "hullo".to_owned()),
        (digest_of_hello, "x".repeat(3 << 20)),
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
    for listing in [
        client.send("PROPFIND", "/", &[("depth", "1")], ""),
        client.get("/"),
    ] {
        assert!(!listing.text().contains(&temporary[1..]));
        // Apart from the mark in each ETag, nothing of the server's own may show.
        let without_marks = listing.text().replace(OPAQUE_ETAG_START, "");
        assert!(!without_marks.contains("davkeep"));
    }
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
            for byte in 1..40 {
                client.put("/file", version(byte));
            }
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
fn the_folder_that_has_the_roots_name_now_is_served() {
    let server = Davkeep::start(&[]);
    let client = server.admin();
    client.put("/a", "old").is(201);
    server.shell("mv files files.old; cp -a files.old files");
    client.put("/a", "new").is(204);
    assert_eq!(server.shell("cat files/a files.old/a"), "newold");
    server.write("files/a", "edited");
    assert_eq!(client.get("/a").text(), "edited");
}

#[test]
fn a_missing_root_is_a_503_until_it_is_back() {
    let server = Davkeep::start(&[]);
    let client = server.admin();
    client.put("/a", "x").is(201);
    server.shell("mv files away");
    for (method, path) in [
        ("GET", "/a"),
        ("GET", "/b"),
        ("PUT", "/a"),
        ("PROPFIND", "/"),
    ] {
        let reply = client.send(method, path, &[], "").is(503);
        assert_contains(reply.body, "root folder is missing");
    }
    assert_contains(server.health(), "root folder is missing");
    server.shell("mv away files");
    client.get("/a").is(200);
    assert_contains(server.health(), r#""status":"ok""#);
}

#[test]
fn a_destination_may_have_the_host_of_the_public_url() {
    let listen = format!("127.0.0.1:{}", davkeep_tests::free_port());
    let server = Davkeep::start(&["--listen", &listen, "--url", "https://files.example.test"]);
    let client = server.admin().at(&format!("https://{listen}"));
    client.put("/a", "x").is(201);
    let status = |to| client.status("MOVE", "/a", &[("destination", to)]);
    assert_eq!(status("https://other.example.test/b"), 502);
    assert_eq!(status("https://files.example.test/b"), 201);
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

const MODE: &str = "davkeep-mode";

/// A server with history, in a root that the user made, under the usual umask.
fn start_with_umask() -> (Davkeep, Client) {
    let folder = Davkeep::folder();
    let config = allow("cert:reader", "/", "read") + "[history]\npaths = ['/']\n";
    fs::write(folder.path().join("davkeep.toml"), config).unwrap();
    let line = "umask 022; mkdir files; exec \"$@\" --config davkeep.toml";
    let server = Davkeep::start_by_shell_in(folder, &[], line);
    let admin = server.admin();
    (server, admin)
}

fn modes_in(server: &Davkeep, folder: &str) -> Vec<String> {
    let folder = server.path(folder);
    let names = names(&folder).into_iter();
    names.map(|name| mode(folder.join(name))).collect()
}

#[test]
fn a_put_gives_its_file_the_mode_that_it_names() {
    let (server, admin) = start_with_umask();
    for (wanted, expected) in [("0640", "0640"), ("777", "0777"), ("private", "0600")] {
        admin.send("PUT", "/file", &[(MODE, wanted)], "x");
        assert_eq!(mode(server.path("files/file")), expected);
        let listed = admin.send("PROPFIND", "/file", &[("depth", "0")], "");
        assert_eq!(listed.header(MODE), expected);
    }
}

#[test]
fn a_private_upload_is_private_while_it_arrives() {
    let (server, admin) = start_with_umask();
    let _upload = admin.begin(
        "PUT /file HTTP/1.1\r\nHost: a\r\nDavkeep-Mode: private\r\nContent-Length: 9000000\r\n\r\n",
    );
    eventually("the temporary file is there", || {
        !names(server.path("files")).is_empty()
    });
    assert_eq!(modes_in(&server, "files"), ["0600"]);
}

#[test]
fn old_versions_become_private_with_their_file() {
    let (server, admin) = start_with_umask();
    for (path, method, body) in [("/put", "PUT", "x"), ("/patched", "PATCH", "")] {
        admin.put(path, "x");
        admin.put(path, "x");
        admin.send(method, path, &[(MODE, "0600")], body).is(204);
    }
    assert_eq!(modes_in(&server, "state/history/put"), ["0600"; 2]);
    assert_eq!(modes_in(&server, "state/history/patched"), ["0600"]);
}

#[test]
fn a_deleted_file_is_restored_with_its_mode() {
    let (server, admin) = start_with_umask();
    for wanted in ["0600", "0644"] {
        let path = format!("/{wanted}");
        admin.send("PUT", &path, &[(MODE, wanted)], "x").is(201);
        admin.send("DELETE", &path, &[], "").is(204);
        server.run(&["restore", &path, "1"]);
    }
    assert_eq!(modes_in(&server, "files"), ["0600", "0644"]);
}

#[test]
fn a_mode_that_the_server_may_not_give_is_refused() {
    let (server, admin) = start_with_umask();
    admin.put("/file", "old");
    for wanted in ["4755", "0200", "rw", "+644", ""] {
        for method in ["PUT", "PATCH"] {
            let reply = admin.send(method, "/file", &[(MODE, wanted)], "").is(400);
            assert_contains(reply.text(), "from 0400 to 0777");
        }
    }
    assert_eq!(admin.get("/file").text(), "old");
    assert_eq!(modes_in(&server, "files"), ["0644"]);
}

#[test]
fn a_patch_needs_a_file_that_the_caller_may_write() {
    let (server, admin) = start_with_umask();
    let patch = |client: &Client, path| client.status("PATCH", path, &[(MODE, "0600")]);
    admin.put("/file", "x");
    admin.send("MKCOL", "/folder", &[], "").is(201);
    assert_eq!(patch(&server.issue("reader", &[]), "/file"), 403);
    assert_eq!(patch(&admin, "/absent"), 404);
    assert_eq!(patch(&admin, "/folder"), 409);
    lock(&admin, "/file", "exclusive", &[]).is(200);
    assert_eq!(patch(&admin, "/file"), 423);
    assert_eq!(modes_in(&server, "files"), ["0644", "0755"]);
}
