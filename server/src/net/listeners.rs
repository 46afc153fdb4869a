//! The server's listeners: which there are, and what each is for.

use std::net::{SocketAddr, TcpListener};

use crate::config::Config;
use crate::net::address::{Address, bind};
use crate::{Builder, Error, Result};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Door {
    /// WebDAV, behind mutual TLS.
    Dav,
    /// Links and public folders, over TLS without client certificates.
    Boot,
    /// Public folders over plain HTTP, and HTTP-01.
    Public,
    /// HTTP-01 alone.
    Challenge,
}

pub(crate) struct Doors {
    pub(crate) sockets: Vec<(Door, TcpListener, SocketAddr)>,
    /// How this machine reaches WebDAV, and how others do.
    pub(crate) local: Address,
    pub(crate) public: Address,
    pub(crate) boot: Option<Address>,
}

impl Doors {
    pub(crate) fn open(settings: &Builder, config: &Config) -> Result<Self> {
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
            (Door::Dav, Some(&settings.listen)),
            (Door::Boot, settings.boot_listen.as_ref()),
            (Door::Public, public),
            (Door::Challenge, challenge),
        ];
        let mut sockets = Vec::new();
        for (door, address) in wanted {
            sockets.extend(
                address
                    .map(|address| bind(address))
                    .transpose()?
                    .map(|(socket, bound)| (door, socket, bound)),
            );
        }
        let boot = sockets.iter().find(|(door, ..)| *door == Door::Boot);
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
