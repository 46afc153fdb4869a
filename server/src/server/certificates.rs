use std::path::Path;
use std::time::Duration;

use davkeep_certs::{Issued, Lifetimes, Record};

use crate::state::State;
use crate::state::lock::Request;
use crate::{Error, Result};

/// The certificates of a state folder, whether or not a server runs on it.
///
/// A revocation, a rotation and a retirement return once a running server acts on them.
///
/// ```
/// # use std::time::Duration;
/// let server = davkeep::Server::builder().start()?;
/// let issued = davkeep::Certificates::open(server.state())?.issue("web1", Duration::from_secs(3600), None)?;
/// assert!(issued.key.is_some());
/// # Ok::<(), davkeep::Error>(())
/// ```
#[derive(Debug)]
pub struct Certificates(State);

impl Certificates {
    /// Opens a state folder that a server has made.
    pub fn open(state: &Path) -> Result<Self> {
        let missing = || {
            Error::Invalid(format!(
                "{} is no state folder yet; check --state, or run `davkeep serve` once",
                state.display()
            ))
        };
        State::existing(state)?
            .ok_or_else(missing)?
            .owned_by_this_user()
            .map(Self)
    }

    /// Opens a state folder, and creates it and its CA if need be.
    pub fn create(state: &Path) -> Result<Self> {
        let state = State::create(state)?.owned_by_this_user()?;
        state.create_ca(false).map(|()| Self(state))
    }

    /// Issues a client certificate for a new key, or for the key of a PEM signing request.
    pub fn issue(&self, name: &str, lifetime: Duration, request: Option<&[u8]>) -> Result<Issued> {
        Ok(self.0.pki().issue(name, lifetime, request)?)
    }

    /// Every client certificate that was issued.
    pub fn list(&self) -> Result<Vec<Record>> {
        Ok(self.0.pki().list()?)
    }

    /// Revokes every certificate that was issued to this name until now. Returns those that the state folder has a
    /// record of, which after a restore may be none. The state folder's own `admin` gets a new key.
    pub fn revoke(&self, name: &str) -> Result<Vec<Record>> {
        self.settled(self.0.pki().revoke(name)?)
    }

    /// Revokes the one certificate with this serial, in hex. Returns it, if the state folder has a record of it.
    pub fn revoke_serial(&self, serial: &str) -> Result<Option<Record>> {
        self.settled(self.0.pki().revoke_serial(serial)?)
    }

    /// Makes a new CA beside the old one, and returns its number.
    pub fn rotate(&self) -> Result<u32> {
        self.settled(self.0.pki().rotate()?)
    }

    /// Drops the old CA. Returns the certificates that this locks out.
    pub fn retire(&self) -> Result<Vec<Record>> {
        self.settled(self.0.pki().retire()?)
    }

    /// Waits for a running server to act on the change, and sees that `ca.crt` and `admin`'s files are current.
    fn settled<T>(&self, outcome: T) -> Result<T> {
        Request::send(&self.0)?;
        if let Err(error) = self.0.pki().publish(Lifetimes::default().admin) {
            tracing::warn!(
                "the change is made, but ca.crt or admin's files in the state folder are out of date: {error}. \
                 The server updates them as soon as it can"
            );
        }
        Ok(outcome)
    }
}
