//! What all connections of one running server share.

use std::sync::Arc;

use davkeep_certs::acme::Proofs;
use http::StatusCode;
use tokio::sync::watch;

use crate::access::{Passwords, Throttle, Verifier};
use crate::address::Address;
use crate::boot::Links;
use crate::config::Config;
use crate::dav::Locks;
use crate::listener::Registry;
use crate::reply::Refusal;
use crate::status::Status;
use crate::store::{Store, StorePath};
use crate::tls::Tls;

pub(crate) struct Site {
    pub(crate) store: Arc<Store>,
    pub(crate) locks: Locks,
    pub(crate) links: Links,
    /// `None` without a boot listener.
    pub(crate) boot: Option<Address>,
    pub(crate) proofs: Arc<Proofs>,
    pub(crate) throttle: Throttle,
    pub(crate) connections: Registry,
    pub(crate) status: Status,
    /// Open connections watch it, so that a revocation reaches them.
    pub(crate) settings: watch::Sender<Arc<Settings>>,
}

/// All that a reload, a renewal or a revocation can change. It is replaced as a whole.
pub(crate) struct Settings {
    pub(crate) config: Config,
    pub(crate) passwords: Option<Arc<Passwords>>,
    pub(crate) verifier: Arc<Verifier>,
    pub(crate) tls: Tls,
    /// As PEM: our own CAs, and the operator's `pointer_ca`.
    pub(crate) own_cas: String,
    pub(crate) public_ca: Option<String>,
}

impl Settings {
    /// The CA that a booting machine needs in order to trust `host`, if it needs one.
    pub(crate) fn pointer_ca(&self, host: &str) -> Option<String> {
        if self.tls.is_public(host) {
            self.public_ca.clone()
        } else {
            Some([&*self.own_cas, self.public_ca.as_deref().unwrap_or_default()].concat())
        }
    }

    pub(crate) fn parse_path(&self, url_path: &str) -> Result<StorePath, Refusal> {
        let (path, longest) = (StorePath::from_url(url_path)?, self.config.limits.path_length);
        if path.as_bytes().len() >= longest {
            return Err(Refusal::new(
                StatusCode::URI_TOO_LONG,
                format!("the path is longer than the server's limit of {longest} bytes"),
            ));
        }
        Ok(path)
    }
}
