//! Writing the record, from the running server and from commands.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::time::SystemTime;

use davkeep_disk::durable;
use nix::unistd::{User, geteuid};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::entry::Subject;
use super::search::{AuditEvent, timestamp};
use super::stream::{Kind, OpenLines, Stream};
use crate::config::AuditConfig;
use crate::error::Error;
use crate::state::State;
use crate::store::StorePath;

pub(super) const FOLDER: &str = "audit";
/// It exists while `[audit]` is set. Commands do not know the configuration, and go by this.
pub(super) const SETTINGS: &str = "settings";

pub(crate) struct Audit {
    state: State,
    folder: PathBuf,
    access: Mutex<Stream>,
    refusals: Mutex<Stream>,
    /// Why the last line was not written.
    problem: Mutex<Option<String>>,
}

#[derive(PartialEq, Serialize, Deserialize)]
pub(super) struct Settings {
    pub(super) size: u64,
    /// Each audited path, and since when it has been. 0.1 did not store them.
    pub(super) paths: Option<BTreeMap<StorePath, String>>,
}

#[derive(Debug, thiserror::Error)]
#[error("the audit record cannot be written; the server's health has the cause")]
pub(crate) struct AuditError;

impl Audit {
    pub(crate) fn new(state: &State) -> Self {
        let folder = state.path(FOLDER);
        Self {
            access: Mutex::new(Stream::new(folder.clone(), Kind::Access)),
            refusals: Mutex::new(Stream::new(folder.clone(), Kind::Refusals)),
            problem: Mutex::default(),
            state: state.clone(),
            folder,
        }
    }

    /// Tells the commands whether to add to the record. This blocks.
    pub(crate) fn publish(&self, config: Option<&AuditConfig>) -> crate::error::Result<()> {
        let stored = Settings::load(&self.state);
        let earlier = stored.as_ref().ok().and_then(Option::as_ref);
        let since = |path: &StorePath| {
            let start = match earlier {
                // How long 0.1 had audited it is not known, but the record's first line is.
                Some(Settings { paths: None, .. }) => Some(String::new()),
                _ => earlier.and_then(|settings| settings.audited_since(path)),
            };
            (
                path.clone(),
                start.unwrap_or_else(|| timestamp(SystemTime::now())),
            )
        };
        let wanted = config.map(|config| Settings {
            size: config.size.0,
            paths: Some(config.paths.iter().map(since).collect()),
        });
        if stored.is_ok_and(|stored| stored == wanted) {
            return Ok(());
        }
        match wanted {
            Some(settings) => Ok(self.state.save_in(FOLDER, SETTINGS, &settings)?),
            None => Ok(self.state.remove_each(FOLDER, [SETTINGS])?),
        }
    }

    /// Waits until the lines so far are on the disk. They survive a kill without this.
    pub(crate) fn sync(&self) -> io::Result<()> {
        let mut files = self.access.lock().take_unsynced();
        files.extend(self.refusals.lock().take_unsynced());
        files
            .iter()
            .try_for_each(|file| durable::if_supported(file.sync_data()))
    }

    /// Removes the oldest lines beyond `size`. This blocks.
    pub(crate) fn trim(&self, size: u64) -> io::Result<()> {
        self.access.lock().trim(size)?;
        self.refusals.lock().trim(size)?;
        let Ok(turn) = File::open(&self.folder) else {
            return Ok(());
        };
        turn.lock()?;
        Stream::new(self.folder.clone(), Kind::Commands).trim(size)
    }

    /// For the reset of test mode.
    pub(crate) fn clear(&self) -> io::Result<()> {
        for kind in Kind::ALL {
            kind.files(&self.folder)?
                .iter()
                .try_for_each(|(_, path)| std::fs::remove_file(path))?;
        }
        Ok(())
    }

    pub(crate) fn health(&self) -> Result<(), String> {
        self.problem.lock().clone().map_or(Ok(()), Err)
    }

    pub(super) fn add(
        &self,
        kind: Kind,
        events: &mut [AuditEvent],
        size: u64,
    ) -> Result<OpenLines, AuditError> {
        let stream = match kind {
            Kind::Refusals => &self.refusals,
            _ => &self.access,
        };
        let written = stream.lock().append(events, size);
        match &written {
            Err(error) => {
                let cause = format!(
                    "cannot write the record in {}: {error}",
                    self.folder.display()
                );
                *self.problem.lock() = Some(cause);
            }
            // The file of refusals may have room when the other has none.
            Ok(_) if matches!(kind, Kind::Access) => *self.problem.lock() = None,
            Ok(_) => {}
        }
        written.map_err(|_| AuditError)
    }
}

impl Settings {
    /// `None` unless all of `path` is audited.
    pub(super) fn audited_since(&self, path: &StorePath) -> Option<String> {
        let covering = self
            .paths
            .iter()
            .flatten()
            .filter(|(listed, _)| listed.contains(path));
        covering.map(|(_, since)| since.clone()).min()
    }

    pub(super) fn load(state: &State) -> crate::error::Result<Option<Self>> {
        state.load(&format!("{FOLDER}/{SETTINGS}.json"))
    }
}

/// Puts `work` on record first, and then does it.
pub(crate) fn record_command<T>(
    state: &State,
    subject: Subject,
    work: impl FnOnce() -> crate::error::Result<T>,
) -> crate::error::Result<T> {
    let may_go_unrecorded = subject.may_go_unrecorded;
    let lines = match begin(state, subject) {
        Err(error) if may_go_unrecorded => {
            tracing::warn!("{error}; this is done without a record");
            None
        }
        other => other?,
    };
    let outcome = work();
    if let Some(lines) = lines {
        // Without it, the line says that the outcome is not known.
        let _ = lines.set_status(if outcome.is_ok() { 200 } else { 500 });
    }
    outcome
}

fn begin(state: &State, subject: Subject) -> crate::error::Result<Option<OpenLines>> {
    let Some(settings) = Settings::load(state)? else {
        return Ok(None);
    };
    let folder = state.path(FOLDER);
    let caller = AuditEvent {
        who: Some(format!("local:{}", user_name())),
        ..AuditEvent::default()
    };
    let append = || {
        let turn = File::open(&folder)?;
        turn.lock()?;
        let mut stream = Stream::new(folder.clone(), Kind::Commands);
        let lines = stream.append(&mut subject.events(caller), settings.size)?;
        stream
            .take_unsynced()
            .iter()
            .try_for_each(|file| file.sync_data())?;
        io::Result::Ok(Some(lines))
    };
    append().map_err(Error::file("write the audit record in", &folder))
}

/// Commands run as the server's user, so the one behind sudo says more.
fn user_name() -> String {
    let account = || Some(User::from_uid(geteuid()).ok()??.name);
    let name = std::env::var("SUDO_USER").ok().or_else(account);
    name.unwrap_or_else(|| geteuid().to_string())
}
