//! Issues and revokes certificates from outside the server.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use davkeep_certs::{CertificateRecord, Issued, Lifetimes};

use crate::access::Passwords;
use crate::audit::{Subject, record_command};
use crate::config::Config;
use crate::enrolments::{OpenInvitation, StoredEnrolments};
use crate::error::{Error, Result};
use crate::state::{RefreshRequest, RunningServer, State};

/// The certificates of a state folder, whether or not a server runs on it.
///
/// If a server is running, a revocation, a rotation or a retirement returns only once that server
/// has acted on it.
///
/// ```
/// # use std::time::Duration;
/// let server = davkeep::Server::builder().start()?;
/// let certificates = davkeep::Certificates::open(server.state())?;
/// let issued = certificates.issue("web1", Duration::from_secs(3600), None)?;
/// assert!(issued.key.is_some());
/// # Ok::<(), davkeep::Error>(())
/// ```
#[derive(Debug)]
pub struct Certificates {
    state: State,
}

impl Certificates {
    /// Opens a state folder that a server has made.
    pub fn open(state: &Path) -> Result<Self> {
        let state = State::for_command(state)?;
        Ok(Self { state })
    }

    /// Opens a state folder, and creates it and its CA if need be.
    pub fn create(state: &Path) -> Result<Self> {
        let state = State::create(state)?;
        state.check_owner()?;
        state.create_ca(false)?;
        Ok(Self { state })
    }

    /// Issues a client certificate for a new key, or for the key of a PEM signing request.
    pub fn issue(&self, name: &str, lifetime: Duration, request: Option<&[u8]>) -> Result<Issued> {
        let issue = || Ok(self.state.pki().issue(name, lifetime, request)?);
        record_command(&self.state, Subject::new("cert_issue").named(name), issue)
    }

    /// Every client certificate that was issued. Of an enrolled host, only the latest are kept.
    pub fn list(&self) -> Result<Vec<CertificateRecord>> {
        let mut records = self.state.pki().list()?;
        records.extend(StoredEnrolments::read(&self.state)?.certificates()?);
        records
            .sort_by_cached_key(|record| (record.summary.name.clone(), record.summary.issued_at));
        Ok(records)
    }

    /// The invitations that have not been used, and have not ended by what the state folder holds.
    pub fn invitations(&self) -> Result<Vec<OpenInvitation>> {
        StoredEnrolments::read(&self.state)?.open_invitations()
    }

    /// The password file of the running server, if it has a user of this name. No revocation ends
    /// a password.
    pub fn password_file_with(&self, name: &str) -> Option<PathBuf> {
        let config = Config::load(&self.config_file().ok()??, None).ok()?;
        let file = config.passwords?.htpasswd;
        Passwords::load(&file).ok()?.has(name).then_some(file)
    }

    /// The configuration file of the running server, if it has one.
    pub fn config_file(&self) -> Result<Option<PathBuf>> {
        Ok(RunningServer::find(self.state.folder())?
            .config
            .map(PathBuf::from))
    }

    /// The serials of the hosts that have enrolled again since, as after a restore from a backup.
    pub fn superseded(&self) -> Result<BTreeSet<String>> {
        StoredEnrolments::read(&self.state)?.superseded()
    }

    /// Revokes every certificate that was issued to this name until now, and its invitations.
    ///
    /// Returns the certificates that the state folder has a record of. After a restore from a
    /// backup, there may be none. If the name is `admin`, the state folder's own `admin` gets a new
    /// key.
    pub fn revoke(&self, name: &str) -> Result<Vec<CertificateRecord>> {
        let subject = Subject::new("cert_revoke").named(name).allow_unrecorded();
        record_command(&self.state, subject, || {
            let mut revoked = self.state.pki().revoke(name)?;
            revoked.extend(StoredEnrolments::read_to_revoke(&self.state).revoke_name(name)?);
            self.put_into_effect()?;
            Ok(revoked)
        })
    }

    /// Revokes the one certificate with this serial, in hex. Returns it, if the state folder has a
    /// record of it.
    ///
    /// If an enrolled host has that certificate now, its whole enrolment ends. Otherwise a renewal
    /// that was already under way would outlive the revocation.
    pub fn revoke_serial(&self, serial: &str) -> Result<Option<CertificateRecord>> {
        let subject = Subject::new("cert_revoke").named(serial).allow_unrecorded();
        record_command(&self.state, subject, || {
            let of_host = StoredEnrolments::read_to_revoke(&self.state).revoke_serial(serial)?;
            let revoked = self.state.pki().revoke_serial(serial)?;
            self.put_into_effect()?;
            Ok(revoked.or(of_host))
        })
    }

    /// Makes a new CA beside the old one, and returns its number.
    pub fn rotate(&self) -> Result<u32> {
        let subject = Subject::new("ca_rotate");
        record_command(&self.state, subject, || {
            let number = self.state.pki().rotate()?;
            self.put_into_effect()?;
            Ok(number)
        })
    }

    /// Drops the old CA. Returns the certificates that this locks out.
    ///
    /// It is refused while an enrolled host or an open invitation depends on that CA.
    pub fn retire(&self) -> Result<Vec<CertificateRecord>> {
        let dependents = StoredEnrolments::read(&self.state)?.on_old_ca()?;
        if let Some(names) = dependents.describe() {
            return Err(Error::Invalid(format!(
                "the old CA is still needed by {names}. A host that runs `davkeep pull --watch` \
                 moves to the new CA by itself; run `davkeep renew` on any other. Try again then, \
                 or lock them out with `davkeep ca retire --force`"
            )));
        }
        self.force_retire()
    }

    /// Like [`retire`](Self::retire), but it also locks out enrolled hosts, and ends invitations.
    pub fn force_retire(&self) -> Result<Vec<CertificateRecord>> {
        let subject = Subject::new("ca_retire").allow_unrecorded();
        record_command(&self.state, subject, || {
            let dependents = StoredEnrolments::read_to_revoke(&self.state).on_old_ca()?;
            let mut locked_out = self.state.pki().retire()?;
            locked_out.extend(dependents.hosts);
            self.put_into_effect()?;
            Ok(locked_out)
        })
    }

    /// Waits for a running server to act on a change. Then updates `ca.crt` and `admin`'s files.
    fn put_into_effect(&self) -> Result<()> {
        RefreshRequest::send(&self.state)?;
        if let Err(error) = self.state.pki().publish(Lifetimes::default().admin) {
            tracing::warn!(
                "the change is made, but ca.crt or admin's files in the state folder are out of \
                 date: {error}. The server updates them as soon as it can"
            );
        }
        Ok(())
    }
}
