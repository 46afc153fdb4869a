//! The configuration file.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use davkeep_certs::acme;
use davkeep_disk::text;
use serde::Deserialize;
use sha2::{Digest, Sha256};

use super::boot;
use super::limits::Limits;
use super::rules::{CERT, Rules, USER};
use super::values;
use crate::error::{Error, Result};

const EXAMPLES: &str = include_str!("examples.toml");

/// Its paths are relative to the file.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Config {
    pub(crate) allow: Rules,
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
    /// The mTLS listener keeps showing the certificate of our own CA.
    #[serde(default)]
    pub(crate) boot_only: bool,
}

impl Config {
    /// Neither it nor a file that it names may be inside `root`.
    pub(crate) fn load(path: &Path, root: Option<&Path>) -> Result<Self> {
        let text = text::read(path)?;
        let mut config: Self = toml::from_str(&text)
            .map_err(|error| Error::malformed(path, explain(&error, &text)))?;
        config
            .check()
            .map_err(|reason| Error::malformed(path, reason))?;

        let absolute = std::path::absolute(path).map_err(Error::file("find", path))?;
        let folder = absolute.parent().unwrap_or(path);
        config.paths().for_each(|file| *file = folder.join(&file));
        let served = config
            .paths()
            .map(|file| file.as_path())
            .chain([path])
            .find(|file| {
                file.canonicalize()
                    .is_ok_and(|it| root.is_some_and(|root| it.starts_with(root)))
            });
        match served {
            Some(file) => Err(Error::malformed(
                file,
                "it is inside the root, where clients could read or replace it",
            )),
            None => Ok(config),
        }
    }

    /// Stands for the settings that take effect only at a start.
    pub(crate) fn fixed_at_start(&self) -> String {
        hex::encode(Sha256::digest(format!(
            "{:?}",
            (&self.acme, &self.boot.http_listen, self.limits.threads)
        )))
    }

    /// `running` is [`fixed_at_start`](Self::fixed_at_start) of the configuration in force.
    pub(crate) fn check_reloadable(&self, running: &str) -> Result<()> {
        if self.fixed_at_start() == running {
            return Ok(());
        }
        Err(Error::Invalid(
            "a change to [acme], http_listen or threads needs a restart".to_owned(),
        ))
    }

    fn paths(&mut self) -> impl Iterator<Item = &mut PathBuf> {
        let tls = self
            .tls
            .iter_mut()
            .flat_map(|tls| [&mut tls.certificate, &mut tls.key]);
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
        let is_known =
            |realm: &str| realm == CERT || realm == USER || self.client_cas.contains_key(realm);
        if let Some(realm) = self.allow.realms().filter(|realm| !is_known(realm)).min() {
            return Err(format!(
                "a rule is for \"{realm}:\", which is not \"cert:\", \"user:\" or a name in [client_cas]"
            ));
        }
        self.acme.iter().try_for_each(acme::Config::check)?;
        let challenge = self.acme.iter().flat_map(|acme| &acme.http_listen);
        self.boot
            .http_listen
            .iter()
            .chain(challenge)
            .try_for_each(|listen| values::check_listen_address(listen))?;
        self.limits.check()
    }
}

/// The parser's own message quotes the line, which may hold a key. This names it, and shows a good value.
fn explain(error: &toml::de::Error, text: &str) -> String {
    let before = text
        .get(..error.span().map_or(0, |span| span.start))
        .unwrap_or_default();
    let explained = format!(
        "line {}: {}",
        before.matches('\n').count() + 1,
        error.message()
    );
    let line = before.rsplit('\n').next().unwrap_or_default();
    let key = line
        .rsplit_once('=')
        .and_then(|(left, _)| left.trim_end().rsplit([' ', '\t', '.', ',', '{']).next());
    match key.and_then(|key| {
        EXAMPLES
            .lines()
            .find(|example| example.split_once(" = ").is_some_and(|it| it.0 == key))
    }) {
        Some(example) => format!("{explained}; for example: {example}"),
        None => explained,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_examples_are_good_values() {
        toml::from_str::<Config>(EXAMPLES).unwrap().check().unwrap();
    }
}
