//! `davkeep cert` and `davkeep ca`.

use std::collections::HashSet;
use std::io::{Write, stdout};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result, bail, ensure};
use davkeep::{CertificateRecord, Certificates, OpenInvitation};
use davkeep_certs::ADMIN;
use davkeep_client::identities::InviteRequest;
use davkeep_disk::{durable, text};
use serde::Serialize;

use crate::admin::{self, print_json};
use crate::arguments::{
    CaCommand, CertCommand, InviteFlags, IssueFlags, STATE_VARIABLE, StateFlag,
};

pub(crate) fn cert(command: CertCommand, state_flag: &StateFlag) -> Result<()> {
    let state = state_flag.folder()?;
    // The variable names the state of a server that existed. If that folder is gone, a new CA in
    // its place would help nobody.
    if state_flag.inherited().is_some() {
        Certificates::open(&state)
            .with_context(|| format!("cannot use the folder that {STATE_VARIABLE} names"))?;
    }
    match command {
        CertCommand::Issue(flags) => issue(&flags, &state),
        CertCommand::Invite(flags) => invite(flags, &state),
        CertCommand::List { json } => list(&state, json),
        CertCommand::Revoke { name, serial } => revoke(name, serial, &state),
    }
}

pub(crate) fn ca(command: CaCommand, state: &Path) -> Result<()> {
    let certificates = Certificates::open(state)?;
    match command {
        CaCommand::Rotate => {
            let number = certificates.rotate()?;
            writeln!(
                stdout(),
                "Made CA {number} beside the old one. Certificates of both are good.\n\
                 Enrolled hosts that run `davkeep pull --watch` move to it by themselves.\n\
                 Next: give every other client the new {} and a new certificate from \
                 `davkeep cert issue`. Take a new backup of the state folder.\n\
                 When `davkeep cert list` shows none that you need on the old CA, run \
                 `davkeep ca retire`.",
                state.join("ca.crt").display()
            )?;
        }
        CaCommand::Retire { force } => {
            let locked_out = if force {
                certificates.force_retire()?
            } else {
                certificates.retire()?
            };
            writeln!(
                stdout(),
                "Retired the old CA. Clients that trust only that one can no longer connect."
            )?;
            for record in locked_out {
                writeln!(
                    stdout(),
                    "{} had no certificate from the new CA, and needs one now.",
                    name_of(&record)
                )?;
            }
        }
    }
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn invite(flags: InviteFlags, state: &Path) -> Result<()> {
    let ttl = flags.ttl.map(humantime::format_duration);
    let request = InviteRequest {
        name: flags.name,
        groups: flags.groups.into_iter().collect(),
        ttl: ttl.map(|ttl| ttl.to_string()),
    };
    let created = admin::connect(state)?.invite(&request).await?;
    admin::print_json(&created.invitation)
}

fn issue(flags: &IssueFlags, state: &Path) -> Result<()> {
    let name = &flags.name;
    let p12_password = match &flags.p12_password_file {
        Some(path) => Some(read_password(path)?),
        None if flags.p12 => Some(String::new()),
        None => None,
    };
    let signing_request = flags.csr.as_deref().map(read_file).transpose()?;
    let is_new_ca = Certificates::open(state).is_err();
    let certificates = Certificates::create(state)?;
    create_output_folder(&flags.out, state)?;

    let issued = certificates.issue(name, flags.ttl, signing_request.as_deref())?;
    let mut files: Vec<(PathBuf, Vec<u8>)> = Vec::new();
    let path_for = |extension: &str| flags.out.join(format!("{name}.{extension}"));
    if let Some(key) = &issued.key {
        files.push((path_for("key"), key.clone().into()));
    }
    files.push((path_for("crt"), issued.certificate.clone().into()));
    if let Some(password) = p12_password {
        files.push((path_for("p12"), issued.pkcs12_with_password(&password)?));
    }
    // For a client that is called "ca", this would overwrite its own certificate.
    if name != "ca" {
        files.push((flags.out.join("ca.crt"), issued.authorities.clone().into()));
    }

    let mut report = String::new();
    if is_new_ca {
        report += &format!(
            "Made a new CA in {}. If your server has another state folder, give that with \
             --state.\n",
            state.display()
        );
    }
    let expires = format_date(issued.summary.not_after);
    report += &format!("Issued {name}, good until {expires}:\n");
    for (path, _) in &files {
        report += &format!("  {}\n", path.display());
    }
    if name != ADMIN && matches!(certificates.config_file(), Ok(None)) {
        report += "\nThe running server has no --config file, so it lets only admin in. For your own \
                   browser, issue the name admin. For anyone else, restart it with --config.\n";
    }
    if name != ADMIN {
        report += &rule_advice(name);
    }

    // They are written together, or a full disk could leave a new key beside an old certificate.
    durable::write_all(files)
        .context("the certificate was signed and is listed, but nobody has it; issue it again")?;
    stdout().write_all(report.as_bytes())?;
    Ok(())
}

fn create_output_folder(out: &Path, state: &Path) -> Result<()> {
    durable::create_folder(out)?;
    let out = out.canonicalize()?;
    let state = state.canonicalize()?;
    ensure!(
        out != state && !out.starts_with(state.join("ca")),
        "--out would overwrite the server's own files; choose another folder"
    );
    Ok(())
}

fn rule_advice(name: &str) -> String {
    format!(
        "\nIt may do what the rules in the server's --config file grant to cert:{name} or to \
         cert:*.\n\
         If no rule covers it yet, add one like this, and send SIGHUP:\n\n\
         [[allow]]\nwho = \"cert:{name}\"\npath = \"/hosts/{name}\"\naccess = \"read\"\n"
    )
}

fn read_file(path: &Path) -> Result<Vec<u8>> {
    std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}

fn read_password(path: &Path) -> Result<String> {
    let content = text::read(path)?;
    let password = content.lines().next().unwrap_or_default();
    ensure!(
        !password.is_empty(),
        "the first line of {} is empty; write the password there",
        path.display()
    );
    Ok(password.to_owned())
}

fn revoke(name: Option<String>, serial: Option<String>, state: &Path) -> Result<()> {
    let certificates = Certificates::open(state)?;
    // A damaged record must not prevent the revocation, which warns of it.
    let open_invitations = || certificates.invitations().unwrap_or_default();
    let mut invitations = open_invitations();
    let (records, criterion) = match &serial {
        Some(serial) => {
            let record = certificates.revoke_serial(serial)?;
            (Vec::from_iter(record), format!("with the serial {serial}"))
        }
        None => {
            let name = name.as_deref().unwrap_or_default();
            // Rules and the audit record spell it so.
            let name = name.strip_prefix("cert:").unwrap_or(name);
            (certificates.revoke(name)?, format!("to {name:?}"))
        }
    };
    let still_open: HashSet<String> = open_invitations().into_iter().map(|open| open.id).collect();
    invitations.retain(|open| !still_open.contains(&open.id) && open.expires > SystemTime::now());

    for invitation in &invitations {
        writeln!(stdout(), "Revoked the invitation of {}", invitation.name)?;
    }
    for record in &records {
        let serial = &record.summary.serial;
        writeln!(stdout(), "Revoked {}, serial {serial}", name_of(record))?;
    }
    if let Some(name) = &name
        && let Some(file) = certificates.password_file_with(name)
    {
        bail!(
            "the revocation is stored, but user:{name} still gets in with a password; take that line out of {}",
            file.display()
        );
    }
    ensure!(
        !records.is_empty() || !invitations.is_empty(),
        "by the state folder's records, no certificate was issued {criterion}.{} The revocation \
         is stored, in case a restore has lost the record. It ends no password, and no \
         certificate of [client_cas]",
        suggestion(&certificates, name.as_deref(), serial.as_deref()).unwrap_or_default()
    );
    Ok(())
}

fn suggestion(
    certificates: &Certificates,
    name: Option<&str>,
    serial: Option<&str>,
) -> Option<String> {
    let records = certificates.list().ok()?.into_iter().map(Row::from);
    let rows = records.chain(certificates.invitations().ok()?.into_iter().map(Row::from));
    let known = rows.map(|row| if name.is_some() { row.name } else { row.serial });
    let typed = name.or(serial)?;
    let nearest = known.min_by_key(|known| strsim::damerau_levenshtein(typed, known))?;
    Some(format!(" The nearest is {nearest}."))
}

fn name_of(record: &CertificateRecord) -> &str {
    record.summary.name.as_deref().unwrap_or_default()
}

fn format_date(time: SystemTime) -> impl std::fmt::Display {
    humantime::format_rfc3339_seconds(time)
}

/// A certificate, or an open invitation.
#[derive(Serialize)]
struct Row {
    name: String,
    /// An invitation has its ID here.
    serial: String,
    /// RFC 3339.
    expires: String,
    /// The number of the CA that signed it, while that CA is in use.
    ca: Option<u32>,
    status: &'static str,
    /// Whether it belongs to an enrolled host, and so renews itself.
    enrolled: bool,
}

#[tokio::main(flavor = "current_thread")]
async fn list(state: &Path, json: bool) -> Result<()> {
    let certificates = Certificates::open(state)?;
    let mut invitations = certificates.invitations()?;
    // Only the running server knows whether an invitation's creator still has the right to it.
    if !invitations.is_empty()
        && let Ok(api) = admin::connect(state)
        && let Ok(mut ended) = api.identities().await
    {
        ended.retain(|identity| identity.ended.is_some());
        let ended: HashSet<String> = ended.into_iter().map(|identity| identity.id).collect();
        invitations.retain(|invitation| !ended.contains(&invitation.id));
    }
    let mut rows: Vec<Row> = certificates.list()?.into_iter().map(Row::from).collect();
    rows.extend(invitations.into_iter().map(Row::from));
    let superseded = certificates.superseded()?;
    for row in rows
        .iter_mut()
        .filter(|row| row.status == "valid" && superseded.contains(&row.serial))
    {
        row.status = "superseded";
        tracing::warn!(
            "{} has enrolled again; `davkeep cert revoke --serial {}` ends only its older enrolment",
            row.name,
            row.serial
        );
    }
    rows.sort_by_key(|row| row.name.clone());
    if json {
        return print_json(&rows);
    }

    let name_lengths = rows.iter().map(|row| row.name.len());
    let width = name_lengths.fold("NAME".len(), usize::max);
    let mut out = stdout().lock();
    writeln!(
        out,
        "{:width$}  {:32}  {:20}  CA  STATUS",
        "NAME", "SERIAL", "EXPIRES"
    )?;
    for row in rows {
        let ca = row.ca.map_or("-".to_owned(), |number| number.to_string());
        writeln!(
            out,
            "{:width$}  {}  {}  {ca:2}  {}",
            row.name, row.serial, row.expires, row.status
        )?;
    }
    Ok(())
}

impl From<CertificateRecord> for Row {
    fn from(record: CertificateRecord) -> Self {
        let status = if record.revoked {
            "revoked"
        } else if record.authority.is_none() {
            "retired"
        } else if record.is_valid() {
            "valid"
        } else {
            "expired"
        };
        let summary = record.summary;
        Self {
            name: summary.name.unwrap_or_default(),
            serial: summary.serial,
            expires: humantime::format_rfc3339_seconds(summary.not_after).to_string(),
            ca: record.authority,
            status,
            enrolled: summary.enrolment.is_some(),
        }
    }
}

impl From<OpenInvitation> for Row {
    fn from(invitation: OpenInvitation) -> Self {
        Self {
            name: invitation.name,
            serial: invitation.id,
            expires: humantime::format_rfc3339_seconds(invitation.expires).to_string(),
            ca: None,
            status: "invited",
            enrolled: false,
        }
    }
}
