//! Revoking client certificates. Each revocation is an empty file, which fits on a disk that is full.

use std::collections::{HashMap, HashSet};

use super::clients::check_name;
use super::{Pki, Record};
use crate::serial::{self, Millis};
use crate::{Error, Result};
use davkeep_disk::durable;

/// Stands between the name and the time in a file's name. No client's name has one.
const UNTIL: char = '+';
/// An empty folder that the first revocation takes over, since a full disk has no room for a new one.
const SPARE: &str = "spare";

/// What has been revoked.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Revocations {
    serials: HashSet<String>,
    /// All that was issued to a name up to this moment.
    names: HashMap<String, Millis>,
}

impl Revocations {
    /// `serial` is spelled as in [`Summary::serial`](crate::Summary::serial).
    pub fn contains(&self, name: &str, serial: &str) -> bool {
        let is_before =
            |until: &Millis| serial::issued(serial).is_none_or(|issued| issued <= *until);
        self.serials.contains(serial) || self.names.get(name).is_some_and(is_before)
    }

    /// Takes in those of `other` too.
    pub fn extend(&mut self, other: &Self) {
        self.serials.extend(other.serials.iter().cloned());
        other
            .names
            .iter()
            .for_each(|(name, until)| self.add_name(name, *until));
    }

    /// The time of issue for a new certificate of `name`. It lies after each revocation, even if the clock went back.
    pub(super) fn next_issue(&self, name: &str) -> Millis {
        self.names
            .get(name)
            .map_or(0, |until| until.saturating_add(1))
            .max(serial::now())
    }

    fn add_name(&mut self, name: &str, until: Millis) {
        let latest = self.names.entry(name.to_owned()).or_default();
        *latest = until.max(*latest);
    }
}

impl Pki {
    /// Reading them needs no key.
    pub fn revocations(&self) -> Result<Revocations> {
        let mut revocations = Revocations::default();
        for file in durable::names(&self.revoked_folder())? {
            match file
                .split_once(UNTIL)
                .and_then(|(name, until)| Some((name, until.parse().ok()?)))
            {
                Some((name, until)) => revocations.add_name(name, until),
                None => _ = revocations.serials.insert(file),
            }
        }
        Ok(revocations)
    }

    /// Revokes all that was issued to `name` until now. Returns those certificates that the state folder has a record of.
    pub fn revoke(&self, name: &str) -> Result<Vec<Record>> {
        check_name(name)?;
        let _lock = self.lock()?;
        let records = self.records_to_revoke(|record| record.summary.name.as_deref() == Some(name));
        let issues = records
            .iter()
            .filter_map(|record| serial::issued(&record.summary.serial));
        self.mark(&format!(
            "{name}{UNTIL}{}",
            issues.fold(serial::now(), Millis::max)
        ))?;
        // The revocation is whole already. These are for version 0.1.0, which knows only serials.
        for record in &records {
            let _ = self.mark(&record.summary.serial);
        }
        Ok(records)
    }

    /// Revokes one certificate. Returns it, if the state folder has a record of it.
    pub fn revoke_serial(&self, text: &str) -> Result<Option<Record>> {
        let serial = serial::parse(text).ok_or_else(|| {
            Error::Refused(format!(
                "{text:?} is not a serial of this CA: give the 32 hex digits that `davkeep cert list` shows"
            ))
        })?;
        let _lock = self.lock()?;
        let record = self
            .records_to_revoke(|record| record.summary.serial == serial)
            .pop();
        self.mark(&serial).map(|()| record)
    }

    /// Stores those of `known` that the state folder has lost, as it does when a backup is put back.
    pub fn keep_revocations(&self, known: &Revocations) -> Result<()> {
        let stored = self.revocations()?;
        for serial in known.serials.difference(&stored.serials) {
            self.mark(serial)?;
        }
        for (name, until) in known
            .names
            .iter()
            .filter(|(name, until)| stored.names.get(*name) < Some(until))
        {
            self.mark(&format!("{name}{UNTIL}{until}"))?;
        }
        Ok(())
    }

    pub(super) fn make_room_for_revocations(&self) {
        if !self.revoked_folder().exists() {
            // Without it, only a revocation on a full disk fails, and says so.
            let _ = durable::create_subfolder(&self.folder.join(SPARE));
        }
    }

    /// Damage elsewhere in the state folder must not hold up a revocation.
    fn records_to_revoke(&self, is_meant: impl Fn(&Record) -> bool) -> Vec<Record> {
        let records = self
            .records()
            .inspect_err(|error| tracing::warn!("{error}"))
            .unwrap_or_default();
        records
            .into_iter()
            .filter(is_meant)
            .map(|record| Record {
                revoked: true,
                ..record
            })
            .collect()
    }

    fn mark(&self, file: &str) -> Result<()> {
        if !self.revoked_folder().exists()
            && std::fs::rename(self.folder.join(SPARE), self.revoked_folder()).is_ok()
        {
            durable::sync_name(&self.revoked_folder())?;
        }
        durable::create_subfolder(&self.revoked_folder())?;
        Ok(durable::write(&self.revoked_folder().join(file), "")?)
    }
}
