//! The leak scan, for any Terraform folder.

mod arguments;
mod elsewhere;

use std::collections::BTreeSet;
use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Parser;
use davkeep_testkit::{Error, Leak, Report, Result, Scan, Secret};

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
    if arguments.digests {
        secrets = secrets.into_iter().map(Secret::with_digests).collect();
    }
    let has_secrets = !secrets.is_empty();
    let mut scan = Scan::new(secrets);
    if !has_secrets || !arguments.secrets_in.is_empty() {
        scan = scan.sensitive_values();
    }
    for glob in &arguments.exclude {
        scan = scan.exclude(glob);
    }
    let mut report = scan.search(&arguments.paths)?;
    if !has_secrets && report.states == 0 && report.unsearched.is_empty() {
        return Err(Error::Missing(
            "no state or plan was found, and no secret was given".to_owned(),
        ));
    }
    drop_uploads_of_sources(&mut report, &arguments.secrets_in);
    report
        .leaks
        .retain(|leak| !arguments.allow.iter().any(|pattern| leak.is_at(pattern)));
    report.unsearched.extend(elsewhere::states(arguments));
    Ok(report)
}

/// An upload that the configuration spells out, or that is a copy of one of its files, is no secret.
fn drop_uploads_of_sources(report: &mut Report, folders: &[PathBuf]) {
    let is_source = |leak: &Leak, upload: &str| {
        let endings = [".tf", ".tf.json", ".tofu", ".tftpl"];
        let is_copy =
            || fs::read(&leak.place).is_ok_and(|it| fs::read(upload).is_ok_and(|own| own == it));
        endings.iter().any(|ending| leak.place.ends_with(ending)) || is_copy()
    };
    let mut harmless = BTreeSet::new();
    for leak in &report.leaks {
        if let Some(upload) = &leak.source
            && folders
                .iter()
                .any(|folder| Path::new(upload).starts_with(folder))
            && is_source(leak, upload)
            && harmless.insert(upload.clone())
        {
            note(&format!(
                "{upload} counts as no secret, because {} has it",
                leak.place
            ));
        }
    }
    report
        .leaks
        .retain(|leak| !leak.source.as_ref().is_some_and(|it| harmless.contains(it)));
}

fn from_env(name: &str) -> Result<Secret> {
    let value = std::env::var_os(name).unwrap_or_default();
    let secret = Secret::from(value.as_encoded_bytes()).named(format!("${name}"));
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
