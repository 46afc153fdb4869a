//! Who may invite and revoke hosts.
//!
//! An issuer holds the invitation, so it can act as any host that it invites. It must gain nothing
//! from that beyond its rule.

use std::collections::BTreeSet;

use davkeep_certs::ADMIN;
use davkeep_client::network::Mac;

use super::caller::Caller;
use super::rights::{Rights, RightsCache};
use crate::config::{CERT, Issuer};

#[derive(Debug, thiserror::Error)]
pub(crate) enum NotPermitted {
    #[error("no host can be called admin")]
    Admin,
    #[error("this client is known as {0}, and no [[issuer]] rule gives it the name {1}")]
    Name(Caller, String),
    #[error(
        "this client is known as {0}, and no [[issuer]] rule lets it have the host {1} in these \
         groups: {2}"
    )]
    Groups(Caller, String, String),
    #[error("{0} would itself be an issuer, so only admin may invite it")]
    Issuer(String),
    #[error("this client is known as {0}, and no [[issuer]] rule has `macs` that match {1}")]
    Mac(Caller, Mac),
}

impl Rights {
    /// Whoever gives a MAC a link chooses what that machine runs as root.
    pub(crate) fn require_mac(&self, mac: Mac) -> Result<(), NotPermitted> {
        if self.caller.is_admin() || self.issuer_rules.iter().any(|rule| rule.covers_mac(mac)) {
            return Ok(());
        }
        Err(NotPermitted::Mac(self.caller.clone(), mac))
    }

    /// Whether the caller may revoke the hosts of this name that it manages.
    pub(crate) fn require_issuer_of(&self, name: &str) -> Result<(), NotPermitted> {
        if name == ADMIN {
            return Err(NotPermitted::Admin);
        }
        if self.caller.is_admin() || self.issuer_rules.iter().any(|rule| rule.covers(name)) {
            return Ok(());
        }
        Err(NotPermitted::Name(self.caller.clone(), name.to_owned()))
    }
}

impl RightsCache {
    /// Whether `issuer` may have a host of this name, with these groups in its enrolment.
    pub(crate) fn check_invitation(
        &self,
        issuer: &Rights,
        name: &str,
        groups: &BTreeSet<String>,
    ) -> Result<(), NotPermitted> {
        issuer.require_issuer_of(name)?;
        if issuer.caller.is_admin() {
            return Ok(());
        }
        let mut all_groups = self.groups.of(CERT, name);
        all_groups.extend(groups.iter().cloned());
        let allows = |rule: &Issuer| rule.covers(name) && all_groups.is_subset(&rule.groups);
        if !issuer.issuer_rules.iter().any(allows) {
            let listed = Vec::from_iter(all_groups).join(", ");
            let caller = issuer.caller.clone();
            return Err(NotPermitted::Groups(caller, name.to_owned(), listed));
        }
        let host = self.of_host(Caller::with_certificate(name), groups.clone());
        if !host.issuer_rules.is_empty() {
            return Err(NotPermitted::Issuer(name.to_owned()));
        }
        Ok(())
    }
}
