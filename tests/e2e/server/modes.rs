//! The `Davkeep-Mode` header.

use std::fs;

use davkeep_tests::{Client, Davkeep, assert_contains, eventually, mode, names};

use super::allow;
use super::locks::lock;

const MODE: &str = "davkeep-mode";

/// A server with history, in a root that the user made, under the usual umask.
fn start() -> (Davkeep, Client) {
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
    let (server, admin) = start();
    for (wanted, expected) in [("0640", "0640"), ("777", "0777"), ("private", "0600")] {
        admin.send("PUT", "/file", &[(MODE, wanted)], "x");
        assert_eq!(mode(server.path("files/file")), expected);
        let listed = admin.send("PROPFIND", "/file", &[("depth", "0")], "");
        assert_eq!(listed.header(MODE), expected);
    }
}

#[test]
fn a_private_upload_is_private_while_it_arrives() {
    let (server, admin) = start();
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
    let (server, admin) = start();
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
    let (server, admin) = start();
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
    let (server, admin) = start();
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
    let (server, admin) = start();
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
