//! The id of an import, which is a path or a URL.

use percent_encoding::percent_decode_str;
use url::Url;

use super::address::{Address, DEFAULT_SFTP_PORT};
use super::location::LocationConfig;
use super::sftp::SftpBlock;
use super::webdav::WebdavBlock;
use crate::framework::Attr;
use crate::remote::RemotePath;

/// The location that `id` names.
///
/// A URL outside `provider_base` gives the resource an endpoint of its own. So does a URL with a
/// user, or one that ends in `#NAME` to name its credentials.
pub(super) fn parse_import_id(
    id: &str,
    provider_base: Option<&Address>,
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
) -> Result<(Address, LocationConfig), String> {
    let address = Address::from_http_url(url)?;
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
) -> Result<(Address, LocationConfig), String> {
    if url.password().is_some() || url.query().is_some() {
        let reason = "It may not hold a password or a query. \
            End it with #NAME to use the provider's credentials.";
        return Err(reason.to_owned());
    }
    let host = percent_decode_str(url.host_str().unwrap_or_default()).decode_utf8_lossy();
    let port = url.port().unwrap_or(DEFAULT_SFTP_PORT);
    let address = Address::from_sftp(&host, port, RemotePath::from_url(url.path())?)?;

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
