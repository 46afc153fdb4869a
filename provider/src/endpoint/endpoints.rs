//! Finds the endpoint of a resource, from its own block and the provider's.

use std::sync::OnceLock;

use davkeep_seal::Keys;

use super::address::EndpointUrl;
use super::attributes::fields_of;
use super::blocks::{EndpointBlocks, ProviderConfig};
use super::diagnostics::about_stored_block;
use super::expiry;
use super::location::{self, LocationConfig};
use super::place::{Clients, ConnectedPlace, Pool};
use super::sftp::SftpBlock;
use super::webdav::{WebdavBlock, block_from_environment};
use crate::framework::{Attr, Diagnostic, Diagnostics, Model, Result};

/// The provider's configuration, and the back ends that have been made from it.
#[derive(Default)]
pub(crate) struct Endpoints {
    provider: OnceLock<Defaults>,
    pool: Pool,
}

struct Defaults {
    /// The provider block, completed from its credentials and from the environment.
    config: ProviderConfig,
    /// The protocol of resources without an endpoint of their own, or why there is none.
    protocol: Result<Protocol>,
}

#[derive(Clone, Copy)]
enum Protocol {
    Webdav,
    Sftp,
}

/// The block that applies to a resource.
enum Block<'a> {
    Webdav(&'a WebdavBlock),
    Sftp(&'a SftpBlock),
    Unknown,
}

impl Endpoints {
    pub(crate) fn configure(&self, mut config: ProviderConfig) -> Result<()> {
        // This comes first, because an address in the environment does not choose the protocol.
        let protocol = default_protocol(&config);

        // The environment can supply a whole `webdav` block, so a null one is completed too.
        if !config.endpoints.webdav.is_unknown() {
            let mut block = fields_of(&config.endpoints.webdav);
            let credentials = config.credentials_named(&block.login.credentials)?;
            block.complete_for_provider(credentials, &block_from_environment()?);
            config.endpoints.webdav = Attr::Known(block);
        }
        if let Some(mut block) = config.endpoints.sftp.known().cloned() {
            let credentials = config.credentials_named(&block.hop.login.credentials)?;
            block.complete(credentials, &SftpBlock::default());
            config.endpoints.sftp = Attr::Known(block);
        }
        self.provider.get_or_init(|| Defaults { config, protocol });
        Ok(())
    }

    /// Warns of each certificate in the provider's configuration that is about to end.
    pub(crate) fn warn_of_expiry(&self, diagnostics: &Diagnostics) {
        if let Some(defaults) = self.provider.get() {
            expiry::warn(&defaults.config, diagnostics);
        }
    }

    /// The keys that open sealed files. They are null if the provider has none.
    pub(crate) fn age_keys(&self) -> Result<Attr<Keys>> {
        let defaults = self.provider.get();
        defaults.map_or(Ok(Attr::Unknown), |defaults| defaults.config.age.keys())
    }

    /// Whether the resource is known to use WebDAV.
    pub(crate) fn is_webdav(&self, location: &LocationConfig) -> bool {
        matches!(self.block(location), Ok(Block::Webdav(_)))
    }

    /// Fails if the resource's block names credentials that the provider does not have.
    pub(crate) fn check_credentials(&self, location: &LocationConfig) -> Result<()> {
        let jump = location.sftp.field(|sftp| &sftp.jump);
        for name in [
            location.webdav.field(|webdav| &webdav.login.credentials),
            location.sftp.field(|sftp| &sftp.hop.login.credentials),
            jump.field(|jump| &jump.hop.login.credentials),
        ] {
            self.defaults()?.config.credentials_named(name)?;
        }
        Ok(())
    }

    /// A resource's URL. It is `None` until it is known.
    pub(crate) fn url(&self, location: &LocationConfig) -> Result<Option<String>> {
        match (self.base(location)?, location.remote_path()?) {
            (Some(base), Some(path)) => Ok(Some(base.join(&path).to_string())),
            _ => Ok(None),
        }
    }

    /// `None` until the address and the credentials are known.
    pub(crate) fn find(&self, location: &LocationConfig) -> Result<Option<ConnectedPlace>> {
        let (Some(base), Some(path)) = (self.base(location)?, location.remote_path()?) else {
            return Ok(None);
        };
        let clients = match self.block(location)? {
            Block::Webdav(block) => self.webdav_clients(location, block.clone(), &base)?,
            Block::Sftp(block) => self.sftp_clients(location, block.clone(), &base)?,
            Block::Unknown => None,
        };
        Ok(clients.map(|clients| ConnectedPlace::new(clients, &base, path)))
    }

    /// Like [`find`](Self::find), for a refresh or a delete. Terraform gives those the state, and
    /// no configuration.
    pub(crate) fn find_stored(&self, location: &LocationConfig) -> Result<Option<ConnectedPlace>> {
        if !location.has_own_endpoint() {
            return self.find(location);
        }
        if location.is_unverified() {
            return Ok(None);
        }
        let mut place = self.find(location).map_err(about_stored_block)?;
        if let Some(place) = &mut place {
            place.is_from_state = true;
        }
        Ok(place)
    }

    /// Like [`find`](Self::find), for work that cannot wait until the endpoint is known.
    pub(crate) fn place(&self, location: &LocationConfig) -> Result<ConnectedPlace> {
        self.find(location)?.ok_or_else(not_known_yet)
    }

    /// Like [`find_stored`](Self::find_stored), for work that cannot wait.
    pub(crate) fn stored_place(&self, location: &LocationConfig) -> Result<ConnectedPlace> {
        if location.is_unverified() {
            return Err(Diagnostic::error(
                "this resource was imported, and state does not say yet how to reach its host",
                "Apply once with its webdav or sftp block, or forget it with `terraform state rm`.",
            ));
        }
        self.find_stored(location)?.ok_or_else(not_known_yet)
    }

    /// The location and the URL of a resource that is imported by its path or by its URL.
    pub(crate) fn imported(&self, id: &str) -> Result<(LocationConfig, String)> {
        // An import by URL works even if the provider has no endpoint.
        let provider_base = self.base(&LocationConfig::default()).unwrap_or(None);
        let location = location::parse_import_id(id, provider_base.as_ref())
            .map_err(|reason| Diagnostic::error("cannot import from that id", reason))?;
        let url = if location.has_own_endpoint() {
            self.url(&location)?.ok_or_else(not_known_yet)?
        } else {
            self.place(&location)?.url
        };
        Ok((location, url))
    }

    /// The base of a resource's endpoint. It is `None` until it is known.
    fn base(&self, location: &LocationConfig) -> Result<Option<EndpointUrl>> {
        match self.block(location)? {
            Block::Webdav(block) if block.base_url.is_null() => Err(Diagnostic::error(
                "no endpoint is configured",
                "Give the provider or this resource a webdav or sftp block, \
                 or set REMOTEFS_BASE_URL. For a local server, run: eval \"$(davkeep env)\"",
            )),
            Block::Webdav(block) => block.address(),
            Block::Sftp(block) => block.address(),
            Block::Unknown => Ok(None),
        }
    }

    /// The resource's own block, or else the provider's.
    fn block<'a>(&'a self, location: &'a LocationConfig) -> Result<Block<'a>> {
        if !location.webdav.is_null() {
            return Ok(Block::webdav(&location.webdav));
        }
        if !location.sftp.is_null() {
            return Ok(Block::sftp(&location.sftp));
        }
        let Defaults { config, protocol } = self.defaults()?;
        Ok(match protocol.clone()? {
            Protocol::Webdav => Block::webdav(&config.endpoints.webdav),
            Protocol::Sftp => Block::sftp(&config.endpoints.sftp),
        })
    }

    /// `None` while the block, or anything that it inherits, is unknown.
    fn webdav_clients(
        &self,
        location: &LocationConfig,
        mut block: WebdavBlock,
        base: &EndpointUrl,
    ) -> Result<Option<Clients>> {
        let provider = &self.defaults()?.config;
        if location.has_own_endpoint() {
            let credentials = provider.credentials_named(&block.login.credentials)?;
            block.complete_for_resource(credentials, &fields_of(&provider.endpoints.webdav));
        }
        if has_unknown(&block) {
            return Ok(None);
        }
        self.pool.webdav(&block, base).map(Some)
    }

    /// `None` while the block, or anything that it inherits, is unknown.
    fn sftp_clients(
        &self,
        location: &LocationConfig,
        mut block: SftpBlock,
        base: &EndpointUrl,
    ) -> Result<Option<Clients>> {
        let provider = &self.defaults()?.config;
        if location.has_own_endpoint() {
            let credentials = provider.credentials_named(&block.hop.login.credentials)?;
            block.complete(credentials, &fields_of(&provider.endpoints.sftp));
        }
        if let Attr::Known(jump) = &mut block.jump {
            let credentials = provider.credentials_named(&jump.hop.login.credentials)?;
            jump.hop.complete(credentials, &block.hop);
        }
        if has_unknown(&block) {
            return Ok(None);
        }
        self.pool.sftp(&block, base).map(Some)
    }

    fn defaults(&self) -> Result<&Defaults> {
        self.provider.get().ok_or_else(|| {
            Diagnostic::error(
                "the provider is not configured",
                "An earlier error says why.",
            )
        })
    }
}

impl<'a> Block<'a> {
    fn webdav(block: &'a Attr<WebdavBlock>) -> Self {
        block.known().map_or(Self::Unknown, Self::Webdav)
    }

    fn sftp(block: &'a Attr<SftpBlock>) -> Self {
        block.known().map_or(Self::Unknown, Self::Sftp)
    }
}

fn default_protocol(config: &ProviderConfig) -> Result<Protocol> {
    let EndpointBlocks { webdav, sftp } = &config.endpoints;
    let has_base_url = !webdav.field(|webdav| &webdav.base_url).is_null();
    let has_host = !sftp.field(|sftp| &sftp.host).is_null();
    match (has_base_url, has_host) {
        (true, true) => Err(Diagnostic::error(
            "the provider has both a WebDAV and an SFTP address",
            "Give this resource a block of its own, or use two provider aliases.",
        )),
        (false, true) => Ok(Protocol::Sftp),
        (false, false) if webdav.is_null() && !sftp.is_null() => Err(Diagnostic::error(
            "the provider's sftp block has no host",
            "Set host, or give this resource a block of its own. If it belongs on the WebDAV \
             server in REMOTEFS_BASE_URL, add webdav = {} to the provider.",
        )),
        (_, false) => Ok(Protocol::Webdav),
    }
}

fn has_unknown(block: &impl Model) -> bool {
    block.clone().into_object().has_unknown()
}

fn not_known_yet() -> Diagnostic {
    Diagnostic::error(
        "the endpoint is not known yet",
        "The provider's configuration depends on something that does not exist yet. \
         Add that to this block's depends_on, or apply it first with -target.",
    )
}
