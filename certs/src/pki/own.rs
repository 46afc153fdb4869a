//! The certificates that renew themselves: the server's and `admin`'s.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use rcgen::KeyPair;
use rustls::pki_types::CertificateDer;
use rustls::sign::CertifiedKey;

use crate::authority::{Authority, Purpose};
use crate::error::Result;
use crate::summary::Summary;

const LOOPBACK: [&str; 3] = ["localhost", "127.0.0.1", "::1"];

/// How long the certificates that renew themselves last.
#[derive(Clone, Copy, Debug)]
pub struct Lifetimes {
    pub server: Duration,
    pub admin: Duration,
}

impl Default for Lifetimes {
    fn default() -> Self {
        Self {
            server: Duration::from_secs(90 * 86_400),
            admin: Duration::from_secs(365 * 86_400),
        }
    }
}

/// The certificate that the server presents.
#[non_exhaustive]
pub struct ServerCertificate {
    pub pair: Arc<CertifiedKey>,
    /// Whether it was stored. The server can use it even if it was not.
    pub saved: Result<()>,
}

/// A certificate that is up to date, and its key.
pub(super) struct OwnCertificate {
    pub(super) key: KeyPair,
    pub(super) certificate: CertificateDer<'static>,
    pub(super) summary: Summary,
    pub(super) unsaved: Unsaved,
}

/// What a renewal has made, and the state folder does not have yet.
#[derive(PartialEq)]
pub(super) enum Unsaved {
    Nothing,
    Certificate,
    KeyAndCertificate,
}

pub(super) fn with_loopback(hosts: &[String]) -> Vec<String> {
    let mut names = hosts.to_vec();
    names.extend(LOOPBACK.map(str::to_owned));
    names.sort();
    names.dedup();
    names
}

pub(super) fn is_up_to_date(
    certificate: &Summary,
    authority: &Authority,
    purpose: Purpose,
) -> bool {
    let has_right_hosts = match purpose {
        Purpose::Server { hosts } => hosts == certificate.hosts,
        Purpose::Client { .. } | Purpose::Host { .. } => true,
    };
    let time_of_use = certificate.not_before..certificate.renew_at();
    has_right_hosts
        && authority.is_issuer_of(certificate)
        && time_of_use.contains(&SystemTime::now())
}
