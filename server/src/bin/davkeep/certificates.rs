//! `davkeep cert` and `davkeep ca`.

use std::io::{Write, stdout};
use std::path::Path;
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use davkeep::{Certificates, Record};
use davkeep_certs::ADMIN;
use davkeep_disk::{durable, text};

use crate::arguments::{CaCommand, CertCommand, IssueFlags, STATE_VARIABLE, StateFlag};

pub(crate) fn cert(command: CertCommand, flag: &StateFlag) -> Result<()> {
    let state = &flag.folder()?;
    // The variable is about a server that exists. Once that is gone, a new CA in its place helps nobody.
    if flag.inherited().is_some() {
        Certificates::open(state)
            .with_context(|| format!("cannot use the folder that {STATE_VARIABLE} names"))?;
    }
    match command {
        CertCommand::Issue(flags) => issue(&flags, state),
        CertCommand::List => list(&Certificates::open(state)?.list()?),
        CertCommand::Revoke {
            serial: Some(serial),
            ..
        } => report_revoked(
            Certificates::open(state)?
                .revoke_serial(&serial)?
                .as_slice(),
            &format!("with the serial {serial}"),
        ),
        CertCommand::Revoke { name, .. } => {
            let name = name.unwrap_or_default();
            report_revoked(
                &Certificates::open(state)?.revoke(&name)?,
                &format!("to {name:?}"),
            )
        }
    }
}

fn report_revoked(records: &[Record], which: &str) -> Result<()> {
    if records.is_empty() {
        tracing::warn!(
            "by the state folder's records, no certificate was issued {which}; check the spelling with `davkeep cert list`. \
             If a restore from a backup has lost the record, that certificate is refused from now on. \
             Clients of [client_cas] and password users are not affected"
        );
    }
    for record in records {
        writeln!(
            stdout(),
            "Revoked {}, serial {}",
            name(record),
            record.summary.serial
        )?;
    }
    Ok(())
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
            writeln!(
                out,
                "Retired the old CA. Clients that trust only that one can no longer connect."
            )?;
            for record in stranded {
                writeln!(
                    out,
                    "{} had no certificate from the new CA, and needs one now.",
                    name(&record)
                )?;
            }
        }
    }
    Ok(())
}

fn issue(flags: &IssueFlags, state: &Path) -> Result<()> {
    let IssueFlags {
        name,
        out,
        ttl,
        p12,
        p12_password_file,
        csr,
    } = flags;
    let password = p12_password_file
        .as_deref()
        .map(read_password)
        .transpose()?
        .or_else(|| p12.then(String::new));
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
    files.extend(
        issued
            .key
            .clone()
            .map(|key| (format!("{name}.key"), key.into())),
    );
    files.push((format!("{name}.crt"), issued.certificate.clone().into()));
    files.extend(
        password
            .map(|password| {
                issued
                    .pkcs12_with_password(&password)
                    .map(|bytes| (format!("{name}.p12"), bytes))
            })
            .transpose()?,
    );
    files.extend((name != "ca").then(|| ("ca.crt".to_owned(), issued.authorities.clone().into())));

    let mut text = String::new();
    if is_new {
        text += &format!(
            "Made a new CA in {}. If your server has another state folder, give that with --state.\n",
            state.display()
        );
    }
    text += &format!(
        "Issued {name}, good until {}:\n",
        date(issued.summary.not_after)
    );
    text.extend(
        files
            .iter()
            .map(|(file, _)| format!("  {}\n", out.join(file).display())),
    );
    // Together, or a full disk could leave a new key beside an old certificate.
    durable::write_all(
        files
            .into_iter()
            .map(|(file, content)| (out.join(file), content)),
    )
    .context("the certificate was signed and is listed, but nobody has it; issue it again")?;
    if name != ADMIN {
        text += &format!(
            "\nIt may do what the rules in the server's --config file grant to cert:{name} or to cert:*.\n\
             If no rule covers it yet, add one like this, and send SIGHUP:\n\n\
             [[allow]]\nwho = \"cert:{name}\"\npath = \"/hosts/{name}\"\naccess = \"read\"\n"
        );
    }
    Ok(stdout().write_all(text.as_bytes())?)
}

fn read_password(path: &Path) -> Result<String> {
    let password = text::read(path)?
        .lines()
        .next()
        .unwrap_or_default()
        .to_owned();
    ensure!(
        !password.is_empty(),
        "the first line of {} is empty; write the password there",
        path.display()
    );
    Ok(password)
}

fn list(records: &[Record]) -> Result<()> {
    let width = records
        .iter()
        .map(|record| name(record).len())
        .fold(4, usize::max);
    writeln!(
        stdout(),
        "{:width$}  {:32}  {:20}  CA  STATUS",
        "NAME",
        "SERIAL",
        "EXPIRES"
    )?;
    for record in records {
        let status = match record.authority {
            _ if record.revoked => "revoked",
            None => "retired",
            Some(_) if record.is_valid() => "valid",
            Some(_) => "expired",
        };
        let ca = record
            .authority
            .map_or("-".to_owned(), |number| number.to_string());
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
