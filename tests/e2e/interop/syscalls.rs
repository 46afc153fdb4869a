//! The server under strace, which shows its system calls and can make them fail.

use std::fs;
use std::process::Command;

use davkeep_tests::{Client, Daemon, Davkeep, assert_contains, binary, eventually, run};
use rustix::process::Signal;

use crate::server::locks::lock;
use crate::server::properties::{all, patch};

const RENAMES: &str = "rename,renameat,renameat2";

/// Writes to the file `trace`.
fn attach(server: &Davkeep, options: &[&str]) -> Daemon {
    let mut strace = Command::new("strace");
    strace
        .args([
            "-f",
            "-y",
            "-o",
            "trace",
            "-p",
            &server.daemon.id().to_string(),
        ])
        .args(options);
    Daemon::spawn(strace.current_dir(server.path(""))).until_logged("attached")
}

/// What the server does for one request until it answers. Names that it made up are shown as `*`.
fn steps(server: &Davkeep, client: &Client, request: impl FnOnce(&Client) -> u16) -> Vec<String> {
    // So that the connection is open, and its session tickets have been sent.
    client.get("/absent").is(404);
    let mut strace = attach(
        server,
        &[
            "-e",
            &format!("trace=fsync,fdatasync,unlink,unlinkat,mkdirat,writev,{RENAMES}"),
            "-z",
        ],
    );
    assert!(request(client) < 300);
    let trace = || fs::read_to_string(server.path("trace")).unwrap();
    eventually("the answer is in the trace", || trace().contains("socket:"));
    strace.stop(Signal::INT);

    let folder = format!(
        "{}/",
        server.folder.path().canonicalize().unwrap().display()
    );
    let step = |line: &str| {
        let (call, arguments) = line.split_once(' ')?.1.trim().split_once('(')?;
        let Some(path) = arguments.split_once(&folder).filter(|_| call == "fsync") else {
            return Some(call.trim_end_matches('2').trim_end_matches("at").to_owned());
        };
        let path = path.1.split('>').next()?;
        let made_up = [".davkeep-tmp-", ".unfinished-"]
            .iter()
            .find_map(|start| path.split_once(start));
        Some(format!(
            "fsync {}",
            made_up.map_or(path.to_owned(), |(folder, _)| format!("{folder}*"))
        ))
    };
    trace()
        .lines()
        .take_while(|line| !line.contains("socket:"))
        .filter_map(step)
        .collect()
}

#[test]
#[ignore = "run by make interop"]
fn the_file_and_its_folder_are_synced_before_the_reply() {
    let server = Davkeep::start(&[]);
    let client = server.admin();
    let steps = |request: &dyn Fn(&Client) -> u16| steps(&server, &client, request).join(", ");
    assert_eq!(
        steps(&|it| it.status("MKCOL", "/d", &[])),
        "mkdir, fsync files"
    );
    assert_eq!(
        steps(&|it| it.put("/d/a", "x").status),
        "fsync files/d/*, rename, fsync files/d"
    );
    assert_eq!(
        steps(&|it| it.status("COPY", "/d/a", &[("destination", "/b")])),
        "fsync files/*, rename, fsync files"
    );
    assert_eq!(
        steps(&|it| it.status("MOVE", "/b", &[("destination", "/d/b")])),
        "rename, fsync files/d, fsync files"
    );
    assert_eq!(
        steps(&|it| it.status("DELETE", "/d/b", &[])),
        "unlink, fsync files/d"
    );
    assert_eq!(
        steps(
            &|it| if patch(it, "/d/a", "<set><prop><x:a/></prop></set>").contains("200 OK") {
                200
            } else {
                500
            }
        ),
        "mkdir, fsync files/d, fsync files/d/.davkeep-props/*, rename, fsync files/d/.davkeep-props"
    );
    assert_eq!(
        steps(&|it| lock(it, "/d/a", "shared", &[]).status),
        "fsync state, fsync state/locks/*, rename, fsync state/locks"
    );
}

#[test]
#[ignore = "run by make interop"]
fn a_folder_that_cannot_be_synced_is_no_error_and_a_failed_sync_is_told_truly() {
    let server = Davkeep::start(&[]);
    let client = server.admin();
    let folders = ["-P", "files", "-P", "state", "-P", "state/issued"];
    let mut strace = attach(
        &server,
        &[&folders[..], &["-e", "inject=fsync:error=EINVAL"]].concat(),
    );
    client.put("/a", "x").is(201);
    assert_eq!(
        ["COPY", "MOVE"].map(|method| client.status(method, "/a", &[("destination", "/b")])),
        [201, 204]
    );
    assert_eq!(
        [
            client.status("MKCOL", "/d", &[]),
            lock(&client, "/d", "shared", &[]).status
        ],
        [201, 200]
    );
    assert_eq!(client.status("DELETE", "/b", &[]), 204);
    strace.stop(Signal::INT);
    assert_contains(fs::read(server.path("trace")).unwrap(), "INJECTED");

    let mut issue = Command::new("strace");
    issue
        .args(folders)
        .args(["-e", "inject=fsync:error=EINVAL"])
        .arg(binary("davkeep"));
    run(issue
        .args(["cert", "issue", "a", "--out", "out", "--state", "state"])
        .current_dir(server.path("")));

    let _strace = attach(&server, &["-P", "files", "-e", "inject=fsync:error=ENOSPC"]);
    assert_contains(client.put("/c", "x").is(500).body, "the change was made");
}

#[test]
#[ignore = "run by make interop"]
fn a_kill_at_each_rename_leaves_the_old_state_or_the_new() {
    for (method, from, to) in [
        ("MOVE", "/a", "/b"),
        ("COPY", "/a", "/b"),
        ("MOVE", "/d", "/e"),
        ("COPY", "/d", "/e"),
    ] {
        let mut states = Vec::new();
        for rename in 1.. {
            let server = Davkeep::start(&[]);
            ["a", "b", "d/member", "e/member"]
                .iter()
                .for_each(|name| server.write(&format!("files/{name}"), name));
            for path in ["/a", "/b", "/d", "/e"] {
                patch(
                    &server.admin(),
                    path,
                    &format!("<set><prop><x:note>{path}</x:note></prop></set>"),
                );
            }
            let state = |client: Client| {
                [from, to].map(|path| {
                    let content = client.get(&if from == "/d" {
                        format!("{path}/member")
                    } else {
                        path.to_owned()
                    });
                    let listing = if content.status == 200 {
                        all(&client, path)
                    } else {
                        String::new()
                    };
                    format!(
                        "{} {:?}",
                        content.text(),
                        listing
                            .split_once("</x:note>")
                            .map(|(it, _)| &it[it.len() - 2..])
                    )
                })
            };
            let before = state(server.admin());
            let _strace = attach(
                &server,
                &["-e", &format!("inject={RENAMES}:signal=KILL:when={rename}")],
            );
            if server
                .admin()
                .try_send(method, from, &[("destination", to)], "")
                .is_ok()
            {
                let after = state(server.admin());
                assert!(
                    states.len() >= 3 && states.iter().all(|it| *it == before || *it == after),
                    "{method} {from}: {states:#?}"
                );
                break;
            }
            let server = server.restart(Signal::KILL, &[]);
            states.push(state(server.admin()));
        }
    }
}
