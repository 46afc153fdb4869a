//! Ways to look at what a test has produced, and to wait for it. No test waits for a fixed time.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, Instant};
use std::{fs, thread};

use davkeep_certs::{Summary, pem};
use serde_json::Value;

/// The names in a folder, sorted.
pub fn names(folder: impl AsRef<Path>) -> Vec<String> {
    let mut names = Vec::new();
    for entry in fs::read_dir(folder).expect("the folder is there") {
        let name = entry.expect("the folder can be listed").file_name();
        names.push(name.to_string_lossy().into_owned());
    }
    names.sort();
    names
}

/// A file's mode in octal, such as `0644`.
#[track_caller]
pub fn mode(file: impl AsRef<Path>) -> String {
    let metadata = fs::metadata(file).expect("the file is there");
    format!("{:04o}", metadata.mode() & 0o7777)
}

pub fn certificate_in(path: &Path) -> Summary {
    Summary::of(&pem::read_certificates(path).unwrap()[0]).unwrap()
}

pub fn read_json(path: &Path) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

/// Asserts that a text contains another, and shows it if not.
#[track_caller]
pub fn assert_contains(text: impl AsRef<[u8]>, part: &str) {
    let text = String::from_utf8_lossy(text.as_ref());
    assert!(text.contains(part), "expected {part:?} in:\n{text}");
}

/// The deadline only ends a test that has already failed, so it is generous.
const DEADLINE: Duration = Duration::from_secs(60);

/// Waits for something that another process or thread brings about.
#[track_caller]
pub fn eventually(what: &str, condition: impl FnMut() -> bool) {
    poll_every(Duration::from_millis(10), what, condition);
}

/// Like [`eventually`], for a caller that measures how long the wait took.
#[track_caller]
pub fn poll_every(interval: Duration, what: &str, condition: impl FnMut() -> bool) {
    poll(interval, DEADLINE, what, condition);
}

/// Like [`eventually`], for something that may rightly take longer than its deadline.
#[track_caller]
pub fn wait_up_to(limit: Duration, what: &str, condition: impl FnMut() -> bool) {
    poll(Duration::from_millis(100), limit, what, condition);
}

#[track_caller]
fn poll(interval: Duration, limit: Duration, what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + limit;
    while !condition() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        thread::sleep(interval);
    }
}

/// A number that `make soak` may set.
pub fn setting(variable: &str, default: u64) -> u64 {
    std::env::var(variable).map_or(default, |text| text.parse().expect("it is a number"))
}
