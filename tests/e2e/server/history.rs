//! `[history]`, `davkeep history` and `davkeep restore`.

use std::fs;
use std::os::unix::fs::MetadataExt;

use davkeep_tests::{Davkeep, assert_contains, eventually, names};
use serde_json::Value;

use super::allow;

fn start(more: &str) -> Davkeep {
    let config = allow("cert:*", "/", "write") + "[history]\npaths = ['/in']\n" + more;
    let server = Davkeep::for_hosts(&config);
    fs::create_dir(server.path("files/in")).unwrap();
    server
}

fn versions(server: &Davkeep, path: &str) -> Vec<Value> {
    serde_json::from_str(&server.run(&["history", path, "--json"])).unwrap()
}

/// The content of each version of a file, oldest first.
pub(super) fn contents(server: &Davkeep, path: &str) -> Vec<Vec<u8>> {
    let folder = server.path(&format!("state/history{path}"));
    let mut files = if folder.exists() {
        names(&folder)
    } else {
        Vec::new()
    };
    files.retain(|name| name.starts_with(".davkeep-v1-"));
    files.sort_by_key(|name| name.split('-').nth(2).unwrap().parse::<u64>().unwrap());
    files
        .iter()
        .map(|name| fs::read(folder.join(name)).unwrap())
        .collect()
}

#[test]
fn a_restore_reaches_a_watching_host_and_can_be_undone() {
    let server = start("keep = 2");
    let deploy = server.issue("deploy", &[]);
    for content in ["one", "two", "three"] {
        deploy.put("/in/a", content);
    }
    let inode = fs::metadata(server.path("files/in/a")).unwrap().ino();
    deploy.put("/in/a", "four");
    let listed = versions(&server, "/in/a");
    assert_eq!(
        (listed.len(), &listed[0]["version"], &listed[0]["size"]),
        (2, &3.into(), &5.into())
    );
    assert_eq!(listed[0]["who"], "cert:deploy");
    let folder = server.path("state/history/in/a");
    assert_eq!(
        fs::metadata(folder.join(&names(&folder)[1])).unwrap().ino(),
        inode
    );

    let host = server.enroll("h1", &[]);
    let _agent = host.watch(&["/in/a", "copy"]);
    for (version, content) in [("2", "two"), ("4", "four")] {
        server.run(&["restore", "/in/a", version]);
        host.wait_for("copy", content);
    }
    assert_contains(
        server.error_of(&["restore", "/in/a", "1"]),
        "has no version 1",
    );
    deploy
        .send(
            "POST",
            "/.davkeep/restore",
            &[],
            r#"{"path": "/in/a", "version": 4}"#,
        )
        .is(403);
    assert_eq!(names(server.path("files/in")), ["a"]);
}

#[test]
fn every_method_keeps_what_it_replaces_or_deletes() {
    let server = start("");
    let admin = server.admin();
    let transfer =
        |method, from, to| assert!(admin.status(method, from, &[("destination", to)]) < 300);
    for name in [
        "in/d/é a",
        "in/copied",
        "in/moved",
        "in/leaving",
        "in/renamed",
        "out",
    ] {
        server.write(&format!("files/{name}"), name);
    }
    transfer("COPY", "/out", "/in/copied");
    transfer("MOVE", "/in/renamed", "/in/moved");
    transfer("MOVE", "/in/leaving", "/out");
    server.write("files/out", "edited in place");
    transfer("COPY", "/out", "/in/d");
    admin.send("DELETE", "/in", &[], "").is(204);
    for (path, expected) in [
        ("/in/d/é a", &["in/d/é a"][..]),
        ("/in/d", &["edited in place"]),
        ("/in/copied", &["in/copied", "out"]),
        ("/in/moved", &["in/moved", "in/renamed"]),
        ("/in/leaving", &["in/leaving"]),
        ("/in/renamed", &[]),
        ("/out", &[]),
    ] {
        assert_eq!(
            contents(&server, path),
            Vec::from_iter(expected.iter().map(|text| text.as_bytes())),
            "{path}"
        );
    }
    assert_contains(server.run(&["history", "/in"]), "  /in/d/é a\n");
    server.run(&["restore", "/in/d/é a", "1"]);
    assert_eq!(admin.get("/in/d/%C3%A9%20a").text(), "in/d/é a");
}

#[test]
fn a_refused_change_keeps_nothing_and_a_version_that_cannot_be_kept_refuses_the_change() {
    let server = start("");
    let admin = server.admin();
    admin.put("/in/a.ign", super::boot::CONFIG).is(201);
    admin.put("/in/a.ign", "no config").is(422);
    admin
        .send("PUT", "/in/a.ign", &[("if-match", "\"other\"")], "")
        .is(412);
    assert!(versions(&server, "/").is_empty());
    server.write("state/history", "in the way");
    assert!(admin.status("DELETE", "/in/a.ign", &[]) >= 500);
    admin.get("/in/a.ign").is(200);
}

#[test]
fn a_purge_and_the_age_limit_leave_nothing() {
    let server = start("");
    for path in ["/in/a", "/in/a", "/in/ab", "/in/ab"] {
        server.admin().put(path, "x");
    }
    assert_contains(server.error_of(&["history", "", "--purge"]), "empty");
    assert_contains(server.run(&["history", "/in/a", "--purge"]), "Removed 1 ");
    assert_eq!(names(server.path("state/history/in")), ["ab"]);
    server.reload("[history]\npaths = ['/in']\nmax_age = '1s'");
    eventually("the version is too old", || {
        names(server.path("state/history")) == [".davkeep-numbers-v1"]
    });
}

#[test]
fn a_reload_with_a_lower_keep_frees_the_oldest_versions() {
    let server = start("");
    for content in ["one", "two", "three", "four"] {
        server.put("/in/a", content);
        server.put("/in/b", content);
    }
    server.reload("[history]\npaths = ['/in']\nkeep = 1");
    for path in ["/in/a", "/in/b"] {
        assert_eq!(contents(&server, path), [b"three"]);
    }
}

#[test]
fn the_number_of_a_purged_version_is_not_used_again() {
    let server = start("");
    for content in ["one", "two", "three"] {
        server.put("/in/a", content);
    }
    server.run(&["history", "/in/a", "--purge"]);
    server.put("/in/a", "four");
    assert_eq!(versions(&server, "/in/a")[0]["version"], 3);
}

#[test]
fn a_path_is_restored_and_purged_as_it_is_listed() {
    let server = start("");
    // The second name is what the first one looks like in a list.
    for url in ["/in/a%0Ab", "/in/a%250Ab", "/in/%FF", "/in/100%25"] {
        server.put(url, url);
        server.put(url, "new");
        let listed = versions(&server, "/in").remove(0);
        let path = listed["path"].as_str().unwrap();
        server.run(&["restore", path, "1"]);
        assert_eq!(server.admin().get(url).text(), url);
        assert_contains(server.run(&["history", path, "--purge"]), "Removed 2 ");
    }
}

#[test]
fn history_and_a_record_of_format_1_open_whole() {
    let server = start("");
    server.write(
        "state/history/in/a/.davkeep-v1-7-1798502400000-cert%3Aa-b",
        "old",
    );
    let listed = versions(&server, "/in/a").remove(0);
    assert_eq!(
        (&listed["time"], &listed["who"]),
        (&"2026-12-29T00:00:00Z".into(), &"cert:a-b".into())
    );
    server.run(&["restore", "/in/a", "7"]);
    assert_eq!(server.admin().get("/in/a").text(), "old");

    let line = r#"{"time":"2026-12-29T00:00:00.000000Z","who":"cert:a","serial":"45","action":"copy","path":"/a","to":"/b","client":"127.0.0.1","status": 201}"#;
    server.write("state/audit/access-000001.jsonl", format!("{line}\n"));
    assert_eq!(
        server.run(&["audit", "--json"]).trim(),
        line.replace(' ', "")
    );
}

#[test]
fn a_purge_of_a_mistyped_path_fails() {
    let server = Davkeep::configured("[history]\npaths = ['/']", &[]);
    server.put("/secret", "one");
    server.put("/secret", "two");
    assert_contains(
        server.error_of(&["history", "/secrte", "--purge"]),
        "that has one is /secret",
    );
}
