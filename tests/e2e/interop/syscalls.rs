//! The server under strace, which shows its system calls and can make them fail.

use std::fs;
use std::process::Command;

use davkeep_tests::{Client, Daemon, Davkeep, assert_contains, binary, eventually, run};
use rustix::process::Signal;

use crate::server::locks::lock;
use crate::server::properties::{all_properties, patch};

const RENAMES: &str = "rename,renameat,renameat2";

/// Attaches strace to the server. It writes to the file `trace`.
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

/// The system calls that the server makes before it answers a request. A temporary name is `*`.
fn system_calls(
    server: &Davkeep,
    client: &Client,
    request: impl FnOnce(&Client) -> u16,
) -> Vec<String> {
    // This opens the connection, so its handshake and session tickets stay out of the trace.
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
    let describe_call = |line: &str| {
        let (call, arguments) = line.split_once(' ')?.1.trim().split_once('(')?;
        let Some(path) = arguments.split_once(&folder).filter(|_| call == "fsync") else {
            return Some(call.trim_end_matches('2').trim_end_matches("at").to_owned());
        };
        let path = path.1.split('>').next()?;
        let temporary = [".davkeep-tmp-", ".unfinished-"]
            .iter()
            .find_map(|start| path.split_once(start));
        Some(format!(
            "fsync {}",
            temporary.map_or(path.to_owned(), |(folder, _)| format!("{folder}*"))
        ))
    };
    trace()
        .lines()
        .take_while(|line| !line.contains("socket:"))
        .filter_map(describe_call)
        .collect()
}

#[test]
#[ignore = "run by make interop"]
fn the_file_and_its_folder_are_synced_before_the_reply() {
    let server = Davkeep::start(&[]);
    let client = server.admin();
    let system_calls =
        |request: &dyn Fn(&Client) -> u16| system_calls(&server, &client, request).join(", ");
    assert_eq!(
        system_calls(&|client| client.status("MKCOL", "/d", &[])),
        "mkdir, fsync files"
    );
    assert_eq!(
        system_calls(&|client| client.put("/d/a", "x").status),
        "fsync files/d/*, rename, fsync files/d"
    );
    assert_eq!(
        system_calls(&|client| client.status("COPY", "/d/a", &[("destination", "/b")])),
        "fsync files/*, rename, fsync files"
    );
    assert_eq!(
        system_calls(&|client| client.status("MOVE", "/b", &[("destination", "/d/b")])),
        "rename, fsync files/d, fsync files"
    );
    assert_eq!(
        system_calls(&|client| client.status("DELETE", "/d/b", &[])),
        "unlink, fsync files/d"
    );
    assert_eq!(
        system_calls(
            &|client| if patch(client, "/d/a", "<set><prop><x:a/></prop></set>").contains("200 OK")
            {
                200
            } else {
                500
            }
        ),
        "mkdir, fsync files/d, fsync files/d/.davkeep-props/*, rename, fsync files/d/.davkeep-props"
    );
    assert_eq!(
        system_calls(&|client| lock(client, "/d/a", "shared", &[]).status),
        "fsync state, fsync state/locks/*, rename, fsync state/locks"
    );
}

#[test]
#[ignore = "run by make interop"]
fn a_folder_without_fsync_is_no_error_and_a_failed_sync_says_that_the_change_was_made() {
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
                        all_properties(&client, path)
                    } else {
                        String::new()
                    };
                    format!(
                        "{} {:?}",
                        content.text(),
                        listing
                            .split_once("</x:note>")
                            .map(|(before, _)| &before[before.len() - 2..])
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
                    states.len() >= 3
                        && states
                            .iter()
                            .all(|state| *state == before || *state == after),
                    "{method} {from}: {states:#?}"
                );
                break;
            }
            let server = server.restart(Signal::KILL, &[]);
            states.push(state(server.admin()));
        }
    }
}
