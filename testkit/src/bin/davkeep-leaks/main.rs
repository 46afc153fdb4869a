//! The leak scan, for any Terraform folder.

mod arguments;

use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

use clap::Parser;
use davkeep_testkit::{Error, Report, Result, Scan, Secret};

use crate::arguments::Arguments;

const EXIT_LEAK: u8 = 1;
/// An error, or a scan that found no leak but proves nothing.
const EXIT_ERROR: u8 = 2;

fn main() -> ExitCode {
    let report = match search(&Arguments::parse()) {
        Ok(report) => report,
        Err(error) => {
            note(&error.to_string());
            return ExitCode::from(EXIT_ERROR);
        }
    };
    for leak in &report.leaks {
        // A closed pipe does not change the exit status.
        if writeln!(io::stdout(), "{leak}").is_err() {
            break;
        }
    }
    for skipped in &report.skipped {
        note(&format!("skipped {skipped}"));
    }
    for unsearched in &report.unsearched {
        note(&format!("cannot search {unsearched}"));
    }
    note(&format!(
        "searched {} ({} bytes)",
        count(report.files, "file"),
        report.bytes
    ));

    if !report.leaks.is_empty() {
        ExitCode::from(EXIT_LEAK)
    } else if !report.unsearched.is_empty() {
        note("the scan is incomplete; to accept that for a path, name it with --exclude");
        ExitCode::from(EXIT_ERROR)
    } else if report.bytes == 0 {
        note("nothing was searched; check the paths and any --exclude");
        ExitCode::from(EXIT_ERROR)
    } else {
        ExitCode::SUCCESS
    }
}

fn search(arguments: &Arguments) -> Result<Report> {
    let mut secrets = Vec::new();
    for path in &arguments.secret_file {
        secrets.push(Secret::from_file(path)?);
    }
    for name in &arguments.secret_env {
        secrets.push(from_env(name)?);
    }
    for folder in &arguments.secrets_in {
        secrets.extend(from_folder(folder)?);
    }
    if arguments.values {
        secrets = secrets.into_iter().map(Secret::with_values).collect();
    }
    if arguments.digests {
        secrets = secrets.into_iter().map(Secret::with_digests).collect();
    }
    let mut scan = Scan::new(secrets);
    for glob in &arguments.exclude {
        scan = scan.exclude(glob);
    }
    scan.search(&arguments.paths)
}

fn from_env(name: &str) -> Result<Secret> {
    let value = std::env::var_os(name).unwrap_or_default();
    let secret = Secret::from(value.as_encoded_bytes());
    if !secret.is_empty() {
        return Ok(secret);
    }
    // `--secret-env $TOKEN` is an easy mistake, and then the name is the secret. So the message
    // shows only what looks like the name of a variable.
    let is_upper_case = name
        .bytes()
        .all(|byte| byte.is_ascii_uppercase() || byte == b'_');
    let is_safe_to_show = is_upper_case || name.starts_with("TF_VAR_");
    let shown = if is_safe_to_show {
        name
    } else {
        "of --secret-env"
    };
    Err(Error::Missing(format!(
        "the variable {shown} is empty or not set; give its name, not its value"
    )))
}

fn from_folder(folder: &Path) -> Result<Vec<Secret>> {
    let mut secrets = Vec::new();
    for entry in walkdir::WalkDir::new(folder).follow_links(true) {
        let entry =
            entry.map_err(|error| Error::Missing(format!("cannot read the secrets: {error}")))?;
        if entry.file_type().is_file() {
            secrets.push(Secret::from_file(entry.path())?);
        }
    }
    let files = secrets.len();
    secrets.retain(|secret| !secret.is_empty());
    if secrets.is_empty() {
        return Err(Error::Missing(format!(
            "{} holds no secret, so there is nothing to search for",
            folder.display()
        )));
    }
    note(&format!(
        "read {} from the {} in {}",
        count(secrets.len(), "secret"),
        count(files, "file"),
        folder.display()
    ));
    Ok(secrets)
}

fn count(number: usize, noun: &str) -> String {
    let plural = if number == 1 { "" } else { "s" };
    format!("{number} {noun}{plural}")
}

fn note(text: &str) {
    let _ = writeln!(io::stderr(), "davkeep-leaks: {text}");
}
