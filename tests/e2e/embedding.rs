//! The server as a library. `tests/embedding` has the program and the test of the manual.

use std::collections::BTreeSet;
use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use davkeep_tests::{Client, assert_contains, repository, run};

const MOST_CRATES: usize = 260;

#[test]
fn the_manual_shows_the_code_that_is_compiled() {
    let read = |name: &str| fs::read_to_string(repository().join(name)).unwrap();
    let page = read("docs/embedding.md");
    for file in ["tests/embedding/program.rs", "tests/embedding/test.rs"] {
        assert_contains(&page, &format!("```rust\n{}```", read(file)));
    }
}

#[test]
fn the_program_of_the_manual_serves_by_its_rules() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name);
    fs::create_dir_all(path("files/reports")).unwrap();
    fs::write(path("files/reports/today"), "all well").unwrap();
    // It ends with its standard input, so also if this test fails.
    let mut program = Command::new(env!("CARGO_BIN_EXE_embedded-server"))
        .current_dir(&folder)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut printed = BufReader::new(program.stdout.take().unwrap()).lines();
    let line = printed.next().unwrap().unwrap();
    let url = line.rsplit(' ').next().unwrap();

    let pair = path("reader.pem");
    let reader = Client::new(url, &path("ca.crt"), Some((&pair, &pair)));
    assert_eq!(reader.get("/reports/today").text(), "all well");
    reader.put("/reports/today", "forged").is(403);
    assert!(program.wait().unwrap().success());
}

#[test]
fn the_server_alone_needs_few_crates() {
    let tree = run(Command::new(env!("CARGO"))
        .args(["tree", "--locked", "-p", "davkeep", "--no-default-features"])
        .args(["-e", "normal,build", "--prefix", "none"])
        .current_dir(repository()));
    let crates: BTreeSet<Vec<&str>> = tree
        .lines()
        .map(|line| line.split(' ').take(2).collect())
        .collect();
    assert!(crates.len() <= MOST_CRATES, "{}:\n{tree}", crates.len());
    for unwanted in ["clap", "davkeep-agent"] {
        assert!(crates.iter().all(|name| name[0] != unwanted), "{tree}");
    }
}
