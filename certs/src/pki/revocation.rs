//! Revoking client certificates.

use super::folder::Pki;
use super::name::check_name;
use super::records::Record;
use super::revoked::{self, Revocations};
use crate::error::{Error, Result};
use crate::serial::{self, Millis};

impl Pki {
    /// Revokes every certificate that was issued to `name` until now. Returns those that the state
    /// folder has a record of.
    pub fn revoke(&self, name: &str) -> Result<Vec<Record>> {
        check_name(name)?;
        let _lock = self.lock()?;
        let records = self.records_to_revoke(|record| record.summary.name.as_deref() == Some(name));
        // If the clock went back, a certificate's time of issue is later than now.
        let until = records
            .iter()
            .filter_map(|record| serial::issued_at(&record.summary.serial))
            .fold(serial::now(), Millis::max);
        self.write_revocation(&revoked::file_for_name(name, until))?;
        Ok(records)
    }

    /// Revokes one certificate. Returns it, if the state folder has a record of it.
    pub fn revoke_serial(&self, text: &str) -> Result<Option<Record>> {
        let Some(serial) = serial::parse(text) else {
            return Err(Error::Refused(format!(
                "{text:?} is not a serial of this CA: give the 32 hex digits that \
                 `davkeep cert list` shows"
            )));
        };
        let _lock = self.lock()?;
        let mut records = self.records_to_revoke(|record| record.summary.serial == serial);
        self.write_revocation(&serial)?;
        Ok(records.pop())
    }

    /// Stores the `known` revocations that the state folder lacks. It loses some when a backup is
    /// restored.
    pub fn keep_revocations(&self, known: &Revocations) -> Result<()> {
        for file_name in known.files_missing_from(&self.revocations()?) {
            self.write_revocation(&file_name)?;
        }
        Ok(())
    }

    /// The matching records, marked as revoked. An error is only logged, because damage elsewhere
    /// in the state folder must not prevent a revocation.
    fn records_to_revoke(&self, matches: impl Fn(&Record) -> bool) -> Vec<Record> {
        let mut records = self.records().unwrap_or_else(|error| {
            tracing::warn!("{error}");
            Vec::new()
        });
        records.retain(matches);
        for record in &mut records {
            record.revoked = true;
        }
        records
    }
}
