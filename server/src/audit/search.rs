//! The lines of the record, and the search through them in the order of time.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::log::{FOLDER, Settings};
use super::stream::Kind;
use crate::error::{Error, Result};
use crate::state::State;
use crate::store::StorePath;

/// What a line without a status ends with.
pub(super) const OPEN_END: &[u8] = b"null}\n";
/// Done to a folder, these reach all that is below it.
const DEEP_ACTIONS: [&str; 4] = ["copy", "move", "delete", "purge"];

/// Something that was done or refused. It never holds content, a digest or a token.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct AuditEvent {
    /// RFC 3339 in UTC, with microseconds. So the texts sort as the times do.
    pub time: String,
    /// Such as `cert:web1`, or `local:root` for a command. `None` for a stranger.
    pub who: Option<String>,
    /// Of the caller's certificate.
    pub serial: Option<String>,
    pub action: String,
    pub path: Option<String>,
    /// Where a copy or a move of `path` went.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub to: Option<String>,
    /// Where a copy or a move to `path` came from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from: Option<String>,
    /// The name or serial of a certificate, the ID of a link, or the number of a version.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub subject: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub client: Option<IpAddr>,
    /// As in HTTP. `None` if the outcome is not known. It is the last field, and is filled in later.
    pub status: Option<u16>,
}

impl AuditEvent {
    /// Appends its line, with the present time.
    pub(super) fn write_to(&mut self, lines: &mut Vec<u8>) {
        self.time = timestamp(SystemTime::now());
        serde_json::to_writer(&mut *lines, self).expect("it is plain data");
        lines.push(b'\n');
    }
}

pub(super) fn timestamp(time: SystemTime) -> String {
    humantime::format_rfc3339_micros(time.max(SystemTime::UNIX_EPOCH)).to_string()
}

/// Which events to show. What is not set matches all.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct AuditQuery {
    /// This path and all below it.
    pub path: Option<String>,
    pub since: Option<SystemTime>,
    /// Such as `cert:web1`, or only `web1`.
    pub who: Option<String>,
}

/// The rest of one stream.
struct Reader {
    files: std::vec::IntoIter<(u64, PathBuf)>,
    open: Option<(BufReader<File>, PathBuf)>,
    line: Vec<u8>,
}

/// Returns what the record cannot tell about the query, as sentences.
pub(crate) fn search(
    state: &State,
    query: &AuditQuery,
    mut found: impl FnMut(&AuditEvent) -> io::Result<()>,
) -> Result<Vec<String>> {
    let folder = state.path(FOLDER);
    if !folder.exists() {
        let reason =
            "this state folder has no audit record; set [audit] in the server's configuration";
        return Err(Error::Invalid(reason.to_owned()));
    }
    let path = query
        .path
        .as_deref()
        .map(StorePath::from_listed)
        .transpose();
    let path = path.map_err(|error| Error::Invalid(error.to_string()))?;
    let since = query.since.map(timestamp).unwrap_or_default();
    let mut gaps = Vec::from_iter(gap_in_settings(
        Settings::load(state)?,
        path.as_ref(),
        &since,
    ));
    let path = path.as_ref().map(StorePath::to_text);
    let matches = |event: &AuditEvent| {
        event.time >= since
            && query.who.as_ref().is_none_or(|who| is_by(event, who))
            && path.as_ref().is_none_or(|path| is_about(event, path))
    };

    let mut merge = || {
        let mut heads = Vec::new();
        for kind in Kind::ALL {
            let files = kind.files(&folder)?;
            let has_lost_lines = files.first().is_some_and(|(number, _)| *number > 1);
            let mut reader = Reader {
                files: files.into_iter(),
                open: None,
                line: Vec::new(),
            };
            let Some(first) = reader.next()? else {
                continue;
            };
            if has_lost_lines && since < first.time {
                gaps.push(format!(
                    "the record of {} starts at {}, because older lines have made room (raise the \
                     size of [audit] to keep more)",
                    kind.topic(),
                    first.time
                ));
            }
            heads.push((first, reader));
        }
        while let Some(index) = (0..heads.len()).min_by_key(|index| &heads[*index].0.time) {
            let (event, reader) = &mut heads[index];
            if matches(event) {
                found(event)?;
            }
            match reader.next()? {
                Some(next) => *event = next,
                None => drop(heads.remove(index)),
            }
        }
        Ok(())
    };
    merge().map_err(Error::file("search", &folder))?;
    Ok(gaps)
}

fn gap_in_settings(
    settings: Option<Settings>,
    path: Option<&StorePath>,
    since: &str,
) -> Option<String> {
    let Some(settings) = settings else {
        return Some("the server has no [audit] now, so the record may have ended".to_owned());
    };
    let paths = settings.paths.as_ref()?;
    let start = match path {
        Some(path) => settings.audited_since(path),
        None => Some(paths.values().min()?.clone()),
    };
    let text = path.map_or("anything".to_owned(), StorePath::to_text);
    let Some(start) = start else {
        let audited: Vec<String> = paths.keys().map(StorePath::to_text).collect();
        return Some(format!(
            "the paths of [audit] do not cover {text}; reads and changes are on record only below: {}",
            audited.join(", ")
        ));
    };
    (!since.is_empty() && since < start.as_str())
        .then(|| format!("nothing is on record of {text} before {start}, when its auditing began"))
}

fn is_by(event: &AuditEvent, wanted: &str) -> bool {
    let who = event.who.as_deref().unwrap_or_default();
    who == wanted || who.split_once(':').is_some_and(|(_, name)| name == wanted)
}

fn is_about(event: &AuditEvent, wanted: &str) -> bool {
    let contains = |outer: &str, inner: &str| {
        let rest = inner.strip_prefix(outer.trim_end_matches('/'));
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    };
    event.path.as_deref().is_some_and(|path| {
        contains(wanted, path) || (contains(path, wanted) && DEEP_ACTIONS.contains(&&*event.action))
    })
}

impl Reader {
    fn next(&mut self) -> io::Result<Option<AuditEvent>> {
        loop {
            let Some((file, path)) = &mut self.open else {
                let Some((_, path)) = self.files.next() else {
                    return Ok(None);
                };
                match File::open(&path) {
                    Ok(file) => self.open = Some((BufReader::new(file), path)),
                    // The server has just removed its oldest file.
                    Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                    Err(error) => return Err(error),
                }
                continue;
            };
            self.line.clear();
            file.read_until(b'\n', &mut self.line)?;
            // A last line without its end is still being written.
            if !self.line.ends_with(b"\n") {
                self.open = None;
                continue;
            }
            match serde_json::from_slice(&self.line) {
                Ok(event) => return Ok(Some(event)),
                Err(_) => {
                    tracing::warn!("{} has a damaged line, which is left out", path.display())
                }
            }
        }
    }
}
