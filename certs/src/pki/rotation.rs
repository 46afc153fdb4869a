//! Replacing the CA. Between the two steps, certificates of both CAs are good.

use std::fs;

use super::{Pki, Record};
use crate::authority::Authority;
use crate::{Error, Result, durable};

impl Pki {
    /// Makes a new CA beside the old one, and returns its number. It signs all new client certificates.
    pub fn rotate(&self) -> Result<u32> {
        let _lock = self.lock()?;
        let [(old, _)] = self.authorities()?[..] else {
            return Err(Error::Refused("a rotation is already under way; finish it with `davkeep ca retire`".into()));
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
        let (mut stranded, renewed): (Vec<_>, Vec<_>) =
            self.records()?.into_iter().filter(Record::is_valid).partition(|record| record.authority == Some(old));
        stranded.retain(|record| !renewed.iter().any(|newer| newer.summary.name == record.summary.name));

        // Renamed first, so that a crash cannot leave half a CA.
        let folder = self.authority_folder(old);
        fs::rename(&folder, folder.with_file_name(durable::UNFINISHED)).map_err(Error::file("remove", &folder))?;
        durable::sync_name(&folder)?;
        durable::sweep(&self.folder.join("ca"))?;
        Ok(stranded)
    }
}
