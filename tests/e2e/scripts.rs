//! The scripts: the first step of `make release-check`, and the tool installer without conda.

use std::collections::HashMap;
use std::fs;
use std::io::{BufRead, BufReader, Cursor, Write};
use std::net::TcpListener;
use std::path::Path;
use std::process::{Command, Output};

use davkeep_tests::{assert_contains, repository, run};
use sha2::{Digest, Sha256};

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

/// The two files of a release, laid out as its maker does.
fn release(folder: &str, name: &str, version: &str, binary: &str) -> [(String, Vec<u8>); 2] {
    let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
    zip.start_file(
        binary,
        zip::write::SimpleFileOptions::default().unix_permissions(0o755),
    )
    .unwrap();
    write!(zip, "#!/bin/sh\necho {name} {version}\n").unwrap();
    let zip = zip.finish().unwrap().into_inner();
    let arch = std::env::consts::ARCH
        .replace("x86_64", "amd64")
        .replace("aarch64", "arm64");
    let archive = format!(
        "{name}_{version}_{}_{arch}.zip",
        std::env::consts::OS.replace("macos", "darwin")
    );
    let sums = format!(
        "{}  {name}_{version}_plan9_386.zip\n{}  {archive}\n",
        "0".repeat(64),
        hex::encode(Sha256::digest(&zip))
    );
    [
        (format!("{folder}/{archive}"), zip),
        (format!("{folder}/{name}_{version}_SHA256SUMS"), sums.into()),
    ]
}

fn install(files: HashMap<String, Vec<u8>>, into: &Path, names: &[&str]) -> Output {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let head: Vec<String> = BufReader::new(&stream)
                .lines()
                .map_while(Result::ok)
                .take_while(|line| !line.is_empty())
                .collect();
            let found = files.get(head[0].split(' ').nth(1).unwrap());
            let status = if found.is_some() {
                "200 OK"
            } else {
                "404 Not Found"
            };
            write!(stream, "HTTP/1.0 {status}\r\n\r\n").unwrap();
            stream.write_all(found.map_or(&[], Vec::as_slice)).unwrap();
        }
    });
    let settings = [
        ("TOOLS_FROM", "releases"),
        ("HASHICORP_RELEASES", &url),
        ("TOFU_RELEASES", &url),
        ("no_proxy", "*"),
    ];
    Command::new(repository().join("scripts/tools"))
        .args(names)
        .envs(settings)
        .env("TOOLS_DIR", into)
        .output()
        .unwrap()
}

#[test]
fn releases_are_verified_and_unpacked_once() {
    let tools = tempfile::TempDir::with_prefix("with space").unwrap();
    let files = [
        release("/terraform/1.15.5", "terraform", "1.15.5", "terraform"),
        release("/v1.11.5", "tofu", "1.11.5", "tofu"),
        release(
            "/terraform-provider-random/3.9.0",
            "terraform-provider-random",
            "3.9.0",
            "terraform-provider-random_v3.9.0_x5",
        ),
    ];
    let names = ["terraform", "tofu", "random"];
    let first = install(files.into_iter().flatten().collect(), tools.path(), &names);
    assert!(first.status.success(), "{first:?}");
    assert_eq!(
        run(&mut Command::new(tools.path().join("bin/tofu"))),
        "tofu 1.11.5\n"
    );
    assert_eq!(
        run(&mut Command::new(tools.path().join("bin/terraform"))),
        "terraform 1.15.5\n"
    );
    assert!(
        tools
            .path()
            .join("plugins/registry.opentofu.org/hashicorp/random/3.9.0")
            .is_dir()
    );

    assert!(
        install(HashMap::new(), tools.path(), &names)
            .status
            .success()
    );
}

#[test]
fn a_tampered_or_missing_release_is_an_error() {
    let tools = tempfile::tempdir().unwrap();
    let mut files = release("/v1.11.5", "tofu", "1.11.5", "tofu");
    files[0].1.push(0);
    assert_contains(
        install(files.into(), tools.path(), &["tofu"]).stderr,
        "does not match its published SHA256SUMS",
    );
    assert_contains(
        install(HashMap::new(), tools.path(), &["tofu"]).stderr,
        "install micromamba",
    );
    assert!(!tools.path().join("bin/tofu").exists());
}
