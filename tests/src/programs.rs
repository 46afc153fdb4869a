//! Finds and runs the programs that the tests need.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .parent()
        .expect("the tests are in the repository")
}

/// The path of one of our binaries. Cargo does not build another package's binaries for a test,
/// so the first call does.
///
/// `DAVKEEP_BINARIES` names a folder with other binaries to use. That shows whether a new test
/// fails on an earlier release.
pub fn binary(name: &str) -> PathBuf {
    if let Some(folder) = std::env::var_os("DAVKEEP_BINARIES") {
        return Path::new(&folder).join(name);
    }
    static BUILT: LazyLock<HashMap<String, PathBuf>> = LazyLock::new(|| {
        let mut cargo = Command::new(env!("CARGO"));
        // With the whole workspace, features resolve as they did for the tests, so nothing is built
        // twice.
        cargo
            .args([
                "build",
                "--workspace",
                "--message-format=json-render-diagnostics",
            ])
            .current_dir(repository());
        if !cfg!(debug_assertions) {
            cargo.arg("--release");
        }
        // Some build scripts run again when these differ from the outer build's.
        for (name, _) in std::env::vars() {
            if name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_") {
                cargo.env_remove(name);
            }
        }
        let artifact = |line: &str| {
            let message: serde_json::Value = serde_json::from_str(line).ok()?;
            Some((
                message["target"]["name"].as_str()?.to_owned(),
                message["executable"].as_str()?.into(),
            ))
        };
        run(&mut cargo).lines().filter_map(artifact).collect()
    });
    BUILT[name].clone()
}

/// The provider as the CLIs get it: a script that starts our build.
///
/// A CLI hashes a provider's file at each command, and an unoptimised build is large. The programs
/// of `DAVKEEP_BINARIES` are run as users run them, since the benchmark times them.
pub(crate) fn provider() -> &'static Path {
    static PROVIDER: LazyLock<PathBuf> = LazyLock::new(|| {
        let program = binary("terraform-provider-remotefs");
        if std::env::var_os("DAVKEEP_BINARIES").is_some() {
            return program;
        }
        let script = program.with_extension("sh");
        let quoted = program.to_string_lossy().replace('\'', r"'\''");
        // If this process wrote the file, another thread's fork could inherit the open descriptor,
        // and running the script would fail with ETXTBSY.
        let write = r#"printf %s "$1" >"$0.$$"; chmod +x "$0.$$"; mv "$0.$$" "$0""#;
        run(Command::new("sh")
            .args(["-ec", write])
            .arg(&script)
            .arg(format!("#!/bin/sh\nexec '{quoted}' \"$@\"\n")));
        script
    });
    &PROVIDER
}

/// The folder of pinned tools, which the first call fills.
pub fn tools() -> &'static Path {
    static TOOLS: LazyLock<PathBuf> = LazyLock::new(|| {
        run(Command::new(repository().join("scripts/tools")).env_remove("TOOLS_DIR"));
        repository().join(".tools")
    });
    &TOOLS
}

/// A program that `make interop` provides: one that it unpacked, or else an installed one.
pub fn system(name: &str) -> Command {
    let folders = [
        repository().join(".tools/debian/usr/sbin"),
        repository().join(".tools/bin"),
        "/usr/sbin".into(),
    ];
    for folder in folders {
        let path = folder.join(name);
        if path.exists() {
            return Command::new(path);
        }
    }
    Command::new(name)
}

/// Runs a command that must succeed, and returns what it printed.
#[track_caller]
pub fn run(command: &mut Command) -> String {
    let output = match command.output() {
        Ok(output) => output,
        Err(error) => {
            panic!(
                "cannot run {:?}: {error}. If it is missing, `make interop` installs it",
                command.get_program()
            )
        }
    };
    let stdout = String::from_utf8_lossy(&output.stdout);
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(
        output.status.success(),
        "{command:?}: {}\n{stdout}{stderr}",
        output.status
    );
    stdout.into_owned()
}

/// Runs a command that must fail with code 1, and returns its error.
#[track_caller]
pub fn error_of(mut command: Command) -> String {
    let output = command.output().unwrap();
    assert_eq!(output.status.code(), Some(1), "{output:?}");
    assert!(output.stdout.is_empty(), "{output:?}");
    String::from_utf8(output.stderr).unwrap()
}

/// The command `davkeep`, to be run in `folder`.
pub fn davkeep_in(folder: &Path, arguments: &[&str]) -> Command {
    let mut command = Command::new(binary("davkeep"));
    command.current_dir(folder).args(arguments);
    command
}

/// Runs a script that must succeed, and returns what it printed.
#[track_caller]
pub fn shell_in(folder: &Path, script: &str) -> String {
    run(Command::new("sh").args(["-ec", script]).current_dir(folder))
}

/// `davkeep-test`, with the pinned CLIs and providers.
pub fn davkeep_test() -> Command {
    let mut command = Command::new(binary("davkeep-test"));
    command
        .env("DAVKEEP_TERRAFORM", tools().join("bin/terraform"))
        .env("DAVKEEP_TOFU", tools().join("bin/tofu"))
        .env("DAVKEEP_PROVIDER", provider())
        .env("DAVKEEP_MIRROR", tools().join("plugins"));
    command
}
