//! Replacing the CA. Between the two steps, certificates of both CAs are valid.

use std::collections::HashSet;
use std::fs;

use davkeep_disk::durable;

use super::folder::Pki;
use super::records::Record;
use crate::authority::Authority;
use crate::error::{Error, Result};

impl Pki {
    /// Makes a new CA beside the old one, and returns its number. From then on the new CA signs all
    /// client certificates.
    pub fn rotate(&self) -> Result<u32> {
        let _lock = self.lock()?;
        let [(old, _)] = self.authorities()?[..] else {
            return Err(Error::Refused(
                "a rotation is already under way. Give every client a new certificate and the new \
                 ca.crt; `davkeep cert list` shows who is still on the old CA, which must retire \
                 before the next rotation"
                    .into(),
            ));
        };
        Authority::create(&self.authority_folder(old + 1))?;
        Ok(old + 1)
    }

    /// Removes the old CA. Returns the certificates whose holders that locks out: they were valid
    /// until now, and their name has no certificate from the new CA.
    pub fn retire(&self) -> Result<Vec<Record>> {
        let _lock = self.lock()?;
        let [(old, _), _, ..] = self.authorities()?[..] else {
            return Err(Error::Refused(
                "there is only one CA; make its successor with `davkeep ca rotate` first".into(),
            ));
        };
        let mut records = self.records()?;
        records.retain(Record::is_valid);
        let (mut locked_out, renewed): (Vec<_>, Vec<_>) = records
            .into_iter()
            .partition(|record| record.authority == Some(old));
        let renewed_names: HashSet<_> = renewed.iter().map(|record| &record.summary.name).collect();
        locked_out.retain(|record| !renewed_names.contains(&record.summary.name));

        // The folder is renamed first, so that a crash cannot leave half a CA.
        let folder = self.authority_folder(old);
        fs::rename(&folder, folder.with_file_name(durable::UNFINISHED))
            .map_err(Error::file("remove", &folder))?;
        durable::sync_name(&folder)?;
        if let Err(error) = durable::sweep(&self.ca_folder()) {
            tracing::warn!("the old CA is retired, but its key is still on the disk: {error}");
        }
        Ok(locked_out)
    }
}
