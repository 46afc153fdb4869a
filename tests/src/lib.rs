//! What the end-to-end tests stand on: our binaries as built from this source, and ways to talk to them.

mod client;
mod daemon;
mod peer;
mod programs;
mod sshd;

pub use client::{Client, Reply, Stream, rest_of};
pub use daemon::{Daemon, Davkeep, free_port};
pub use peer::Peer;
pub use programs::{binary, repository, run, system, tools};
pub use sshd::Sshd;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use davkeep_testkit::{Bed, Builder, Result};

/// The folder of a scenario's configuration.
pub fn scenario(name: &str) -> PathBuf {
    repository().join("tests/scenarios").join(name)
}

/// A bed with the pinned CLIs and providers. `name` may also be an absolute path.
pub fn builder(name: &str) -> Builder {
    Bed::builder(scenario(name))
        .provider(binary("terraform-provider-remotefs"))
        .programs(tools().join("bin"))
        .mirror(tools().join("plugins"))
}

pub fn bed(name: &str) -> Result<Bed> {
    builder(name).start()
}

/// Waits for something that another process brings about. The limit only ends a test that has failed.
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !holds() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// The names in a folder, sorted.
pub fn names(folder: impl AsRef<std::path::Path>) -> Vec<String> {
    let entries = std::fs::read_dir(folder).expect("the folder is there");
    let mut names: Vec<String> = entries
        .map(|entry| {
            entry
                .expect("it can be listed")
                .file_name()
                .to_string_lossy()
                .into()
        })
        .collect();
    names.sort();
    names
}

/// Asserts that a text contains another, and shows it if not.
#[track_caller]
pub fn assert_contains(text: impl AsRef<[u8]>, part: &str) {
    let text = String::from_utf8_lossy(text.as_ref());
    assert!(text.contains(part), "expected {part:?} in:\n{text}");
}
