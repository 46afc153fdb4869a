//! Ways to look at what a test has produced.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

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

/// Asserts that a text contains another, and shows it if not.
#[track_caller]
pub fn assert_contains(text: impl AsRef<[u8]>, part: &str) {
    let text = String::from_utf8_lossy(text.as_ref());
    assert!(text.contains(part), "expected {part:?} in:\n{text}");
}
