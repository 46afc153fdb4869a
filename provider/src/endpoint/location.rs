//! Where a resource is, as its attributes or the id of an import say it.

use percent_encoding::percent_decode_str;
use url::Url;

use super::address::{DEFAULT_SFTP_PORT, EndpointUrl};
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

/// The location that `id` names.
///
/// A URL outside `provider_base` gives the resource an endpoint of its own. So does a URL with a
/// user, or one that ends in `#NAME` to name its credentials.
pub(super) fn parse_import_id(
    id: &str,
    provider_base: Option<&EndpointUrl>,
) -> Result<LocationConfig, String> {
    if !is_url(id) {
        return Ok(at_path(id.to_owned()));
    }
    let (url, credentials) = match id.split_once('#') {
        Some((url, name)) => (url, Attr::Known(name.to_owned())),
        None => (id, Attr::Null),
    };
    let names_credentials = credentials.is_known();
    let (address, location) = match Url::parse(url) {
        Ok(url) if url.scheme() == "sftp" => from_sftp_url(&url, credentials)?,
        _ => from_http_url(url, credentials)?,
    };
    let username = location.sftp.field(|sftp| &sftp.hop.login.username);
    if !names_credentials
        && username.is_null()
        && let Some(base) = provider_base
        && let Some(path) = address.relative_to(base)
    {
        return Ok(at_path(path.to_string()));
    }
    Ok(location)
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

fn is_url(id: &str) -> bool {
    id.split_once("://")
        .is_some_and(|(scheme, _)| !scheme.contains('/'))
}

fn at_path(path: String) -> LocationConfig {
    LocationConfig {
        path: Attr::Known(path),
        ..LocationConfig::default()
    }
}

fn from_http_url(
    url: &str,
    credentials: Attr<String>,
) -> Result<(EndpointUrl, LocationConfig), String> {
    let address = EndpointUrl::from_http_url(url)?;
    let mut block = WebdavBlock {
        base_url: Attr::Known(address.origin.clone()),
        ..WebdavBlock::default()
    };
    block.login.credentials = credentials;
    let location = LocationConfig {
        webdav: Attr::Known(block),
        ..at_path(address.path.to_string())
    };
    Ok((address, location))
}

fn from_sftp_url(
    url: &Url,
    credentials: Attr<String>,
) -> Result<(EndpointUrl, LocationConfig), String> {
    if url.password().is_some() || url.query().is_some() {
        let reason = "It may not hold a password or a query. \
            End it with #NAME to use the provider's credentials.";
        return Err(reason.to_owned());
    }
    let host = percent_decode_str(url.host_str().unwrap_or_default()).decode_utf8_lossy();
    let port = url.port().unwrap_or(DEFAULT_SFTP_PORT);
    let address = EndpointUrl::from_sftp(&host, port, RemotePath::from_url(url.path())?)?;

    let mut block = SftpBlock {
        host: Attr::Known(host.into_owned()),
        ..SftpBlock::default()
    };
    block.hop.port = url.port().into();
    block.hop.login.credentials = credentials;
    if !url.username().is_empty() {
        let username = percent_decode_str(url.username()).decode_utf8_lossy();
        block.hop.login.username = Attr::Known(username.into_owned());
    }
    let location = LocationConfig {
        sftp: Attr::Known(block),
        ..at_path(address.path.to_string())
    };
    Ok((address, location))
}
