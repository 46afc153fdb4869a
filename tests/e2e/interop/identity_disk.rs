//! An identity folder on a disk that is really full, and one that belongs to another user.

use std::os::unix::fs::chown;
use std::process::Command;

use davkeep_tests::{CACERTS, Davkeep, Host, assert_contains, error_of, run};

use super::machine::Machine;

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
