//! Opens the server's listening sockets.

use std::net::{SocketAddr, TcpListener};

use super::address::{Address, bind};
use crate::config::Config;
use crate::error::{Error, Result};
use crate::routes::ListenerKind;

/// The addresses that the operator gave.
#[derive(Clone, Debug)]
pub(crate) struct ListenOptions {
    pub(crate) listen: String,
    pub(crate) url: Option<String>,
    pub(crate) boot_listen: Option<String>,
    pub(crate) boot_url: Option<String>,
}

pub(crate) struct Listeners {
    /// The WebDAV listener comes first.
    pub(crate) all: Vec<Listener>,
    /// How this machine reaches WebDAV.
    pub(crate) local: Address,
    /// How other machines reach WebDAV.
    pub(crate) public: Address,
    /// How machines reach the boot listener, if there is one.
    pub(crate) boot: Option<Address>,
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
        let local = Address::of_socket(dav_address);
        let public = Address::of_listener(options.url.as_deref(), dav_address)?;
        let boot = match find_boot_address(&all) {
            Some(address) => Some(Address::of_listener(options.boot_url.as_deref(), address)?),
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

    pub(crate) fn boot_socket_address(&self) -> Option<SocketAddr> {
        find_boot_address(&self.all)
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

fn find_boot_address(listeners: &[Listener]) -> Option<SocketAddr> {
    listeners
        .iter()
        .find(|listener| listener.kind == ListenerKind::Boot)
        .map(|listener| listener.address)
}
