use std::path::Path;
use std::time::{Duration, Instant};

use davkeep_certs::{Issued, Lifetimes, Record};

use crate::state::State;
use crate::{Error, Result};

const LONGEST_WAIT: Duration = Duration::from_secs(5);

/// The certificates of a state folder, whether or not a server runs on it.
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
        State::existing(state)?.ok_or_else(missing)?.owned_by_this_user().map(Self)
    }

    /// Opens a state folder, and creates it if need be.
    pub fn create(state: &Path) -> Result<Self> {
        State::create(state)?.owned_by_this_user().map(Self)
    }

    /// Issues a client certificate for a new key, or for the key of a PEM signing request.
    pub fn issue(&self, name: &str, lifetime: Duration, request: Option<&[u8]>) -> Result<Issued> {
        Ok(self.0.pki().issue(name, lifetime, request)?)
    }

    /// Every client certificate that was issued.
    pub fn list(&self) -> Result<Vec<Record>> {
        Ok(self.0.pki().list()?)
    }

    /// Revokes every certificate with this name. The state folder's own `admin` gets a new key.
    pub fn revoke(&self, name: &str) -> Result<Vec<Record>> {
        self.settled(self.0.pki().revoke(name)?)
    }

    /// Makes a new CA beside the old one, and returns its number.
    pub fn rotate(&self) -> Result<u32> {
        self.settled(self.0.pki().rotate()?)
    }

    /// Drops the old CA. Returns the certificates that this locks out.
    pub fn retire(&self) -> Result<Vec<Record>> {
        self.settled(self.0.pki().retire()?)
    }

    /// Waits for a running server to update `ca.crt` and `admin`'s files, or else does so itself.
    fn settled<T>(&self, outcome: T) -> Result<T> {
        let (pki, start) = (self.0.pki(), Instant::now());
        while self.0.is_occupied()? && !pki.is_published()? && start.elapsed() < LONGEST_WAIT {
            std::thread::sleep(Duration::from_millis(20));
        }
        pki.publish(Lifetimes::default().admin)?;
        Ok(outcome)
    }
}
