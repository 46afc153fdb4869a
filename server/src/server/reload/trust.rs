//! Our own CAs, their revocations and the server's certificate, as the running server holds them.
//!
//! They follow the state folder, but never to an unrelated CA, and never back on a revocation.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use davkeep_certs::{Pki, Revocations, ServerCertificate, Summary};
use rustls::pki_types::CertificateDer;
use rustls::sign::CertifiedKey;

use crate::state::State;
use crate::{Error, Result};

/// All calls block.
pub(crate) struct Trust {
    pki: Pki,
    folder: PathBuf,
    hosts: Vec<String>,
    lifetime: Duration,
    /// Oldest first.
    pub(crate) authorities: Vec<CertificateDer<'static>>,
    pub(crate) revocations: Arc<Revocations>,
    pub(crate) server: Arc<CertifiedKey>,
    /// Whether any of these three has changed since this was last cleared.
    pub(crate) has_changed: bool,
}

impl Trust {
    /// The server's certificate names `hosts`, and lasts for `lifetime`.
    pub(crate) fn load(state: &State, hosts: Vec<String>, lifetime: Duration) -> Result<Self> {
        let pki = state.pki();
        Ok(Self {
            authorities: pki.authority_certificates()?,
            revocations: Arc::new(pki.revocations()?),
            server: pki.server_certificate(&hosts, lifetime)?.pair,
            has_changed: false,
            folder: state.folder().to_owned(),
            pki,
            hosts,
            lifetime,
        })
    }

    /// Reads whom to let in. It needs no key and writes nothing, so no damaged key or full disk holds it up.
    pub(crate) fn refresh_clients(&mut self) -> Result<()> {
        let authorities = self.pki.authority_certificates();
        // `ca rotate` and `ca retire` each keep one CA.
        if authorities
            .as_ref()
            .is_ok_and(|found| !found.iter().any(|ca| self.authorities.contains(ca)))
        {
            return Err(Error::Invalid(format!(
                "{} now holds another CA; put the state folder back, or restart the server to use that CA",
                self.folder.display()
            )));
        }
        let mut revocations = self.pki.revocations()?;
        revocations.extend(&self.revocations);
        if revocations != *self.revocations {
            self.revocations = Arc::new(revocations);
            self.has_changed = true;
        }
        let authorities = authorities?;
        if authorities != self.authorities {
            let names: Vec<String> = authorities
                .iter()
                .filter_map(|ca| Summary::of(ca).ok()?.name)
                .collect();
            tracing::info!("the CAs are now: {}", names.join(", "));
            self.authorities = authorities;
            self.has_changed = true;
        }
        Ok(())
    }

    /// Renews the server's certificate if it is due. One that cannot be stored is used all the same.
    pub(crate) fn refresh_server(&mut self) -> Result<()> {
        let ServerCertificate { pair, saved, .. } =
            self.pki.server_certificate(&self.hosts, self.lifetime)?;
        self.has_changed |= pair.cert != self.server.cert;
        self.server = pair;
        Ok(saved?)
    }
}
