//! The configuration file.

mod boot;
mod limits;

pub(crate) use limits::Limits;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use davkeep_certs::{acme, text};
use serde::{Deserialize, Deserializer};

use crate::access::{CERT, Rule, USER};
use crate::{Error, Result};

/// Its paths are relative to the file.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Config {
    pub(crate) allow: Vec<Rule>,
    /// Outside CAs for clients, by the name that rules know them by.
    pub(crate) client_cas: BTreeMap<String, PathBuf>,
    pub(crate) passwords: Option<Passwords>,
    pub(crate) tls: Option<Tls>,
    pub(crate) acme: Option<acme::Config>,
    pub(crate) boot: boot::Boot,
    pub(crate) limits: Limits,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Passwords {
    pub(crate) htpasswd: PathBuf,
}

/// The operator's own server certificate.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Tls {
    pub(crate) certificate: PathBuf,
    pub(crate) key: PathBuf,
}

impl Config {
    pub(crate) fn load(path: &Path, root: &Path) -> Result<Self> {
        let text = text::read(path)?;
        let mut config: Self = toml::from_str(&text).map_err(|error| {
            // The parser's own message quotes the line, which may hold a key.
            let line = error
                .span()
                .map_or(1, |span| text.as_bytes()[..span.start].iter().filter(|&&byte| byte == b'\n').count() + 1);
            Error::malformed(path, format!("line {line}: {}", error.message()))
        })?;
        config.check().map_err(|reason| Error::malformed(path, reason))?;

        let absolute = std::path::absolute(path).map_err(Error::file("find", path))?;
        let folder = absolute.parent().unwrap_or(path);
        config.paths().for_each(|file| *file = folder.join(&file));
        let served = config
            .paths()
            .map(|file| file.as_path())
            .chain([path])
            .find(|file| file.canonicalize().is_ok_and(|it| it.starts_with(root)));
        match served {
            Some(file) => Err(Error::malformed(file, "it is inside the root, where clients could read or replace it")),
            None => Ok(config),
        }
    }

    fn paths(&mut self) -> impl Iterator<Item = &mut PathBuf> {
        let tls = self.tls.iter_mut().flat_map(|tls| [&mut tls.certificate, &mut tls.key]);
        self.client_cas
            .values_mut()
            .chain(self.passwords.iter_mut().map(|it| &mut it.htpasswd))
            .chain(tls)
            .chain(self.acme.iter_mut().flat_map(acme::Config::paths))
            .chain(&mut self.boot.pointer_ca)
    }

    fn check(&self) -> std::result::Result<(), String> {
        for name in self.client_cas.keys() {
            if name == CERT || name == USER || !davkeep_certs::is_valid_name(name) {
                return Err(format!(
                    "an outside CA cannot be called {name:?}: use a lower-case name other than \"cert\" and \"user\""
                ));
            }
        }
        let is_known = |realm: &str| realm == CERT || realm == USER || self.client_cas.contains_key(realm);
        if let Some(realm) = self.allow.iter().map(Rule::realm).find(|realm| !is_known(realm)) {
            return Err(format!(
                "a rule is for \"{realm}:\", which is not \"cert:\", \"user:\" or a name in [client_cas]"
            ));
        }
        self.acme.iter().try_for_each(acme::Config::check)?;
        self.limits.check()
    }
}

/// Such as `"90s"` or `"1h 30m"`.
fn duration<'de, D: Deserializer<'de>>(deserializer: D) -> std::result::Result<Duration, D::Error> {
    text::duration(&String::deserialize(deserializer)?).map_err(serde::de::Error::custom)
}
