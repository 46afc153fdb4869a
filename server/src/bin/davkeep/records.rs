//! `davkeep history`, `restore` and `audit`.

use std::io::{self, BufWriter, Write, stdout};
use std::path::Path;
use std::time::SystemTime;

use anyhow::{Result, bail};
use davkeep::{AuditEvent, AuditQuery, Error, Records, Version};
use davkeep_client::RestoreRequest;
use humantime::format_rfc3339_seconds;
use serde_json::{Value, json};

use crate::admin::{connect, print_json};
use crate::arguments::{AuditFlags, HistoryFlags};

pub(crate) fn history(flags: &HistoryFlags) -> Result<()> {
    let records = Records::open(&flags.state.folder()?)?;
    if flags.purge {
        let count = records.purge(&flags.path)?;
        if count == 0 {
            let known = records
                .versions("/")?
                .into_iter()
                .map(|version| version.path);
            let nearest = known.min_by_key(|known| strsim::damerau_levenshtein(&flags.path, known));
            let hint = nearest.map(|path| format!("; the nearest path that has one is {path}"));
            bail!(
                "{} has no old version, so nothing was removed{}",
                flags.path,
                hint.unwrap_or_default()
            );
        }
        if flags.json {
            return print_json(&json!({ "purged": count }));
        }
        return Ok(writeln!(stdout(), "Removed {count} old version(s).")?);
    }
    let versions = records.versions(&flags.path)?;
    if flags.json {
        return print_json(&Value::from_iter(versions.iter().map(version_as_json)));
    }
    if versions.is_empty() {
        let text = "No old version. The server keeps them only below the paths in [history].";
        return Ok(writeln!(stdout(), "{text}")?);
    }
    let mut out = stdout().lock();
    writeln!(
        out,
        "VERSION  {:20}  {:20}  {:>10}  PATH",
        "REPLACED", "BY", "SIZE"
    )?;
    for Version {
        number,
        time,
        who,
        size,
        path,
        ..
    } in versions
    {
        let time = format_rfc3339_seconds(time);
        writeln!(out, "{number:<7}  {time}  {who:20}  {size:>10}  {path}")?;
    }
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
pub(crate) async fn restore(path: String, version: u64, state: &Path) -> Result<()> {
    let request = RestoreRequest { path, version };
    connect(state)?.restore(&request).await?;
    writeln!(
        stdout(),
        "Restored version {version}. If the file had content, that is now the newest in its history."
    )?;
    Ok(())
}

pub(crate) fn audit(flags: AuditFlags) -> Result<()> {
    let mut query = AuditQuery::default();
    query.path = flags.path;
    query.who = flags.who;
    query.since = flags.since.map(|age| SystemTime::now() - age);
    let mut out = BufWriter::new(stdout().lock());
    let mut has_found = false;
    let searched = Records::open(&flags.state.folder()?)?.search(&query, |event| {
        has_found = true;
        if !flags.json {
            return write_as_text(&mut out, event);
        }
        serde_json::to_writer(&mut out, event)?;
        writeln!(out)
    });
    match searched {
        // The reader has seen enough, as `head` has.
        Err(Error::File { cause, .. }) if cause.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        Err(error) => Err(error.into()),
        // An empty answer would read as "nothing has happened".
        Ok(gaps) if !has_found && !gaps.is_empty() => {
            bail!("nothing was found, but {}", gaps.join("; and "))
        }
        Ok(gaps) => {
            out.flush()?;
            if !has_found {
                tracing::warn!("no event matches");
            }
            gaps.iter().for_each(|gap| tracing::warn!("{gap}"));
            Ok(())
        }
    }
}

fn version_as_json(version: &Version) -> Value {
    json!({
        "path": version.path,
        "version": version.number,
        "time": format_rfc3339_seconds(version.time).to_string(),
        "who": version.who,
        "size": version.size,
    })
}

/// Each text that a client chose is quoted, so that none can pass for another field or line.
fn write_as_text(out: &mut impl Write, event: &AuditEvent) -> io::Result<()> {
    let status = event
        .status
        .map_or("  ?".to_owned(), |status| status.to_string());
    write!(out, "{} {status} {:14}", event.time, event.action)?;
    for (key, value) in [
        ("who", &event.who),
        ("path", &event.path),
        ("to", &event.to),
        ("from", &event.from),
        ("subject", &event.subject),
    ] {
        if let Some(value) = value {
            write!(out, " {key}={value:?}")?;
        }
    }
    if let Some(client) = event.client {
        write!(out, " client={client}")?;
    }
    writeln!(out)
}
