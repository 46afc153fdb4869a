//! Client certificates that the server refuses, for other people's tests.

use std::time::{Duration, SystemTime};

use rcgen::{ExtendedKeyUsagePurpose, Issuer};
use serde::Deserialize;

use super::clients::Issued;
use super::folder::{Pki, bundle, newest};
use super::name::check_name;
use crate::authority::base_params;
use crate::crypto::new_key;
use crate::error::{Error, Result};
use crate::summary::Summary;
use crate::{pem, serial};

const DAY: Duration = Duration::from_secs(86_400);

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Flaw {
    Expired,
    NotYetValid,
    Revoked,
    Untrusted,
}

impl Pki {
    /// A certificate with this flaw, and no other.
    pub fn issue_flawed(&self, name: &str, flaw: Flaw) -> Result<Issued> {
        check_name(name)?;
        let authorities = self.authorities()?;
        let mut params = base_params(name, Vec::new(), serial::now(), DAY)?;
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
        let now = SystemTime::now();
        let start = match flaw {
            Flaw::Expired => now - 3 * DAY,
            Flaw::NotYetValid => now + DAY,
            Flaw::Revoked | Flaw::Untrusted => now - DAY,
        };
        params.not_before = start.into();
        params.not_after = (start + 2 * DAY).into();

        let key = new_key()?;
        let certificate = if flaw == Flaw::Untrusted {
            let other_ca = base_params("an untrusted CA", Vec::new(), serial::now(), DAY)?;
            params.signed_by(&key, &Issuer::new(other_ca, new_key()?))?
        } else {
            params.signed_by(&key, newest(&authorities).issuer())?
        };
        let summary = Summary::of(certificate.der()).map_err(Error::signing)?;
        if flaw == Flaw::Revoked {
            self.revoke_serial(&summary.serial)?;
        }
        Ok(Issued {
            summary,
            certificate: pem::encode(certificate.der()),
            key: Some(key.serialize_pem()),
            authorities: bundle(&authorities),
        })
    }
}
