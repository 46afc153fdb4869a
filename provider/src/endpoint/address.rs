use std::fmt;

use url::{Host, Url};

use crate::framework::Value;
use crate::remote::RemotePath;

/// A place on a host. All spellings of one place are equal, and display as the same URL.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Address {
    /// Scheme, host and port; the default port is left out.
    pub(crate) origin: String,
    pub(crate) path: RemotePath,
    /// Only WebDAV asks.
    pub(crate) is_loopback: bool,
}

impl Address {
    /// An error never quotes `text`, which may hold a password.
    pub(crate) fn from_http_url(text: &str) -> Result<Self, String> {
        let form = "It must be a URL such as https://files.example.test/base";
        let url = Url::parse(text).map_err(|error| format!("{form} ({error})."))?;
        if !matches!(url.scheme(), "http" | "https") {
            return Err(format!("{form}."));
        }
        if !url.username().is_empty() || url.password().is_some() {
            return Err("A URL ends up in state, so it may not hold credentials. Use username and password.".into());
        }
        if url.query().is_some() || url.fragment().is_some() {
            return Err(
                "It may not have a query or a fragment. In a name, spell ? as %3F and # as %23."
                    .into(),
            );
        }
        let is_loopback = match url.host() {
            Some(Host::Ipv4(address)) => address.is_loopback(),
            Some(Host::Ipv6(address)) => address.is_loopback(),
            host => host == Some(Host::Domain("localhost")),
        };
        Ok(Self {
            origin: url.origin().ascii_serialization(),
            path: RemotePath::from_url(url.path())?,
            is_loopback,
        })
    }

    pub(super) fn from_sftp(host: &str, port: u16, path: RemotePath) -> Result<Self, String> {
        let bare = host.trim_matches(['[', ']']);
        let parsed = bare
            .parse()
            .map(Host::<String>::Ipv6)
            .or_else(|_| Host::parse(bare))
            .ok()
            .filter(|_| bare.is_ascii());
        let host =
            parsed.ok_or("It must be a host name or an address, with no user, port or scheme.")?;
        Ok(Self {
            origin: format!(
                "sftp://{host}{}",
                if port == 22 {
                    String::new()
                } else {
                    format!(":{port}")
                }
            ),
            path,
            is_loopback: false,
        })
    }

    /// The URL of an import, with the name and the attributes of the block that reaches its host.
    pub(super) fn from_import(text: &str) -> Result<(Self, &'static str, Value), String> {
        let Some(url) = Url::parse(text).ok().filter(|url| url.scheme() == "sftp") else {
            let address = Self::from_http_url(text)?;
            return Ok((
                address.clone(),
                "webdav",
                Value::object([("base_url", address.origin.into())]),
            ));
        };
        if url.password().is_some() || url.query().is_some() {
            return Err(
                "It may not hold a password or a query. End it with #NAME to use the provider's credentials.".into()
            );
        }
        let (host, user) = (
            url.host_str().unwrap_or_default(),
            percent_encoding::percent_decode_str(url.username()).decode_utf8_lossy(),
        );
        let block = [
            ("host", host.into()),
            ("port", url.port().map(i64::from).into()),
            ("username", Some(&*user).filter(|it| !it.is_empty()).into()),
        ];
        Ok((
            Self::from_sftp(
                host,
                url.port().unwrap_or(22),
                RemotePath::from_url(url.path())?,
            )?,
            "sftp",
            Value::object(block),
        ))
    }

    pub(crate) fn join(&self, path: &RemotePath) -> Self {
        Self {
            path: self.path.join(path),
            ..self.clone()
        }
    }

    /// Where this lies below `base`, if it does.
    pub(crate) fn below(&self, base: &Self) -> Option<RemotePath> {
        self.path
            .strip_prefix(&base.path)
            .filter(|_| self.origin == base.origin)
    }
}

impl fmt::Display for Address {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}{}", self.origin, self.path.to_url())
    }
}
