//! What all connections of one running server share.

use std::sync::Arc;

use davkeep_certs::acme::Proofs;
use http::StatusCode;
use tokio::sync::watch;

use crate::access::{Passwords, Throttle, Verifier};
use crate::config::Config;
use crate::http::reply::Refusal;
use crate::links::Links;
use crate::locks::Locks;
use crate::net::address::Address;
use crate::net::budget::Budget;
use crate::net::registry::Registry;
use crate::net::tls::Tls;
use crate::routes::status::Status;
use crate::state::State;
use crate::store::{Store, StorePath};

pub(crate) struct Site {
    pub(crate) store: Arc<Store>,
    pub(crate) state: State,
    pub(crate) budget: Budget,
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

impl Site {
    pub(crate) fn connection_limit(&self) -> usize {
        self.settings
            .borrow()
            .config
            .limits
            .connections
            .get()
            .min(self.budget.connections)
    }

    /// Tells health whether the disks have room. Blocks.
    pub(crate) fn check_disks(&self) {
        for (part, is_full) in [
            ("root", self.store.is_full()),
            ("state", self.state.is_full()),
        ] {
            self.status.report(
                part,
                &if is_full {
                    Err("its disk is full")
                } else {
                    Ok(())
                },
            );
        }
    }
}

impl Settings {
    /// The CA that a booting machine needs in order to trust `host`, if it needs one.
    pub(crate) fn pointer_ca(&self, host: &str) -> Option<String> {
        if self.tls.is_public(host) {
            self.public_ca.clone()
        } else {
            Some(
                [
                    &*self.own_cas,
                    self.public_ca.as_deref().unwrap_or_default(),
                ]
                .concat(),
            )
        }
    }

    pub(crate) fn parse_path(&self, url_path: &str) -> Result<StorePath, Refusal> {
        let path = StorePath::from_url(url_path)?;
        self.check_path_length(path.as_bytes().len())?;
        Ok(path)
    }

    /// `len` leaves out the first slash.
    pub(crate) fn check_path_length(&self, len: usize) -> Result<(), Refusal> {
        let longest = self.config.limits.path_length;
        if len < longest {
            return Ok(());
        }
        let reason = format!(
            "a path would be longer than the server's limit of {longest} bytes (path_length)"
        );
        Err(Refusal::new(StatusCode::URI_TOO_LONG, reason))
    }
}
