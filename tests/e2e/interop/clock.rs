//! A server whose clock jumps, under libfaketime.

use std::fs;
use std::time::{Duration, SystemTime};

use davkeep_tests::{Davkeep, certificate_in, eventually};

#[test]
#[ignore = "run by make interop"]
fn the_server_recovers_from_a_clock_that_was_far_ahead() {
    let folder = Davkeep::folder();
    let (clock, next) = (folder.path().join("clock"), folder.path().join("next"));
    let set_clock = |offset: &str| {
        fs::write(&next, offset).unwrap();
        fs::rename(&next, &clock).unwrap();
    };
    set_clock("+0d");
    let mut command = Davkeep::serve(folder.path());
    command
        .args(["--listen", "127.0.0.1:0"])
        .env("LD_PRELOAD", "/usr/$LIB/faketime/libfaketimeMT.so.1")
        .env("FAKETIME_TIMESTAMP_FILE", &clock)
        .env("FAKETIME_NO_CACHE", "1")
        .env("FAKETIME_DONT_FAKE_MONOTONIC", "1")
        .env("NO_FAKE_STAT", "1");
    let server = Davkeep::launch(folder, &mut command);

    set_clock("+70d");
    eventually("it shows a certificate from the future", || {
        certificate_in(&server.path("state/server.crt")).not_before > SystemTime::now()
            && !server.admin().is_admitted()
    });
    // The server reads a state folder that has just changed again in any case.
    let renewed = SystemTime::now();
    eventually("the change is old", || {
        renewed.elapsed().unwrap() > Duration::from_secs(3)
    });
    set_clock("+0d");
    eventually("clients get in again", || server.admin().is_admitted());
    server.put("/a", "x");
    let written = server.path("files/a").metadata().unwrap().modified();
    assert!(written.unwrap() <= SystemTime::now());
}
