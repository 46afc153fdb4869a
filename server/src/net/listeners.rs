//! The server's listening sockets, and the URLs by which clients reach them.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, ToSocketAddrs};

use socket2::{Domain, Socket, Type};
use url::{Host, Url};

use crate::config::{Config, check_listen_address};
use crate::error::{Error, Result};
use crate::routes::ListenerKind;

/// With the standard library's 128, a burst of clients would lose connections.
const BACKLOG: i32 = 4096;

/// The addresses that the operator gave.
#[derive(Clone, Debug)]
pub(crate) struct ListenOptions {
    pub(crate) listen: String,
    pub(crate) url: Option<String>,
    pub(crate) boot_listen: Option<String>,
    pub(crate) boot_url: Option<String>,
    pub(crate) local_listen: Option<String>,
}

pub(crate) struct Listeners {
    /// The WebDAV listener comes first.
    pub(crate) all: Vec<Listener>,
    /// How this machine reaches WebDAV.
    pub(crate) local: Origin,
    /// How other machines reach WebDAV.
    pub(crate) public: Origin,
    /// How machines reach the boot listener, if there is one.
    pub(crate) boot: Option<Origin>,
}

pub(crate) struct Listener {
    pub(crate) kind: ListenerKind,
    pub(crate) socket: TcpListener,
    pub(crate) address: SocketAddr,
}

impl Listeners {
    pub(crate) fn open(options: &ListenOptions, config: &Config) -> Result<Self> {
        if options.boot_url.is_some() && options.boot_listen.is_none() {
            return Err(Error::Invalid("--boot-url needs --boot-listen".to_owned()));
        }
        let mut all = vec![Listener::open(ListenerKind::Dav, &options.listen)?];
        if let Some(address) = &options.boot_listen {
            all.push(Listener::open(ListenerKind::Boot, address)?);
        }
        if let Some(address) = &options.local_listen {
            if !is_loopback(address) {
                return Err(Error::Invalid(
                    "--local-listen has no TLS, so it must be on loopback, such as 127.0.0.1:8080"
                        .to_owned(),
                ));
            }
            all.push(Listener::open(ListenerKind::Local, address)?);
        }
        if let Some(address) = &config.boot.http_listen {
            all.push(Listener::open(ListenerKind::Public, address)?);
        }
        // The listener for the public folders answers challenges too.
        if let Some(acme) = &config.acme
            && let Some(address) = &acme.http_listen
            && acme.http_listen != config.boot.http_listen
        {
            all.push(Listener::open(ListenerKind::Challenge, address)?);
        }

        let dav_address = all[0].address;
        let local = Origin::of_socket(dav_address);
        let public = Origin::of_listener(options.url.as_deref(), dav_address)?;
        let boot = match find_address(&all, ListenerKind::Boot) {
            Some(address) => Some(Origin::of_listener(options.boot_url.as_deref(), address)?),
            None => None,
        };
        Ok(Self {
            all,
            local,
            public,
            boot,
        })
    }

    pub(crate) fn dav_socket_address(&self) -> SocketAddr {
        self.all[0].address
    }

    pub(crate) fn socket_address(&self, kind: ListenerKind) -> Option<SocketAddr> {
        find_address(&self.all, kind)
    }

    pub(crate) fn boot_url(&self) -> Option<String> {
        self.boot.as_ref().map(|boot| boot.url.clone())
    }

    /// The names that the server's own certificate must have.
    pub(crate) fn hosts(&self) -> Vec<String> {
        let mut hosts = vec![self.local.host.clone(), self.public.host.clone()];
        if let Some(boot) = &self.boot {
            hosts.push(boot.host.clone());
        }
        hosts
    }
}

impl Listener {
    fn open(kind: ListenerKind, address: &str) -> Result<Self> {
        let (socket, address) = bind(address)?;
        Ok(Self {
            kind,
            socket,
            address,
        })
    }
}

/// An address that cannot be resolved passes, because it cannot be bound either.
pub(crate) fn is_loopback(address: &str) -> bool {
    let mut resolved = address.to_socket_addrs().into_iter().flatten();
    resolved.all(|socket| socket.ip().is_loopback())
}

fn find_address(listeners: &[Listener], kind: ListenerKind) -> Option<SocketAddr> {
    listeners
        .iter()
        .find(|listener| listener.kind == kind)
        .map(|listener| listener.address)
}

/// An `https://host[:port]` by which clients reach a listener.
#[derive(Clone, Debug)]
pub(crate) struct Origin {
    /// It has no final slash.
    pub(crate) url: String,
    /// The host as a certificate spells it, so an IPv6 address has no brackets.
    pub(crate) host: String,
}

impl Origin {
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
