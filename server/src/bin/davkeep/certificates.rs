//! `davkeep cert` and `davkeep ca`.

use std::io::{Write, stdout};
use std::path::Path;
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use davkeep::{Certificates, Record};
use davkeep_certs::{ADMIN, durable};

use crate::arguments::{CaCommand, CertCommand, IssueFlags};

pub(crate) fn cert(command: CertCommand, state: &Path) -> Result<()> {
    match command {
        CertCommand::Issue(flags) => issue(&flags, state),
        CertCommand::List => list(&Certificates::open(state)?.list()?),
        CertCommand::Revoke { name } => {
            for record in Certificates::open(state)?.revoke(&name)? {
                writeln!(stdout(), "Revoked {name}, serial {}", record.summary.serial)?;
            }
            Ok(())
        }
    }
}

pub(crate) fn ca(command: CaCommand, state: &Path) -> Result<()> {
    let (certificates, mut out) = (Certificates::open(state)?, stdout());
    match command {
        CaCommand::Rotate => writeln!(
            out,
            "Made CA {} beside the old one. Certificates of both are good.\n\
             Next: give every client the new {} and a new certificate from `davkeep cert issue`.\n\
             When `davkeep cert list` shows none that you need on the old CA, run `davkeep ca retire`.",
            certificates.rotate()?,
            state.join("ca.crt").display()
        )?,
        CaCommand::Retire => {
            let stranded = certificates.retire()?;
            writeln!(out, "Retired the old CA. Clients that trust only that one can no longer connect.")?;
            for record in stranded {
                writeln!(out, "{} had no certificate from the new CA, and needs one now.", name(&record))?;
            }
        }
    }
    Ok(())
}

fn issue(flags: &IssueFlags, state: &Path) -> Result<()> {
    let IssueFlags { name, out, ttl, p12, csr } = flags;
    let request = csr
        .as_ref()
        .map(|path| std::fs::read(path).with_context(|| format!("cannot read {}", path.display())))
        .transpose()?;
    let is_new = Certificates::open(state).is_err();
    let certificates = Certificates::create(state)?;
    durable::create_folder(out)?;
    let (folder, own) = (out.canonicalize()?, state.canonicalize()?);
    ensure!(
        folder != own && !folder.starts_with(own.join("ca")),
        "--out would overwrite the server's own files; choose another folder"
    );

    let issued = certificates.issue(name, *ttl, request.as_deref())?;
    let mut files: Vec<(String, Vec<u8>)> = Vec::new();
    files.extend(issued.key.clone().map(|key| (format!("{name}.key"), key.into())));
    files.push((format!("{name}.crt"), issued.certificate.clone().into()));
    files.extend(p12.then(|| issued.pkcs12().map(|bytes| (format!("{name}.p12"), bytes))).transpose()?);
    files.extend((name != "ca").then(|| ("ca.crt".to_owned(), issued.authorities.clone().into())));

    let mut text = String::new();
    if is_new {
        text += &format!(
            "Made a new CA in {}. If your server has another state folder, give that with --state.\n",
            state.display()
        );
    }
    text += &format!("Issued {name}, good until {}:\n", date(issued.summary.not_after));
    for (file, content) in files {
        durable::write(&out.join(&file), content)?;
        text += &format!("  {}\n", out.join(file).display());
    }
    if name != ADMIN {
        text += &format!(
            "\nIt has no access until a rule grants it. Put one like this in the server's --config file, and send SIGHUP:\n\n\
             [[allow]]\nwho = \"cert:{name}\"\npath = \"/hosts/{name}\"\naccess = \"read\"\n"
        );
    }
    Ok(stdout().write_all(text.as_bytes())?)
}

fn list(records: &[Record]) -> Result<()> {
    let width = records.iter().map(|record| name(record).len()).fold(4, usize::max);
    writeln!(stdout(), "{:width$}  {:32}  {:20}  CA  STATUS", "NAME", "SERIAL", "EXPIRES")?;
    for record in records {
        let status = match record.authority {
            _ if record.revoked => "revoked",
            None => "retired",
            Some(_) if record.is_valid() => "valid",
            Some(_) => "expired",
        };
        let ca = record.authority.map_or("-".to_owned(), |number| number.to_string());
        writeln!(
            stdout(),
            "{:width$}  {}  {}  {ca:2}  {status}",
            name(record),
            record.summary.serial,
            date(record.summary.not_after)
        )?;
    }
    Ok(())
}

fn name(record: &Record) -> &str {
    record.summary.name.as_deref().unwrap_or_default()
}

fn date(time: SystemTime) -> impl std::fmt::Display {
    humantime::format_rfc3339_seconds(time)
}
