//! Loads and checks the configuration file.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use davkeep_certs::acme;
use davkeep_disk::text;
use serde::Deserialize;
use sha2::{Digest, Sha256};

use super::rules::{CERT, GROUP, Groups, Issuer, Rules, USER, Who, check_group_name};
use super::sections::{AuditConfig, Boot, HistoryConfig, Hosts, Limits, check_listen_address};
use crate::error::{Error, Result};

/// A good value for each key.
pub(super) const EXAMPLES: &str = include_str!("examples.toml");

/// The whole configuration. A path in the file is relative to the file, and loading makes it
/// absolute.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Config {
    pub(crate) allow: Rules,
    pub(crate) groups: Groups,
    pub(crate) issuer: Vec<Issuer>,
    pub(crate) hosts: Hosts,
    /// Outside CAs for clients, by the name that rules know them by.
    pub(crate) client_cas: BTreeMap<String, PathBuf>,
    pub(crate) passwords: Option<Passwords>,
    pub(crate) tls: Option<Tls>,
    pub(crate) acme: Option<acme::Config>,
    pub(crate) boot: Boot,
    pub(crate) history: Option<HistoryConfig>,
    pub(crate) audit: Option<AuditConfig>,
    pub(crate) limits: Limits,
    /// Only a flag sets this.
    #[serde(skip)]
    pub(crate) is_test: bool,
}

/// `[passwords]`: the users who log in without a certificate.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Passwords {
    pub(crate) htpasswd: PathBuf,
}

/// `[tls]`: the operator's own server certificate.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Tls {
    pub(crate) certificate: PathBuf,
    pub(crate) key: PathBuf,
    /// If this is set, the WebDAV listener keeps showing the certificate from the server's own CA.
    #[serde(default)]
    pub(crate) boot_only: bool,
}

impl Config {
    /// Reads and checks the file. Neither it nor any file that it names may be inside `root`.
    pub(crate) fn load(path: &Path, root: Option<&Path>) -> Result<Self> {
        let text = text::read(path)?;
        let mut config: Self = toml::from_str(&text)
            .map_err(|error| Error::malformed(path, explain(&error, &text)))?;
        config
            .check()
            .map_err(|reason| Error::malformed(path, reason))?;

        let absolute = std::path::absolute(path).map_err(Error::file("find", path))?;
        let folder = absolute.parent().unwrap_or(path);
        for file in config.paths_mut() {
            *file = folder.join(&file);
            check_outside_root(file, root)?;
        }
        check_outside_root(path, root)?;
        Ok(config)
    }

    /// Without a file, only `admin` has access, and every limit has its default.
    pub(crate) fn load_or_default(path: Option<&Path>, root: Option<&Path>) -> Result<Self> {
        match path {
            Some(path) => Self::load(path, root),
            None => Ok(Self::default()),
        }
    }

    /// In test mode every certificate may write, unless the test brings rules of its own.
    pub(crate) fn enter_test_mode(&mut self) {
        self.is_test = true;
        if self.allow.whos().next().is_none() {
            let rule = "[[allow]]\nwho = 'cert:*'\npath = '/'\naccess = 'write'";
            self.allow = toml::from_str::<Self>(rule).expect("it is valid").allow;
        }
    }

    /// A digest of the settings that take effect only at a start.
    pub(crate) fn fixed_at_start(&self) -> String {
        let settings = (&self.acme, &self.boot.http_listen, self.limits.threads);
        hex::encode(Sha256::digest(format!("{settings:?}")))
    }

    /// `digest_in_force` is what [`fixed_at_start`](Self::fixed_at_start) gives for the running
    /// server's configuration.
    pub(crate) fn check_reloadable(&self, digest_in_force: &str) -> Result<()> {
        if self.fixed_at_start() == digest_in_force {
            return Ok(());
        }
        Err(Error::Invalid(
            "a change to [acme], http_listen or threads needs a restart".to_owned(),
        ))
    }

    /// Every path that the configuration names.
    fn paths_mut(&mut self) -> Vec<&mut PathBuf> {
        let mut paths: Vec<&mut PathBuf> = self.client_cas.values_mut().collect();
        if let Some(passwords) = &mut self.passwords {
            paths.push(&mut passwords.htpasswd);
        }
        if let Some(tls) = &mut self.tls {
            paths.push(&mut tls.certificate);
            paths.push(&mut tls.key);
        }
        if let Some(acme) = &mut self.acme {
            paths.extend(acme.paths());
        }
        if let Some(pointer_ca) = &mut self.boot.pointer_ca {
            paths.push(pointer_ca);
        }
        paths
    }

    fn check(&self) -> std::result::Result<(), String> {
        self.check_realms()?;
        self.check_groups()?;
        if let Some(acme) = &self.acme {
            acme.check()?;
        }
        if let Some(address) = &self.boot.http_listen {
            check_listen_address(address)?;
        }
        if let Some(acme) = &self.acme
            && let Some(address) = &acme.http_listen
        {
            check_listen_address(address)?;
        }
        if let Some(audit) = &self.audit {
            audit.check()?;
        }
        self.limits.check()
    }

    fn check_realms(&self) -> std::result::Result<(), String> {
        let is_built_in = |realm: &str| [CERT, USER, GROUP].contains(&realm);
        for name in self.client_cas.keys() {
            if is_built_in(name) || !davkeep_certs::is_valid_name(name) {
                return Err(format!(
                    "an outside CA cannot be called {name:?}: use a lower-case name other than \
                     \"cert\", \"user\" and \"group\""
                ));
            }
        }
        if self.issuer.iter().any(Issuer::is_empty) {
            return Err("an [[issuer]] needs `names` or `macs`".to_owned());
        }
        let unknown_realms = self
            .allow
            .whos()
            .chain(self.issuer.iter().map(|issuer| &issuer.who))
            .chain(self.groups.members())
            .map(|who| who.realm.as_str())
            .filter(|&realm| !is_built_in(realm))
            .filter(|&realm| !self.client_cas.contains_key(realm));
        // The realms come in no order. Taking the least one gives the same message each time.
        match unknown_realms.min() {
            Some(realm) => Err(format!(
                "a rule is for \"{realm}:\", which is not \"cert:\", \"user:\", \"group:\" or a \
                 name in [client_cas]"
            )),
            None => Ok(()),
        }
    }

    fn check_groups(&self) -> std::result::Result<(), String> {
        if self.groups.members().any(|member| member.realm == GROUP) {
            return Err("a group cannot be a member of a group; list its members".to_owned());
        }
        let issuers = self.issuer.iter().map(|issuer| &issuer.who);
        let whos = self.allow.whos().chain(issuers);
        let in_rules = whos.filter(|who| who.realm == GROUP).filter_map(Who::name);
        let for_issuers = self.issuer.iter().flat_map(|issuer| &issuer.groups);
        in_rules
            .chain(for_issuers.map(String::as_str))
            .try_for_each(check_group_name)
    }
}

fn check_outside_root(file: &Path, root: Option<&Path>) -> Result<()> {
    if let Some(root) = root
        && let Ok(real_path) = file.canonicalize()
        && real_path.starts_with(root)
    {
        return Err(Error::malformed(
            file,
            "it is inside the root, where clients could read or replace it",
        ));
    }
    Ok(())
}

/// The parser's own report quotes the line, which may hold a secret. This one gives only the line's
/// number, and shows a good value if there is one.
pub(super) fn explain(error: &toml::de::Error, text: &str) -> String {
    let offset = error.span().map_or(0, |span| span.start);
    let before_error = text.get(..offset).unwrap_or_default();
    let line_number = before_error.matches('\n').count() + 1;
    let explanation = format!("line {line_number}: {}", error.message());
    match last_key(before_error).and_then(|key| example_for(key, before_error)) {
        Some(example) => format!("{explanation}; for example: {example}"),
        None => explanation,
    }
}

/// The key before the last `=` on the last line of `text`.
fn last_key(text: &str) -> Option<&str> {
    let line = text.rsplit('\n').next()?;
    let (before_equals, _) = line.rsplit_once('=')?;
    let separators = [' ', '\t', '.', ',', '{'];
    before_equals.trim_end().rsplit(separators).next()
}

/// A key such as `names` is in two sections. The example from the section of the error comes first.
fn example_for(key: &str, before_error: &str) -> Option<&'static str> {
    let mut lines = before_error.lines().map(str::trim);
    let heading = lines.rfind(|line| line.starts_with('['));
    let section_start = heading.and_then(|heading| EXAMPLES.find(heading));
    let from_section = EXAMPLES[section_start.unwrap_or(0)..].lines();
    from_section.chain(EXAMPLES.lines()).find(|line| {
        line.split_once(" = ")
            .is_some_and(|(example_key, _)| example_key == key)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_examples_are_good_values() {
        toml::from_str::<Config>(EXAMPLES).unwrap().check().unwrap();
    }
}
