//! Where a resource is, as its attributes say it.

use super::blocks::{EndpointBlocks, validate_blocks};
use super::diagnostics::both_set;
use super::sftp::SftpBlock;
use super::webdav::WebdavBlock;
use crate::framework::{Attr, Diagnostic, Model, Result};
use crate::remote::RemotePath;

/// A resource's `path`, `webdav` and `sftp`. If both blocks are null, the resource uses the
/// provider's endpoint.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct LocationConfig {
    pub(crate) path: Attr<String>,
    pub(crate) webdav: Attr<WebdavBlock>,
    pub(crate) sftp: Attr<SftpBlock>,
}

impl LocationConfig {
    pub(crate) fn validate(&self) -> Result<()> {
        if self.webdav.is_known() && self.sftp.is_known() {
            let names = EndpointBlocks::names();
            return Err(both_set(names.webdav, names.sftp).at(names.sftp));
        }
        validate_blocks(&self.webdav, &self.sftp)
    }

    /// Whether the resource has an endpoint of its own, or may turn out to have one.
    pub(crate) fn has_own_endpoint(&self) -> bool {
        !self.webdav.is_null() || !self.sftp.is_null()
    }

    /// See [`EndpointBlocks::mark_unverified`].
    pub(crate) fn is_unverified(&self) -> bool {
        self.webdav.field(|webdav| &webdav.unverified).is_known()
            || self.sftp.field(|sftp| &sftp.unverified).is_known()
    }

    /// `None` while the path is unknown.
    pub(crate) fn remote_path(&self) -> Result<Option<RemotePath>> {
        let Some(path) = self.path.as_deref() else {
            return Ok(None);
        };
        match path.parse() {
            Ok(path) => Ok(Some(path)),
            Err(reason) => Err(Diagnostic::error("invalid path", reason)),
        }
    }

    /// The `host_key` of the resource's own `sftp` block.
    pub(crate) fn host_key(&self) -> &Attr<String> {
        self.sftp.field(|sftp| &sftp.hop.host_key)
    }

    /// Keeps the prior spelling of a path or an address that still means the same.
    pub(crate) fn keep_spelling(&mut self, prior: &Self) -> Result<()> {
        if is_same(prior.remote_path().ok().flatten(), self.remote_path()) {
            keep(&mut self.path, &prior.path);
        }
        if let Attr::Known(proposed) = &mut self.webdav
            && let Attr::Known(prior) = &prior.webdav
            && is_same(prior.address()?, proposed.address())
        {
            keep(&mut proposed.base_url, &prior.base_url);
        }
        if let Attr::Known(proposed) = &mut self.sftp
            && let Attr::Known(prior) = &prior.sftp
            && is_same(prior.address()?, proposed.address())
        {
            keep(&mut proposed.host, &prior.host);
            keep(&mut proposed.base_path, &prior.base_path);
        }
        Ok(())
    }
}

/// Whether both are known, valid and equal.
fn is_same<T: PartialEq>(prior: Option<T>, proposed: Result<Option<T>>) -> bool {
    match (prior, proposed) {
        (Some(prior), Ok(Some(proposed))) => prior == proposed,
        _ => false,
    }
}

/// Terraform lets a prior value replace a proposed one only if neither is null.
fn keep(proposed: &mut Attr<String>, prior: &Attr<String>) {
    if proposed.is_known() && prior.is_known() {
        proposed.clone_from(prior);
    }
}
