//! Replacing the CA. Between the two steps, certificates of both CAs are good.

use std::collections::HashSet;
use std::fs;

use super::{Pki, Record};
use crate::authority::Authority;
use crate::{Error, Result};
use davkeep_disk::durable;

impl Pki {
    /// Makes a new CA beside the old one, and returns its number. It signs all new client certificates.
    pub fn rotate(&self) -> Result<u32> {
        let _lock = self.lock()?;
        let [(old, _)] = self.authorities()?[..] else {
            return Err(Error::Refused(
                "a rotation is already under way. Give every client a new certificate and the new ca.crt; \
                 `davkeep cert list` shows who is still on the old CA, which must retire before the next rotation"
                    .into(),
            ));
        };
        Authority::create(&self.authority_folder(old + 1))?;
        Ok(old + 1)
    }

    /// Drops the old CA. Returns the certificates that were good until now and whose name has no newer one.
    pub fn retire(&self) -> Result<Vec<Record>> {
        let _lock = self.lock()?;
        let [(old, _), _, ..] = self.authorities()?[..] else {
            return Err(Error::Refused(
                "there is only one CA; make its successor with `davkeep ca rotate` first".into(),
            ));
        };
        let (mut stranded, renewed): (Vec<_>, Vec<_>) = self
            .records()?
            .into_iter()
            .filter(Record::is_valid)
            .partition(|record| record.authority == Some(old));
        let renewed: HashSet<_> = renewed.iter().map(|record| &record.summary.name).collect();
        stranded.retain(|record| !renewed.contains(&record.summary.name));

        // Renamed first, so that a crash cannot leave half a CA.
        let folder = self.authority_folder(old);
        fs::rename(&folder, folder.with_file_name(durable::UNFINISHED))
            .map_err(Error::file("remove", &folder))?;
        durable::sync_name(&folder)?;
        if let Err(error) = durable::sweep(&self.folder.join("ca")) {
            tracing::warn!("the old CA is retired, but its key is still on the disk: {error}");
        }
        Ok(stranded)
    }
}
