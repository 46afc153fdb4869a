//! The first step of `make release-check`.

use std::fs;
use std::process::{Command, Output};

use davkeep_tests::{assert_contains, repository, run};

/// Runs the check in a repository whose last release is 0.9.0.
fn check_version(version: &str, changelog: &str) -> Output {
    let folder = tempfile::tempdir().unwrap();
    let script = r#"
        manifest() { printf '[workspace.package]\nversion = "%s"\n' $1 >Cargo.toml; }
        manifest 0.9.0; git init -q; git add .
        git -c user.name=a -c user.email=a@example.test -c commit.gpgsign=false commit -qm Release
        mkdir scripts; cp "$0" scripts; git rev-parse HEAD >scripts/last-release
        manifest $1"#;
    run(Command::new("sh")
        .args(["-ec", script])
        .arg(repository().join("scripts/check-version"))
        .arg(version)
        .current_dir(&folder));
    fs::write(folder.path().join("CHANGELOG.md"), changelog).unwrap();
    let mut check = Command::new(folder.path().join("scripts/check-version"));
    check.output().unwrap()
}

#[test]
fn a_higher_version_with_its_section_passes() {
    let output = check_version("0.10.0", "# Changes\n\n## 0.10.0\n\n## 0.9.0\n");
    assert!(output.status.success(), "{output:?}");
}

#[test]
fn a_version_that_has_not_risen_fails() {
    for version in ["0.9.0", "0.8.1"] {
        let output = check_version(version, &format!("## {version}\n"));
        assert!(!output.status.success());
        assert_contains(output.stderr, "is 0.9.0. Raise it");
    }
}

#[test]
fn a_version_without_its_section_fails() {
    let output = check_version("0.9.1", "## 0.9.10\n\n## 0.9.0\n");
    assert!(!output.status.success());
    assert_contains(output.stderr, "no section \"## 0.9.1\"");
}
