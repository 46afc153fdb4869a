//! `davkeep cert list`.

use std::io::{Write, stdout};

use anyhow::Result;
use davkeep::{Certificates, OpenInvitation, Record};
use serde::Serialize;

use crate::admin::print_json;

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

pub(crate) fn list(certificates: &Certificates, json: bool) -> Result<()> {
    let mut rows: Vec<Row> = certificates.list()?.into_iter().map(Row::from).collect();
    rows.extend(certificates.invitations()?.into_iter().map(Row::from));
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

impl From<Record> for Row {
    fn from(record: Record) -> Self {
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
