//! The server's listeners: which there are, and what each is for.

use std::net::{SocketAddr, TcpListener};

use crate::config::Config;
use crate::error::{Error, Result};
use crate::net::address::{Address, bind};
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
    pub(crate) sockets: Vec<(ListenerKind, TcpListener, SocketAddr)>,
    /// How this machine reaches WebDAV, and how others do.
    pub(crate) local: Address,
    pub(crate) public: Address,
    pub(crate) boot: Option<Address>,
}

impl Listeners {
    pub(crate) fn open(settings: &ListenOptions, config: &Config) -> Result<Self> {
        if settings.boot_url.is_some() && settings.boot_listen.is_none() {
            return Err(Error::Invalid("--boot-url needs --boot-listen".to_owned()));
        }
        let public = config.boot.http_listen.as_ref();
        let challenge = config
            .acme
            .as_ref()
            .and_then(|acme| acme.http_listen.as_ref())
            .filter(|address| Some(*address) != public);
        let wanted = [
            (ListenerKind::Dav, Some(&settings.listen)),
            (ListenerKind::Boot, settings.boot_listen.as_ref()),
            (ListenerKind::Public, public),
            (ListenerKind::Challenge, challenge),
        ];
        let mut sockets = Vec::new();
        for (kind, address) in wanted {
            sockets.extend(
                address
                    .map(|address| bind(address))
                    .transpose()?
                    .map(|(socket, bound)| (kind, socket, bound)),
            );
        }
        let boot = sockets
            .iter()
            .find(|(kind, ..)| *kind == ListenerKind::Boot);
        Ok(Self {
            local: Address::of(None, sockets[0].2)?,
            public: Address::of(settings.url.as_deref(), sockets[0].2)?,
            boot: boot
                .map(|(_, _, bound)| Address::of(settings.boot_url.as_deref(), *bound))
                .transpose()?,
            sockets,
        })
    }

    /// The names for our own certificate.
    pub(crate) fn hosts(&self) -> Vec<String> {
        [&self.local, &self.public]
            .into_iter()
            .chain(&self.boot)
            .map(|address| address.host.clone())
            .collect()
    }
}
