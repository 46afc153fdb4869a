//! From the endpoint blocks of the provider and of a resource to a [`Remote`].

mod address;
mod settings;
mod webdav;

pub(crate) use address::Address;
pub(crate) use settings::{Owner, duration, local_path};

use std::collections::HashMap;
use std::fmt::Display;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use crate::framework::{Attribute, Diagnostic, Kind, Result, Value};
use crate::remote::{self, Remote, RemotePath};

/// The provider's configuration, and the connections made from it so far.
#[derive(Default)]
pub(crate) struct Endpoints {
    provider: OnceLock<Defaults>,
    remotes: Mutex<HashMap<Value, Arc<dyn Remote>>>,
}

struct Defaults {
    webdav: Value,
    credentials: Value,
}

/// Where a resource is, and the way there.
pub(crate) struct Place {
    pub(crate) remote: Arc<dyn Remote>,
    pub(crate) path: RemotePath,
    pub(crate) url: String,
}

/// The endpoint attributes of a block.
pub(crate) fn attributes(owner: Owner) -> Vec<Attribute> {
    let description = match owner {
        Owner::Provider => "The WebDAV server. An attribute left out comes from `REMOTEFS_` and its name in capitals.",
        _ => {
            "A WebDAV server other than the provider's. It inherits the provider's CA and client certificate, never its password."
        }
    };
    let mut attributes = vec![Attribute::optional("webdav", Kind::Object(webdav::attributes(owner)), description)];
    if owner == Owner::Provider {
        let entry = Kind::ObjectMap([webdav::trust_attributes(), owner.login()].concat());
        attributes.push(Attribute::optional(
            "credentials",
            entry,
            "Named credentials, for the endpoints of resources.",
        ));
    }
    attributes
}

pub(crate) fn validate(config: &Value) -> Result<()> {
    webdav::validate(&config["webdav"]).map_err(|diagnostic| diagnostic.at("webdav"))
}

/// Whether a resource has an endpoint of its own, or may turn out to.
pub(crate) fn has_own(resource: &Value) -> bool {
    !resource["webdav"].is_null()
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
    if path(prior).ok().flatten().is_some_and(|old| path(proposed).is_ok_and(|new| new == Some(old))) {
        proposed.set("path", prior["path"].clone());
    }
    let (old, new) = (&prior["webdav"], &proposed["webdav"]);
    if webdav::address(old)?.is_some_and(|old| webdav::address(new).is_ok_and(|new| new == Some(old))) {
        proposed.set("webdav", new.clone().with("base_url", old["base_url"].clone()));
    }
    Ok(())
}

impl Endpoints {
    pub(crate) fn configure(&self, config: &Value) -> Result<()> {
        let credentials = config["credentials"].clone();
        let webdav = webdav::provider_settings(&config["webdav"], entry(&credentials, &config["webdav"])?)?;
        self.provider.get_or_init(|| Defaults { webdav, credentials });
        Ok(())
    }

    /// The base of a resource's endpoint; `None` until it is known.
    pub(crate) fn base(&self, resource: &Value) -> Result<Option<Address>> {
        let block = if has_own(resource) { &resource["webdav"] } else { &self.defaults()?.webdav };
        if block["base_url"].is_null() {
            let detail = "Give the provider or this resource a webdav block, or set REMOTEFS_BASE_URL. For a local server, run: eval \"$(davkeep env)\"";
            return Err(Diagnostic::error("no endpoint is configured", detail));
        }
        webdav::address(block)
    }

    /// A resource's URL; `None` until it is known.
    pub(crate) fn url(&self, resource: &Value) -> Result<Option<String>> {
        Ok(self.base(resource)?.zip(path(resource)?).map(|(base, path)| base.join(&path).to_string()))
    }

    /// `None` until the address and the credentials are known.
    pub(crate) fn find(&self, resource: &Value) -> Result<Option<Place>> {
        let Some((base, path)) = self.base(resource)?.zip(path(resource)?) else { return Ok(None) };
        let (defaults, own) = (self.defaults()?, &resource["webdav"]);
        let settings = match has_own(resource) {
            true => webdav::resource_settings(own, entry(&defaults.credentials, own)?, &defaults.webdav),
            false => defaults.webdav.clone(),
        };
        if settings.has_unknown() {
            return Ok(None);
        }
        let mut remotes = self.remotes.lock().unwrap_or_else(PoisonError::into_inner);
        let remote = match remotes.get(&settings) {
            Some(remote) => Arc::clone(remote),
            None => {
                let remote: Arc<dyn Remote> = Arc::new(webdav::connect(&settings, &base)?);
                remotes.insert(settings, Arc::clone(&remote));
                remote
            }
        };
        Ok(Some(Place { remote, url: base.join(&path).to_string(), path }))
    }

    /// [`find`](Self::find), for work that cannot wait.
    pub(crate) fn place(&self, resource: &Value) -> Result<Place> {
        self.find(resource)?.ok_or_else(|| {
            let detail = "The provider's configuration depends on something that does not exist yet. Add that to this block's depends_on, or apply it first with -target.";
            Diagnostic::error("the endpoint is not known yet", detail)
        })
    }

    /// The state of a resource imported by its path, or by its URL.
    ///
    /// A URL outside the provider's base gives the resource an endpoint of its own; `#NAME` names its credentials.
    pub(crate) fn imported(&self, id: &str) -> Result<Value> {
        let invalid = |reason: String| Diagnostic::error("cannot import from that id", reason);
        let mut state = Value::object([("path", id.into())]);
        if id.split_once("://").is_some_and(|(scheme, _)| !scheme.contains('/')) {
            let (url, credentials) = id.split_once('#').map_or((id, None), |(url, name)| (url, Some(name)));
            let target = Address::from_http_url(url).map_err(invalid)?;
            let below = self.base(&Value::Null).ok().flatten().and_then(|base| target.below(&base));
            match below.filter(|_| credentials.is_none()) {
                Some(path) => state.set("path", path.to_string()),
                None => {
                    state.set("path", target.path.to_string());
                    state.set(
                        "webdav",
                        Value::object([("base_url", target.origin.into()), ("credentials", credentials.into())]),
                    );
                }
            }
        }
        let url = self.place(&state)?.url;
        Ok(state.with("url", url))
    }

    fn defaults(&self) -> Result<&Defaults> {
        self.provider
            .get()
            .ok_or_else(|| Diagnostic::error("the provider is not configured", "An earlier error says why."))
    }
}

impl Place {
    /// For `map_err`: says what could not be done here.
    pub(crate) fn cannot(&self, action: &'static str) -> impl FnOnce(remote::Error) -> Diagnostic {
        move |error| error.about(action, &self.url)
    }
}

impl remote::Error {
    pub(crate) fn about(self, action: &str, url: &impl Display) -> Diagnostic {
        Diagnostic::error(format!("cannot {action} {url}: {}", self.cause), self.advice)
    }
}

/// The entry of the provider's `credentials` that a block names; null if it names none.
fn entry<'a>(credentials: &'a Value, block: &'a Value) -> Result<&'a Value> {
    let Some(name) = block["credentials"].str() else { return Ok(&block["credentials"]) };
    if credentials[name].is_null() {
        let detail =
            "Add it to the provider's credentials. It must stay there until the resources that name it are destroyed.";
        return Err(Diagnostic::error(format!("the provider has no credentials named {name:?}"), detail));
    }
    Ok(&credentials[name])
}
