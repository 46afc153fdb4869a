//! The leak scan, for any Terraform folder.

mod arguments;

use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::ExitCode;

use clap::Parser;
use davkeep_testkit::{Error, Report, Result, Scan, Secret};

use crate::arguments::Arguments;

fn main() -> ExitCode {
    let report = match search(&Arguments::parse()) {
        Ok(report) => report,
        Err(error) => {
            note(&error.to_string());
            return ExitCode::from(2);
        }
    };
    // A closed pipe changes nothing about the verdict.
    let _ = report
        .leaks
        .iter()
        .try_for_each(|leak| writeln!(io::stdout(), "{leak}"));
    report
        .skipped
        .iter()
        .for_each(|it| note(&format!("skipped {it}")));
    report
        .unsearched
        .iter()
        .for_each(|it| note(&format!("cannot search {it}")));
    note(&format!(
        "searched {} ({} bytes)",
        count(report.files, "file"),
        report.bytes
    ));

    if !report.leaks.is_empty() {
        ExitCode::from(1)
    } else if !report.unsearched.is_empty() {
        note("the scan is incomplete; to accept that for a path, name it with --exclude");
        ExitCode::from(2)
    } else if report.bytes == 0 {
        note("nothing was searched; check the paths and any --exclude");
        ExitCode::from(2)
    } else {
        ExitCode::SUCCESS
    }
}

fn search(arguments: &Arguments) -> Result<Report> {
    let mut secrets = arguments
        .secret_file
        .iter()
        .map(Secret::from_file)
        .collect::<Result<Vec<_>>>()?;
    for name in &arguments.secret_env {
        secrets.push(from_env(name)?);
    }
    for folder in &arguments.secrets_in {
        secrets.extend(from_folder(folder)?);
    }
    let secrets = (secrets.into_iter())
        .map(|secret| {
            if arguments.values {
                secret.with_values()
            } else {
                secret
            }
        })
        .map(|secret| {
            if arguments.digests {
                secret.with_digests()
            } else {
                secret
            }
        });
    arguments
        .exclude
        .iter()
        .fold(Scan::new(secrets), |scan, glob| scan.exclude(glob))
        .search(&arguments.paths)
}

fn from_env(name: &str) -> Result<Secret> {
    let secret = std::env::var_os(name).map(|value| Secret::from(value.as_bytes()));
    secret.filter(|secret| !secret.is_empty()).ok_or_else(|| {
        // `--secret-env $TOKEN` is an easy slip, and then the name is the secret.
        let is_usual = name.starts_with("TF_VAR_")
            || name.bytes().all(|it| it.is_ascii_uppercase() || it == b'_');
        let shown = if is_usual { name } else { "of --secret-env" };
        Error::Missing(format!(
            "the variable {shown} is empty or not set; give its name, not its value"
        ))
    })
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
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

fn note(text: &str) {
    let _ = writeln!(io::stderr(), "davkeep-leaks: {text}");
}
