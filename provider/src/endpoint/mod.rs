//! From the endpoint blocks of the provider and of a resource to a [`Remote`].

mod address;
mod settings;
mod sftp;
mod webdav;

pub(crate) use address::Address;
pub(crate) use settings::{Owner, duration, local_path};

use std::collections::HashMap;
use std::fmt::Display;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use crate::framework::{Attribute, Diagnostic, Kind, Result, Value};
use crate::remote::sftp::{Connection, Sftp};
use crate::remote::{self, Remote, RemotePath};

/// The provider's configuration, and the connections made from it so far, by their settings.
#[derive(Default)]
pub(crate) struct Endpoints {
    provider: OnceLock<Defaults>,
    remotes: Mutex<HashMap<Value, Arc<dyn Remote>>>,
    ssh: Mutex<HashMap<Value, Arc<Connection>>>,
}

struct Defaults {
    /// The provider's block, with `webdav` completed from the environment.
    config: Value,
    /// That of resources without an endpoint of their own; `None` if the block has an address for both.
    protocol: Option<Protocol>,
}

#[derive(Clone, Copy, PartialEq)]
enum Protocol {
    Webdav,
    Sftp,
}

/// Where a resource is, and the way there.
#[derive(Clone)]
pub(crate) struct Place {
    pub(crate) remote: Arc<dyn Remote>,
    pub(crate) path: RemotePath,
    pub(crate) url: String,
    /// Scheme, host and port.
    pub(crate) origin: String,
    /// It comes from a resource's own block in state, and not from the configuration.
    is_stored: bool,
}

/// The endpoint attributes of a block.
pub(crate) fn attributes(owner: Owner) -> Vec<Attribute> {
    let [webdav, sftp] = match owner {
        Owner::Provider => [
            "The WebDAV server. An attribute left out comes from `REMOTEFS_` and its name in capitals.",
            "The SFTP host.",
        ],
        _ => [
            "A WebDAV server other than the provider's. It inherits the provider's CA and client certificate, never its password.",
            "An SFTP host other than the provider's. It inherits the provider's user, keys, known hosts and SSHFP settings, never its password.",
        ],
    };
    let basepath = settings::misspelled!("basepath", "base_path");
    let mut attributes = vec![
        Attribute::optional("webdav", Kind::Object(webdav::attributes(owner)), webdav),
        Attribute::optional(
            "sftp",
            Kind::Object([sftp::attributes(owner), vec![basepath]].concat()),
            sftp,
        ),
    ];
    if owner == Owner::Provider {
        let mut entry = [
            webdav::trust_attributes(),
            owner.login(),
            vec![sftp::use_agent()],
        ]
        .concat();
        entry.retain(|attribute| attribute.name != "credentials");
        attributes.push(Attribute::optional(
            "credentials",
            Kind::Map(Box::new(Kind::Object(entry))),
            "Named credentials, for the endpoints of resources.",
        ));
    }
    attributes
}

pub(crate) fn validate_provider(config: &Value) -> Result<()> {
    webdav::validate(&config["webdav"]).map_err(|diagnostic| diagnostic.at("webdav"))?;
    sftp::validate(&config["sftp"]).map_err(|diagnostic| diagnostic.at("sftp"))
}

pub(crate) fn validate(resource: &Value) -> Result<()> {
    settings::at_most_one(resource, &["webdav", "sftp"])
        .map_err(|diagnostic| diagnostic.at("sftp"))?;
    validate_provider(resource)
}

/// Whether a resource has an endpoint of its own, or may turn out to.
pub(crate) fn has_own(resource: &Value) -> bool {
    Protocol::of(resource).is_some()
}

/// A resource's `path`, if it is known.
pub(crate) fn path(resource: &Value) -> Result<Option<RemotePath>> {
    resource["path"]
        .str()
        .map(str::parse)
        .transpose()
        .map_err(|reason| Diagnostic::error("invalid path", reason).at("path"))
}

/// Keeps the prior spelling of a path or an address that still means the same.
pub(crate) fn keep_spelling(prior: &Value, proposed: &mut Value) -> Result<()> {
    if path(prior)
        .ok()
        .flatten()
        .is_some_and(|old| path(proposed).is_ok_and(|new| new == Some(old)))
    {
        proposed.set("path", prior["path"].clone());
    }
    for (protocol, name) in [
        (Protocol::Webdav, "base_url"),
        (Protocol::Sftp, "host"),
        (Protocol::Sftp, "base_path"),
    ] {
        let (old, new) = (&prior[protocol.block()], &proposed[protocol.block()]);
        // Terraform lets a prior value stand in only where neither is null.
        if old[name].is_set()
            && new[name].is_set()
            && protocol
                .address(old)?
                .is_some_and(|old| protocol.address(new).is_ok_and(|new| new == Some(old)))
        {
            proposed.set(protocol.block(), new.clone().with(name, old[name].clone()));
        }
    }
    Ok(())
}

impl Endpoints {
    pub(crate) fn configure(&self, config: &Value) -> Result<()> {
        let protocol = match (
            config["webdav"]["base_url"].is_null(),
            config["sftp"]["host"].is_null(),
        ) {
            (_, true) => Some(Protocol::Webdav),
            (true, false) => Some(Protocol::Sftp),
            (false, false) => None,
        };
        let webdav =
            webdav::provider_settings(&config["webdav"], entry(config, &config["webdav"])?)?;
        let sftp = sftp::complete(
            &config["sftp"],
            entry(config, &config["sftp"])?,
            &Value::Null,
        );
        self.provider.get_or_init(|| Defaults {
            config: config.clone().with("webdav", webdav).with("sftp", sftp),
            protocol,
        });
        Ok(())
    }

    pub(crate) fn is_webdav(&self, resource: &Value) -> bool {
        self.block(resource)
            .is_ok_and(|(protocol, block)| protocol == Protocol::Webdav && block.is_set())
    }

    /// A resource's URL; `None` until it is known.
    pub(crate) fn url(&self, resource: &Value) -> Result<Option<String>> {
        Ok(self
            .base(resource)?
            .zip(path(resource)?)
            .map(|(base, path)| base.join(&path).to_string()))
    }

    /// `None` until the address and the credentials are known.
    pub(crate) fn find(&self, resource: &Value) -> Result<Option<Place>> {
        let Some((base, path)) = self.base(resource)?.zip(path(resource)?) else {
            return Ok(None);
        };
        let (protocol, settings) = self.settings(resource)?;
        if settings.has_unknown() {
            return Ok(None);
        }
        let remote = cached(&self.remotes, &settings, || match protocol {
            Protocol::Webdav => Ok(Arc::new(webdav::connect(&settings, &base)?) as Arc<dyn Remote>),
            Protocol::Sftp => {
                let host = settings.clone().with("base_path", Value::Null);
                Ok(Arc::new(Sftp::new(
                    cached(&self.ssh, &host, || sftp::connect(&host).map(Arc::new))?,
                    base.path.clone(),
                )))
            }
        })?;
        Ok(Some(Place {
            remote,
            url: base.join(&path).to_string(),
            path,
            origin: base.origin,
            is_stored: false,
        }))
    }

    /// [`find`](Self::find), for a refresh or a delete. Terraform gives those the state, and no configuration.
    pub(crate) fn find_stored(&self, state: &Value) -> Result<Option<Place>> {
        let is_stored = has_own(state);
        let place = self.find(state).map_err(|error| {
            if is_stored {
                about_stored_block(error)
            } else {
                error
            }
        })?;
        Ok(place.map(|place| Place { is_stored, ..place }))
    }

    pub(crate) fn stored_place(&self, state: &Value) -> Result<Place> {
        self.find_stored(state)?.ok_or_else(not_known)
    }

    /// [`find`](Self::find), for work that cannot wait.
    pub(crate) fn place(&self, resource: &Value) -> Result<Place> {
        self.find(resource)?.ok_or_else(not_known)
    }

    /// The state of a resource imported by its path, or by its URL.
    ///
    /// A URL outside the provider's base gives the resource an endpoint of its own; `#NAME` names its credentials.
    pub(crate) fn imported(&self, id: &str) -> Result<Value> {
        let mut state = Value::object([("path", id.into())]);
        if id
            .split_once("://")
            .is_some_and(|(scheme, _)| !scheme.contains('/'))
        {
            let (url, credentials) = id
                .split_once('#')
                .map_or((id, None), |(url, name)| (url, Some(name)));
            let (target, name, block) = Address::from_import(url)
                .map_err(|reason| Diagnostic::error("cannot import from that id", reason))?;
            let below = self
                .base(&Value::Null)
                .ok()
                .flatten()
                .and_then(|base| target.below(&base));
            state = match below.filter(|_| credentials.is_none() && block["username"].is_null()) {
                Some(path) => state.with("path", path.to_string()),
                None => state
                    .with("path", target.path.to_string())
                    .with(name, block.with("credentials", credentials)),
            };
        }
        let url = self.place(&state)?.url;
        Ok(state.with("url", url))
    }

    /// The base of a resource's endpoint; `None` until it is known.
    fn base(&self, resource: &Value) -> Result<Option<Address>> {
        let (protocol, block) = self.block(resource)?;
        if protocol == Protocol::Webdav && block["base_url"].is_null() {
            let detail = "Give the provider or this resource a webdav or sftp block, or set REMOTEFS_BASE_URL. \
                For a local server, run: eval \"$(davkeep env)\"";
            return Err(Diagnostic::error("no endpoint is configured", detail));
        }
        protocol.address(block)
    }

    /// The resource's own block, or else the provider's.
    fn block<'a>(&'a self, resource: &'a Value) -> Result<(Protocol, &'a Value)> {
        if let Some(protocol) = Protocol::of(resource) {
            return Ok((protocol, &resource[protocol.block()]));
        }
        let Defaults { config, protocol } = self.defaults()?;
        let protocol = protocol.ok_or_else(|| {
            Diagnostic::error(
                "the provider has both a WebDAV and an SFTP address",
                "Give this resource a block of its own, or use two provider aliases.",
            )
        })?;
        Ok((protocol, &config[protocol.block()]))
    }

    /// That block, with all that it inherits.
    fn settings(&self, resource: &Value) -> Result<(Protocol, Value)> {
        let ((protocol, block), provider) = (self.block(resource)?, &self.defaults()?.config);
        let mut settings = match protocol {
            _ if !has_own(resource) => block.clone(),
            Protocol::Webdav => {
                webdav::resource_settings(block, entry(provider, block)?, &provider["webdav"])
            }
            Protocol::Sftp => sftp::complete(block, entry(provider, block)?, &provider["sftp"]),
        };
        if protocol == Protocol::Sftp {
            settings.set(
                "jump",
                sftp::complete(&block["jump"], entry(provider, &block["jump"])?, &settings),
            );
        }
        Ok((protocol, settings))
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

impl Protocol {
    /// That of a resource's own block.
    fn of(resource: &Value) -> Option<Self> {
        [Self::Webdav, Self::Sftp]
            .into_iter()
            .find(|protocol| !resource[protocol.block()].is_null())
    }

    fn block(self) -> &'static str {
        if self == Self::Webdav {
            "webdav"
        } else {
            "sftp"
        }
    }

    fn address(self, block: &Value) -> Result<Option<Address>> {
        if self == Self::Webdav {
            webdav::address(block)
        } else {
            sftp::address(block)
        }
    }
}

impl Place {
    /// For `map_err`: says what could not be done here.
    pub(crate) fn cannot(&self, action: &'static str) -> impl FnOnce(remote::Error) -> Diagnostic {
        move |error| {
            let diagnostic = error.about(action, &self.url);
            if self.is_stored {
                about_stored_block(diagnostic)
            } else {
                diagnostic
            }
        }
    }
}

fn about_stored_block(error: Diagnostic) -> Diagnostic {
    let detail = format!(
        "{}\n\nThis used the resource's webdav or sftp block as it is stored in state, not as it is in the configuration. \
         If you have changed that block, apply once with -refresh=false. \
         If the old host is gone, forget the resource with `terraform state rm`.",
        error.detail
    );
    Diagnostic {
        detail: detail.trim_start().to_owned(),
        ..error
    }
}

fn not_known() -> Diagnostic {
    let detail = "The provider's configuration depends on something that does not exist yet. \
        Add that to this block's depends_on, or apply it first with -target.";
    Diagnostic::error("the endpoint is not known yet", detail)
}

impl remote::Error {
    pub(crate) fn about(self, action: &str, url: &impl Display) -> Diagnostic {
        Diagnostic::error(
            format!("cannot {action} {url}: {}", self.cause),
            self.advice,
        )
    }
}

/// The entry of the provider's `credentials` that a block names; null if it names none.
fn entry<'a>(provider: &'a Value, block: &'a Value) -> Result<&'a Value> {
    let Some(name) = block["credentials"].str() else {
        return Ok(&block["credentials"]);
    };
    if provider["credentials"][name].is_null() {
        let detail = "Add it to the provider's credentials. It must stay there until the resources that name it are destroyed.";
        return Err(Diagnostic::error(
            format!("the provider has no credentials named {name:?}"),
            detail,
        ));
    }
    Ok(&provider["credentials"][name])
}

fn cached<T: Clone>(
    cache: &Mutex<HashMap<Value, T>>,
    settings: &Value,
    make: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let mut cache = cache.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(known) = cache.get(settings) {
        return Ok(known.clone());
    }
    Ok(cache.entry(settings.clone()).or_insert(make()?).clone())
}
