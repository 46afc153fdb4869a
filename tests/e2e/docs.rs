//! Checks the manual's references against the product.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use davkeep_tests::{Davkeep, assert_contains, binary, eventually, repository};
use rustix::process::Signal;

fn read(name: &str) -> String {
    fs::read_to_string(repository().join(name)).unwrap()
}

fn quoted(text: &str) -> impl Iterator<Item = String> {
    text.split('`').skip(1).step_by(2).map(str::to_owned)
}

/// What is quoted in the first column of the tables.
fn first_column(text: &str) -> BTreeSet<String> {
    let rows = text.lines().filter_map(|line| line.strip_prefix("| "));
    rows.flat_map(|row| quoted(row.split(" |").next().unwrap()))
        .collect()
}

fn files_below(folder: &Path, extension: &str) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let (folders, mut files): (Vec<_>, Vec<_>) = paths.partition(|path| path.is_dir());
    files.retain(|path| path.extension().is_some_and(|it| it == extension));
    files.extend(
        folders
            .iter()
            .flat_map(|folder| files_below(folder, extension)),
    );
    files
}

/// The server lists a section's keys when it refuses an unknown one.
fn keys_of(section: &str) -> BTreeSet<String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, format!("{section}\nunknown = 1")).unwrap();
    let mut check = Command::new(binary("davkeep"));
    let output = check.args(["check", "--config"]).arg(file.path()).output();
    let error = String::from_utf8(output.unwrap().stderr).unwrap();
    quoted(error.split_once("`, expected").unwrap_or_default().1).collect()
}

#[test]
fn the_configuration_page_has_every_key_and_no_other() {
    let mut sections = BTreeSet::new();
    for section in read("docs/configuration.md").split("\n## ").skip(1) {
        let header = quoted(section).next().unwrap();
        assert_eq!(first_column(section), keys_of(&header), "{header}");
        sections.insert(header.trim_matches(['[', ']']).to_owned());
    }
    assert_eq!(sections, keys_of(""));
}

#[test]
fn each_error_of_the_troubleshooting_page_exists() {
    let crates = ["agent", "provider", "support/seal", "server"].into_iter();
    let files = crates.flat_map(|name| files_below(&repository().join(name).join("src"), "rs"));
    let source: String = files
        .map(|path| fs::read_to_string(path).unwrap())
        .collect();
    let messages = first_column(&read("docs/troubleshooting.md"));
    assert!(messages.len() > 10);
    for message in messages {
        assert!(source.contains(&message), "{message}");
    }
}

#[test]
fn each_link_leads_to_a_file_and_a_heading() {
    let anchor = |heading: &str| {
        let words = heading
            .trim_start_matches('#')
            .trim()
            .to_lowercase()
            .replace(' ', "-");
        words.replace(
            |it: char| !it.is_alphanumeric() && it != '-' && it != '_',
            "",
        )
    };
    let mut pages = files_below(&repository().join("docs"), "md");
    pages.push(repository().join("README.md"));
    let mut broken = Vec::new();
    for page in pages {
        for link in fs::read_to_string(&page).unwrap().split("](").skip(1) {
            let link = link.split(')').next().unwrap();
            let (file, fragment) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() {
                page.clone()
            } else {
                page.with_file_name(file)
            };
            let text = fs::read_to_string(&target).unwrap_or_default();
            let has_heading = text
                .lines()
                .any(|line| line.starts_with('#') && anchor(line) == fragment);
            if !(link.contains("://") || target.exists() && (fragment.is_empty() || has_heading)) {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert_eq!(broken, [""; 0]);
}

#[test]
fn the_containers_health_check_fails_only_without_a_server() {
    assert!(read("packaging/davkeep.container").contains(r#"HealthCmd=["/davkeep", "health"]"#));
    let server = Davkeep::start(&[]);
    assert_contains(server.run(&["health"]), r#""status": "ok""#);
    server.daemon.signal(Signal::KILL);
    eventually("the check fails", || {
        server.command(&["health"]).status.code() == Some(1)
    });
}

#[test]
fn the_units_pause_before_a_restart() {
    for unit in ["packaging/davkeep.service", "packaging/davkeep.container"] {
        assert_contains(read(unit), "\nRestart=on-failure\nRestartSec=2\n");
    }
    assert_contains(
        read("packaging/davkeep.service"),
        "\nStartLimitIntervalSec=0\n",
    );
}

#[test]
fn systemd_waits_until_the_container_listens() {
    assert_contains(read("packaging/davkeep.container"), "\nNotify=true\n");
}
