use std::fmt;
use std::net::Ipv6Addr;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use url::Host;

use crate::remote::RemotePath;
use crate::remote::sftp::Socket;

pub(super) const DEFAULT_SFTP_PORT: u16 = 22;

/// A place on a host. All spellings of one place are equal, and display as the same URL.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct EndpointUrl {
    /// Scheme, host and port. The default port is left out.
    pub(crate) origin: String,
    pub(crate) path: RemotePath,
    /// This is always false for SFTP, where it does not matter.
    pub(crate) is_loopback: bool,
}

impl EndpointUrl {
    /// An error never quotes `text`, which may hold a password.
    pub(crate) fn from_http_url(text: &str) -> Result<Self, String> {
        let url = davkeep_client::environment::base_url(text)?;
        Ok(Self {
            origin: url.origin().ascii_serialization(),
            path: RemotePath::from_url(url.path())?,
            is_loopback: davkeep_client::is_loopback(&url),
        })
    }

    pub(super) fn from_sftp(host: &str, port: u16, path: RemotePath) -> Result<Self, String> {
        let host = parse_sftp_host(host)?;
        let origin = if port == DEFAULT_SFTP_PORT {
            format!("sftp://{host}")
        } else {
            format!("sftp://{host}:{port}")
        };
        Ok(Self {
            origin,
            path,
            is_loopback: false,
        })
    }

    pub(super) fn is_plain_http(&self) -> bool {
        self.origin.starts_with("http:")
    }

    pub(super) fn join(&self, path: &RemotePath) -> Self {
        Self {
            path: self.path.join(path),
            ..self.clone()
        }
    }

    /// The path from `base` to this address. `None` if this address does not lie below `base`.
    pub(super) fn relative_to(&self, base: &Self) -> Option<RemotePath> {
        if self.origin != base.origin {
            return None;
        }
        self.path.strip_prefix(&base.path)
    }
}

impl fmt::Display for EndpointUrl {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}{}", self.origin, self.path.to_url())
    }
}

/// The host as a URL has it. An IPv6 address may come with or without brackets.
pub(super) fn parse_sftp_host(text: &str) -> Result<Host, String> {
    if !text.contains("://")
        && let Some(socket) = Socket::parse(text)?
    {
        let encoded = utf8_percent_encode(&socket.to_string(), NON_ALPHANUMERIC).to_string();
        return Ok(Host::Domain(encoded));
    }
    let text = text.trim_matches(['[', ']']);
    if let Ok(address) = text.parse::<Ipv6Addr>() {
        return Ok(Host::Ipv6(address));
    }
    match Host::parse(text) {
        Ok(host) if text.is_ascii() => Ok(host),
        _ => Err("It must be a host name or an address, with no user, port or scheme.".to_owned()),
    }
}
