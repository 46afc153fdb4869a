//! Each method and each command on a disk that is really full. Its result must match its effect.

use std::os::unix::fs::chown;
use std::process::Command;

use davkeep_tests::{
    CACERTS, Client, Davkeep, Host, Reply, assert_contains, error_of, eventually, repository, run,
};

use super::machine::Machine;
use crate::server::hosts::{
    Credential, ask_to_enroll, ask_to_invite, ask_to_regroup, identity_path, invited_by, key,
};
use crate::server::locks::{if_header, lock};
use crate::server::properties::{all_properties, patch};

const BOOT: [&str; 2] = ["--boot-listen", "127.0.0.1:0"];
const SET: &str = "<propertyupdate xmlns=\"DAV:\"><set><prop><displayname>new</displayname>\
    </prop></set></propertyupdate>";

/// Every name, date and byte in the root, including the server's own files.
fn snapshot_of_root(machine: &Machine) -> String {
    machine.run(
        "find files ! -name filler | sort; find files -type f ! -name filler -printf '%p %T@ ' \
         -exec cat {} \\; -printf '\\n' | sort",
    )
}

fn client_with_certificate(
    machine: &Machine,
    server: &Davkeep,
    folder: &str,
    name: &str,
) -> Client {
    let file = |name: String| machine.path(&format!("{folder}/{name}"));
    let certificate = file(format!("{name}.crt"));
    let key = file(format!("{name}.key"));
    Client::new(
        &server.connection.url,
        &file("ca.crt".to_owned()),
        Some((&certificate, &key)),
    )
}

#[test]
#[ignore = "run by make interop"]
fn on_a_full_root_each_method_does_all_or_nothing() {
    type Change = fn(&Client) -> Reply;
    // Each change comes with a path, and with a text that the listing of that path has afterwards.
    let changes: [(Change, &str, &str); 12] = [
        (|client| client.put("/new", "x"), "/", "/new<"),
        (|client| client.put("/a", "longer"), "/a", "length>6<"),
        (
            |client| client.send("MKCOL", "/new", &[], ""),
            "/",
            "/new/<",
        ),
        (
            |client| client.send("PROPPATCH", "/a", &[], SET),
            "/a",
            ">new<",
        ),
        (
            |client| client.send("PROPPATCH", "/plain/file", &[], SET),
            "/plain/file",
            ">new<",
        ),
        (
            |client| client.send("MOVE", "/a", &[("destination", "/plain/new")], ""),
            "/plain/new",
            ">of /a<",
        ),
        (
            |client| client.send("MOVE", "/a", &[("destination", "/d/member")], ""),
            "/d/member",
            ">of /a<",
        ),
        (
            |client| client.send("MOVE", "/d", &[("destination", "/plain")], ""),
            "/plain/",
            ">of /d<",
        ),
        (
            |client| client.send("COPY", "/a", &[("destination", "/d/member")], ""),
            "/d/member",
            ">of /a<",
        ),
        (
            |client| client.send("COPY", "/d", &[("destination", "/plain")], ""),
            "/plain/",
            ">of /d/member<",
        ),
        (
            |client| lock(client, "/new", "shared", &[]),
            "/new",
            "activelock",
        ),
        (
            |client| client.send("DELETE", "/d", &[], ""),
            "/",
            "/plain/<",
        ),
    ];
    let mut refused = 0;
    for pages in 0..4 {
        for (index, (change, path, expected)) in changes.iter().enumerate() {
            let machine = Machine::with_small_disk("files");
            machine.run(
                "cd files; mkdir d plain; for name in a d/member plain/file; \
                 do echo $name >$name; done",
            );
            let server = machine.serve(&[]);
            let client = server.admin();
            for path in ["/a", "/d", "/d/member"] {
                patch(
                    &client,
                    path,
                    &format!("<set><prop><x:note>of {path}</x:note></prop></set>"),
                );
            }
            machine.fill("files", pages);
            assert_contains(server.health(), r#""root":"its disk is full""#);
            let before = snapshot_of_root(&machine);
            let reply = change(&client);
            if reply.status < 300 {
                assert_contains(all_properties(&client, path), expected);
            } else {
                assert_eq!(
                    (reply.status, snapshot_of_root(&machine)),
                    (507, before),
                    "change {index} with {pages} pages"
                );
                refused += 1;
            }
        }
    }
    assert!((8..30).contains(&refused), "{refused}");
}

#[test]
#[ignore = "run by make interop"]
fn on_a_full_state_disk_locks_end_and_none_begins() {
    let machine = Machine::with_small_disk("state");
    let server = machine.serve(&[]);
    let client = server.admin();
    let [deleted, moved, unlocked] =
        ["/a", "/b", "/c"].map(|path| lock(&client, path, "exclusive", &[]).is(201));
    machine.fill("state", 0);
    lock(&client, "/new", "exclusive", &[]).is(507);
    assert_eq!(
        client.status("LOCK", "/c", &[("if", &if_header(&unlocked))]),
        507
    );
    client.get("/new").is(404);

    assert_eq!(
        client.status("DELETE", "/a", &[("if", &if_header(&deleted))]),
        204
    );
    machine.fill("state", 0);
    assert_eq!(
        client.status(
            "MOVE",
            "/b",
            &[("if", &if_header(&moved)), ("destination", "/moved")]
        ),
        201
    );
    machine.fill("state", 0);
    assert_eq!(
        client.status(
            "UNLOCK",
            "/c",
            &[("lock-token", unlocked.header("lock-token"))]
        ),
        204
    );
    let paths = ["/a", "/b", "/c", "/moved"];
    assert_eq!(
        paths.map(|path| client.put(path, "x").status),
        [201, 201, 204, 204]
    );
    drop(server);
    let server = machine.serve(&[]);
    assert_eq!(
        paths.map(|path| server.admin().put(path, "x").status),
        [204; 4]
    );
}

#[test]
#[ignore = "run by make interop"]
fn a_server_starts_on_a_full_state_disk_and_is_degraded_until_there_is_room() {
    let machine = Machine::with_small_disk("state");
    machine.run(&format!(
        "cp -R '{}/.' .",
        repository()
            .join("tests/fixtures/format-1/server")
            .display()
    ));
    let old_locks = machine.read("state/locks.json");
    let mut server = machine.serve(&BOOT);
    assert!(machine.davkeep("link /docs/note").status.success());
    server.daemon.stop(rustix::process::Signal::TERM);
    machine.run("rm -rf state/locks");
    std::fs::write(machine.path("state/locks.json"), old_locks).unwrap();
    machine.fill("state", 0);

    // The new name makes the server's certificate due.
    let mut server =
        machine.serve(&[&BOOT[..], &["--boot-url", "https://boot.example.test"]].concat());
    assert_contains(server.health(), r#""state":"its disk is full""#);
    server.admin().put("/file", "x").is(201);
    server.admin().put("/docs/note", "x").is(423);
    server
        .admin()
        .send("POST", "/.davkeep/links", &[], r#"{"path": "/file"}"#)
        .is(507);
    for command in ["env", "link /file", "links list", "links revoke ab"] {
        assert_contains(machine.davkeep(command).stderr, "is that disk full?");
    }
    assert!(machine.davkeep("cert list").status.success());

    machine.run("rm state/filler");
    eventually("all is stored", || server.health().contains("\"ok\""));
    assert_contains(machine.davkeep("links list").stdout, "/docs/note");
    lock(&server.admin(), "/file", "shared", &[]).is(200);
    server.daemon.stop(rustix::process::Signal::KILL);
    assert!(!machine.path("state/locks.json").exists());
    machine.serve(&[]).admin().put("/docs/note", "x").is(423);
}

#[test]
#[ignore = "run by make interop"]
fn on_a_nearly_full_state_disk_each_command_is_done_if_and_only_if_it_says_so() {
    let mut outcomes = std::collections::BTreeSet::new();
    for pages in 0..5 {
        let machine = Machine::with_small_disk("state");
        let server = machine.serve(&[]);
        let issue = |folder: &str| {
            machine
                .davkeep(&format!("cert issue host --out {folder}"))
                .status
                .success()
        };
        let mut succeeds_on_full_disk = |command: &str| {
            machine.fill("state", pages);
            let is_done = machine.davkeep(command).status.success();
            machine.run("rm state/filler");
            outcomes.insert((command.to_owned(), is_done));
            is_done
        };
        let count_cas = || machine.run("ls -A state/ca").lines().count();

        assert_eq!(
            succeeds_on_full_disk("cert issue host --out first"),
            machine.path("first/host.crt").exists()
        );
        assert!(issue("old"));
        let admin = server.admin();
        assert_eq!(
            succeeds_on_full_disk("cert revoke admin"),
            !admin.is_admitted()
        );

        let has_rotated = succeeds_on_full_disk("ca rotate");
        assert_eq!(count_cas(), if has_rotated { 2 } else { 1 });
        let retry = machine.davkeep("ca rotate");
        assert!(
            retry.status.success() != has_rotated
                && !String::from_utf8_lossy(&retry.stderr).contains("finish it")
        );
        assert!(issue("new"));
        let [old, new] =
            ["old", "new"].map(|folder| client_with_certificate(&machine, &server, folder, "host"));
        eventually("the server has both CAs", || new.is_admitted());
        assert!(
            succeeds_on_full_disk("ca retire")
                && !old.is_admitted()
                && new.at(&new.url).is_admitted()
        );
        assert!(succeeds_on_full_disk("cert revoke host") && !new.is_admitted());
        eventually("admin's files have caught up", || {
            server.admin().is_admitted()
        });
    }
    assert!(
        outcomes.contains(&("ca rotate".to_owned(), false))
            && outcomes.contains(&("ca rotate".to_owned(), true))
    );
}

#[test]
#[ignore = "run by make interop"]
fn a_full_disk_leaves_no_new_key_beside_an_old_certificate() {
    let machine = Machine::new("mkdir out; mount -t tmpfs -o size=1m none out");
    assert!(
        machine
            .davkeep("cert issue host --out out")
            .status
            .success()
    );
    machine.fill("out", 1);
    let before = machine.run("cat out/host.*");
    assert_contains(
        machine.davkeep("cert issue host --out out").stderr,
        "No space left",
    );
    assert_eq!(machine.run("cat out/host.*"), before);
}

#[test]
#[ignore = "run by make interop"]
fn the_first_revocation_needs_no_room_where_a_folder_takes_a_block() {
    let machine = Machine::new(
        "truncate -s 8M image; mke2fs -qt ext4 -m 0 image; mount -o loop image state; \
         rmdir state/lost+found",
    );
    let server = machine.serve(&[]);
    assert!(
        machine
            .davkeep("cert issue host --out out")
            .status
            .success()
    );
    let host = client_with_certificate(&machine, &server, "out", "host");
    machine.fill("state", 0);
    machine.run("n=0; while mkdir state/full-$n 2>/dev/null; do n=$((n + 1)); done");
    assert!(
        host.is_admitted()
            && machine.davkeep("cert revoke host").status.success()
            && !host.is_admitted()
    );
}

#[test]
#[ignore = "run by make interop"]
fn on_a_full_state_disk_hosts_renew_and_are_revoked_but_none_enrols() {
    let machine = Machine::with_small_disk("state");
    let server = machine.serve(&["--boot-listen", "127.0.0.1:0"]);
    let admin = server.admin();
    let kept = invited_by(&admin, "kept");
    let old = Credential::enroll(&server, &kept);
    let doomed = invited_by(&admin, "doomed");
    let doomed_host = Credential::enroll(&server, &doomed);
    let open = invited_by(&admin, "open");

    machine.fill("state", 0);
    ask_to_invite(&admin, "new", &[]).is(507);
    ask_to_enroll(&open, &key()).is(507);
    ask_to_regroup(&admin, &kept, &["db"]).is(507);
    let renewed = old.renew(&server);
    assert_eq!([renewed.status(), old.status()], [200, 403]);
    assert_eq!(admin.status("DELETE", &identity_path(&doomed), &[]), 200);
    assert!(!doomed_host.client.is_admitted());

    // With room again, the renewal is written at the host's next request.
    machine.fill("state", 50);
    assert_eq!(Credential::enroll(&server, &open).status(), 200);
    assert_eq!(renewed.status(), 200);
    let listed = machine.davkeep("cert list").stdout;
    assert_contains(listed, &renewed.certificate.serial);
}

/// Runs `command` with `pages` free, and then with room. Returns whether the first run failed.
fn fails_until_there_is_room(
    machine: &Machine,
    pages: usize,
    host: &Host,
    command: &mut Command,
) -> bool {
    machine.fill("files", pages);
    let output = command.output().unwrap();
    if output.status.success() {
        host.assert_works();
    } else {
        assert_contains(&output.stderr, "No space left on device");
    }
    if host.identity.join("identity.pem").exists() {
        host.client().get(CACERTS).is(200);
    }
    machine.run("rm files/filler");
    run(command);
    host.assert_works();
    !output.status.success()
}

#[test]
#[ignore = "run by make interop"]
fn a_full_disk_under_the_identity_folder_strands_nobody() {
    let server = Davkeep::for_hosts("");
    let machine = Machine::with_small_disk("files");
    let mut failures = [0; 3];
    for pages in 0..7 {
        let host = Host::new(
            &server,
            server.path(""),
            machine.path(&format!("files/{pages}")),
        );
        let commands = [
            host.enroll(&server.invite(&format!("first{pages}"), &[])),
            host.command(&["renew", "--force"]),
            host.enroll(&server.invite(&format!("second{pages}"), &[])),
        ];
        for (count, mut command) in failures.iter_mut().zip(commands) {
            *count += u8::from(fails_until_there_is_room(
                &machine,
                pages,
                &host,
                &mut command,
            ));
        }
    }
    // Each command failed once for each file that it writes.
    assert_eq!(failures, [6, 2, 6]);
    server.assert_no_alarm();
}

#[test]
#[ignore = "run by make interop"]
fn root_does_not_replace_the_identity_of_another_user() {
    let server = Davkeep::for_hosts("");
    let host = server.enroll("h1", &[]);
    chown(host.identity.join("identity.pem"), Some(12345), None).unwrap();
    let before = host.identity_files();
    let error = error_of(host.command(&["renew", "--force"]));
    assert_contains(error, "run this command as that user");
    assert_eq!(host.identity_files(), before);
}
