//! A host removes a secret only when someone meant it.

use davkeep_tests::{Davkeep, Host, assert_contains, error_of, eventually, run};
use rustix::process::Signal;

use crate::server::allow;

/// `group` may read `/shared/db`, and every host `/shared/all`.
pub(crate) fn rules(group: &str) -> String {
    allow(&format!("group:{group}"), "/shared/db", "read") + &allow("cert:*", "/shared/all", "read")
}

/// A host in `db`, which has pulled the password after the server's backup.
fn start() -> (Davkeep, Host) {
    let server = Davkeep::for_hosts(&rules("db"));
    server.put("/shared/all/motd", "hello");
    server.shell("cp -a files old-files");
    server.back_up();
    let host = server.enroll("h1", &["--group", "db"]);
    server.put("/shared/db/password", "secret");
    run(&mut host.pull(&["/shared/", "out"]));
    (server, host)
}

#[test]
fn an_accident_on_the_server_takes_no_secret_away() {
    let accidents: [fn(Davkeep) -> Davkeep; 4] = [
        |server| {
            server.shell("rm -r files/shared/*");
            server
        },
        |server| server.restart_in_place(Signal::TERM, |it| drop(it.shell("rm -r files/*"))),
        |server| {
            server.reload(&rules("bd"));
            server
        },
        |server| {
            server.shell("rm -r files; mv old-files files");
            server.restore()
        },
    ];
    for accident in accidents {
        let (server, host) = start();
        let _server = accident(server);
        let output = host.pull(&["/shared/", "out"]).output().unwrap();
        assert_eq!(
            (host.read("out/db/password"), host.hook_runs()),
            ("secret".into(), 1)
        );
        assert_contains(output.stderr, "nobody is known to have meant that");
    }
}

#[test]
fn a_delete_a_move_and_a_change_of_groups_remove_at_once() {
    let intents: [fn(&Davkeep); 4] = [
        |server| server.delete("/shared/db/password"),
        |server| server.delete("/shared/db/"),
        |server| {
            drop(
                server
                    .admin()
                    .send("MOVE", "/shared/db", &[("destination", "/old")], "")
                    .is(201),
            )
        },
        |server| server.regroup("h1", &[]),
    ];
    for intent in intents {
        let (server, host) = start();
        intent(&server);
        run(&mut host.pull(&["/shared/", "out"]));
        assert!(!host.path("out/db").exists());
        assert_eq!(host.hook_runs(), 2);
    }
}

#[test]
fn a_meant_removal_goes_ahead_while_the_rest_fails() {
    let (server, host) = start();
    server.put("/shared/all/motd", "new");
    server.regroup("h1", &[]);
    let pull = host.pull(&["/shared/", "out", "--validate", "false"]);
    assert_contains(error_of(pull), "`validate` has refused it");
    assert!(!host.path("out/db").exists());
    assert_eq!(host.read("out/all/motd"), "hello");
}

#[test]
fn any_other_absence_removes_a_file_after_remove_after() {
    let (server, host) = start();
    let agent = host.watch(&["/shared/", "out", "--remove-after", "1s", "--settle", "0s"]);
    server.shell("rm files/shared/db/password");
    agent.assert_logs("until it has been gone for 1s");
    eventually("it is removed", || !host.path("out/db").exists());
}

#[test]
fn a_single_file_is_never_removed() {
    let (server, host) = start();
    let pull = || host.pull(&["/shared/db/password", "password", "--remove-after", "0s"]);
    run(&mut pull());
    server.delete("/shared/db/password");
    assert_contains(error_of(pull()), "404");
    assert_eq!(host.read("password"), "secret");
}

#[test]
fn two_remote_folders_in_one_local_folder_each_remove_only_their_own() {
    let (server, host) = start();
    let pull = |remote| run(&mut host.pull(&[remote, "both", "--remove-after", "0s"]));
    pull("/shared/db/");
    pull("/shared/all/");
    assert_eq!(host.read("both/password"), "secret");
    server.delete("/shared/db/password");
    pull("/shared/db/");
    assert_eq!(
        host.read("both/password") + &host.read("both/motd"),
        "hello"
    );
}
