//! kill -9, and damage to the state folder.

use std::time::Duration;
use std::{fs, thread};

use davkeep_tests::{Client, Daemon, Davkeep, assert_contains, names};
use rustix::process::Signal;

/// Seeded, so that a failure comes back.
fn moments(longest: Duration) -> impl Iterator<Item = Duration> {
    let next = |seed: &u64| Some(seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1));
    std::iter::successors(Some(1), next).map(move |seed| longest.mul_f64((seed >> 11) as f64 / (1u64 << 53) as f64))
}

/// Some fit one write of the server's, and some take several.
fn content(version: u64) -> Vec<u8> {
    version.to_le_bytes().repeat([1, 500, 40_000, 160_000][version as usize % 4])
}

/// Writes ever newer versions until the server is gone, and returns the last that was acknowledged.
fn upload(client: &Client, path: &str, mut version: u64) -> u64 {
    while let Ok(reply) = client.try_send("PUT", path, &[], content(version + 1)) {
        reply.is(204);
        version += 1;
    }
    version
}

#[test]
fn a_hundred_kills_during_uploads_lose_nothing_and_leave_nothing() {
    let mut server = Davkeep::start(&[]);
    let (files, mut versions) = (["a", "b", "c", "d"], [0; 4]);
    files.iter().for_each(|name| server.write(&format!("files/deep/{name}"), content(0)));
    let mut rounds_with_leftovers = 0;
    for moment in moments(Duration::from_millis(120)).take(100) {
        let client = server.admin();
        let acknowledged = thread::scope(|scope| {
            let client = &client;
            let writers = [0, 1, 2, 3]
                .map(|index| scope.spawn(move || upload(client, &format!("/deep/{}", files[index]), versions[index])));
            thread::sleep(moment);
            server.daemon.stop(Signal::KILL);
            writers.map(|writer| writer.join().unwrap())
        });
        rounds_with_leftovers += usize::from(names(server.path("files/deep")) != files);
        server = Davkeep::start_in(server.folder, &[]);

        assert_eq!(names(server.path("files/deep")), files);
        for (index, name) in files.iter().enumerate() {
            let found = fs::read(server.path(&format!("files/deep/{name}"))).unwrap();
            let version =
                [acknowledged[index], acknowledged[index] + 1].into_iter().find(|version| found == content(*version));
            versions[index] = version.expect("the file is the acknowledged version, or the one in flight");
        }
    }
    assert!(rounds_with_leftovers > 0 && versions.iter().all(|version| *version > 0), "no kill met a write");
}

#[test]
fn a_kill_during_the_first_start_is_recovered_from() {
    for moment in moments(Duration::from_millis(15)).take(100) {
        let folder = Davkeep::folder();
        let mut first = Daemon::spawn(Davkeep::serve(folder.path()).args(["--listen", "127.0.0.1:0"]));
        while !folder.path().join("state/ca").exists() && first.is_running() {
            thread::yield_now();
        }
        thread::sleep(moment);
        first.stop(Signal::KILL);

        let server = Davkeep::start_in(folder, &[]);
        assert!(server.admin().is_admitted());
        for folder in ["state", "state/ca", "state/issued"] {
            assert!(
                names(server.path(folder)).iter().all(|name| !name.starts_with('.')),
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
            assert_contains(Davkeep::refusal(server.folder.path(), &[]), &format!("{name} is damaged"));
            assert_eq!(fs::read(server.path(name)).unwrap(), damaged);
        }
        server.write(name, whole);
    }
    fs::remove_dir_all(server.path("state/ca")).unwrap();
    assert_contains(Davkeep::refusal(server.folder.path(), &[]), "the CA that ca.crt names is missing");
}
