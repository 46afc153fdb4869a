//! The lines of commands that work on the state folder directly.

use std::fs::File;
use std::io;

use nix::unistd::{User, geteuid};

use super::event::AuditEvent;
use super::log::{FOLDER, Settings};
use super::stream::{Kind, OpenLines, Stream};
use super::trail::Subject;
use crate::error::{Error, Result};
use crate::state::State;

/// Puts `work` on record first, and then does it.
pub(crate) fn record_command<T>(
    state: &State,
    subject: Subject,
    work: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let must_go_through = subject.must_go_through;
    let lines = match begin(state, subject) {
        Err(error) if must_go_through => {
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

fn begin(state: &State, subject: Subject) -> Result<Option<OpenLines>> {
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
