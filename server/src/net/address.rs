//! Where a listener listens, and what others call it.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, ToSocketAddrs};

use socket2::{Domain, Socket, Type};
use url::{Host, Url};

use crate::config::check_listen_address;
use crate::{Error, Result};

/// The standard library's 128 drops connections from a burst of clients.
const BACKLOG: i32 = 4096;

/// A public `https://host[:port]`.
#[derive(Clone, Debug)]
pub(crate) struct Address {
    /// Without a final slash.
    pub(crate) url: String,
    /// As a certificate spells it.
    pub(crate) host: String,
}

pub(crate) fn bind(address: &str) -> Result<(TcpListener, SocketAddr)> {
    check_listen_address(address).map_err(Error::Invalid)?;
    let steps = || {
        // `localhost` is both families, and IPv4 is the one that every machine has.
        let resolved = address.to_socket_addrs()?.min_by_key(SocketAddr::is_ipv6);
        let resolved = resolved.ok_or(std::io::ErrorKind::AddrNotAvailable)?;
        let socket = Socket::new(Domain::for_address(resolved), Type::STREAM, None)?;
        socket.set_reuse_address(true)?;
        socket.set_nonblocking(true)?;
        socket.bind(&resolved.into())?;
        socket.listen(BACKLOG)?;
        let listener = TcpListener::from(socket);
        listener.local_addr().map(|bound| (listener, bound))
    };
    steps().map_err(|cause| Error::Listen {
        address: address.to_owned(),
        cause,
    })
}

impl Address {
    /// The address that the operator gave, or else the one by which this machine reaches `bound`.
    pub(crate) fn of(given: Option<&str>, mut bound: SocketAddr) -> Result<Self> {
        if let Some(given) = given {
            return Self::parse(given);
        }
        if bound.ip().is_unspecified() {
            bound.set_ip(if bound.is_ipv4() {
                Ipv4Addr::LOCALHOST.into()
            } else {
                Ipv6Addr::LOCALHOST.into()
            });
        }
        Ok(Self {
            url: format!("https://{bound}"),
            host: bound.ip().to_string(),
        })
    }

    fn parse(text: &str) -> Result<Self> {
        let invalid = || {
            Error::Invalid(
                "a public URL has the form https://HOST or https://HOST:PORT, with no path".into(),
            )
        };
        let url = Url::parse(text).map_err(|_| invalid())?;
        let origin = url.origin().ascii_serialization();
        if url.scheme() != "https" || url.as_str().trim_end_matches('/') != origin {
            return Err(invalid());
        }
        let host = match url.host().ok_or_else(invalid)? {
            Host::Ipv6(address) => address.to_string(),
            other => other.to_string(),
        };
        Ok(Self { url: origin, host })
    }
}
