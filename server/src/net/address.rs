//! Where a listener listens, and the URL by which clients reach it.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, ToSocketAddrs};

use socket2::{Domain, Socket, Type};
use url::{Host, Url};

use crate::config::check_listen_address;
use crate::error::{Error, Result};

/// With the standard library's 128, a burst of clients would lose connections.
const BACKLOG: i32 = 4096;

/// An `https://host[:port]` by which clients reach a listener.
#[derive(Clone, Debug)]
pub(crate) struct Address {
    /// It has no final slash.
    pub(crate) url: String,
    /// The host as a certificate spells it, so an IPv6 address has no brackets.
    pub(crate) host: String,
}

impl Address {
    /// The URL that the operator gave, or else the one by which this machine reaches `socket`.
    pub(super) fn of_listener(given_url: Option<&str>, socket: SocketAddr) -> Result<Self> {
        match given_url {
            Some(url) => Self::parse(url),
            None => Ok(Self::of_socket(socket)),
        }
    }

    /// The address by which this machine reaches `socket`.
    pub(super) fn of_socket(mut socket: SocketAddr) -> Self {
        match socket.ip() {
            IpAddr::V4(Ipv4Addr::UNSPECIFIED) => socket.set_ip(Ipv4Addr::LOCALHOST.into()),
            IpAddr::V6(Ipv6Addr::UNSPECIFIED) => socket.set_ip(Ipv6Addr::LOCALHOST.into()),
            _ => {}
        }
        Self {
            url: format!("https://{socket}"),
            host: socket.ip().to_string(),
        }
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

/// Listens on `HOST:PORT`. Also returns the address that was bound, which has the real port.
pub(super) fn bind(address: &str) -> Result<(TcpListener, SocketAddr)> {
    check_listen_address(address).map_err(Error::Invalid)?;
    listen_on(address).map_err(|cause| Error::Listen {
        address: address.to_owned(),
        cause,
    })
}

fn listen_on(address: &str) -> io::Result<(TcpListener, SocketAddr)> {
    // `localhost` resolves to both families. IPv4 is preferred, because every machine has it.
    let resolved = address
        .to_socket_addrs()?
        .min_by_key(SocketAddr::is_ipv6)
        .ok_or(io::ErrorKind::AddrNotAvailable)?;
    let socket = Socket::new(Domain::for_address(resolved), Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    socket.set_nonblocking(true)?;
    socket.bind(&resolved.into())?;
    socket.listen(BACKLOG)?;
    let listener = TcpListener::from(socket);
    let bound = listener.local_addr()?;
    Ok((listener, bound))
}
