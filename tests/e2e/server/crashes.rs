//! kill -9, and damage to the state folder.

use std::io::Write;
use std::time::Duration;
use std::{fs, thread};

use davkeep_tests::{
    Daemon, Davkeep, assert_contains, davkeep_in, eventually, names, poll_every, read_until_closed,
    run,
};
use rustix::process::Signal;

/// Random delays up to `longest`. The seed is fixed, so that a failure can be repeated.
pub(crate) fn kill_delays(longest: Duration) -> impl Iterator<Item = Duration> {
    let next = |seed: &u64| Some(seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1));
    std::iter::successors(Some(1), next)
        .map(move |seed| longest.mul_f64((seed >> 11) as f64 / (1u64 << 53) as f64))
}

#[test]
fn a_second_server_on_a_root_leaves_the_uploads_of_the_first_alone() {
    let server = Davkeep::start(&[]);
    server.write("files/inner/.davkeep-tmp-dead-0", "left by a crash");
    server.write("files/inner/busy/other", "");
    let half = "x".repeat(2 << 20);
    let head = format!(
        "PUT /inner/busy/file HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\
         Content-Length: {}\r\n\r\n",
        4 << 20
    );
    let mut upload = server.admin().begin(head + &half);
    eventually("the upload has begun", || {
        names(server.path("files/inner/busy")).len() == 2
    });

    for root in ["files", "files/inner"] {
        run(&mut davkeep_in(
            &server.path(""),
            &["run", "--root", root, "true"],
        ));
    }
    upload.write_all(half.as_bytes()).unwrap();
    assert_contains(read_until_closed(upload), "HTTP/1.1 201");
    assert_eq!(names(server.path("files/inner")), ["busy"]);
}

#[test]
fn a_kill_during_the_first_start_is_recovered_from() {
    for delay in kill_delays(Duration::from_millis(15)).take(100) {
        let folder = Davkeep::folder();
        let mut first =
            Daemon::spawn(Davkeep::serve(folder.path()).args(["--listen", "127.0.0.1:0"]));
        poll_every(Duration::ZERO, "the server is making its CA", || {
            folder.path().join("state/ca").exists() || !first.is_running()
        });
        // This waits for nothing. The delay picks the instant of the kill.
        thread::sleep(delay);
        first.stop(Signal::KILL);

        let server = Davkeep::start_in(folder, &[]);
        assert!(server.admin().is_admitted());
        for folder in ["state", "state/ca", "state/issued"] {
            assert!(
                names(server.path(folder))
                    .iter()
                    .all(|name| !name.starts_with('.')),
                "{:?}",
                names(server.path(folder))
            );
        }
    }
}

#[test]
fn a_damaged_key_is_reported_and_never_replaced() {
    let mut server = Davkeep::start(&[]);
    server.daemon.stop(Signal::TERM);
    for name in ["state/ca/1/ca.key", "state/server.key", "state/admin.key"] {
        let whole = fs::read(server.path(name)).unwrap();
        for damaged in [&whole[..100], b""] {
            server.write(name, damaged);
            assert_contains(
                Davkeep::startup_error(server.folder.path(), &[]),
                &format!("{name} is damaged"),
            );
            assert_eq!(fs::read(server.path(name)).unwrap(), damaged);
        }
        server.write(name, whole);
    }
    fs::remove_dir_all(server.path("state/ca")).unwrap();
    assert_contains(
        Davkeep::startup_error(server.folder.path(), &[]),
        "the CA that ca.crt names is missing",
    );
}
