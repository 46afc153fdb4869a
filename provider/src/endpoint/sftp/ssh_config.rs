//! Finds the lines of an ssh_config file that apply to one host.
//!
//! `ssh2-config` reads the patterns and the values. It gets one line at a time, because in a whole
//! file it does not know `Match`, and lets a later line of a block win over an earlier one.

use std::path::{Path, PathBuf};

use ssh2_config::{HostParams, ParseRule, SshConfig};

use crate::endpoint::text_or_file::{local_path, normalize};
use crate::framework::{Diagnostic, Result};

/// As in OpenSSH.
const MAX_INCLUDE_DEPTH: usize = 16;

/// No other line has any effect. So nothing in the file can turn a check off.
const KEYWORDS: [&str; 12] = [
    "certificatefile",
    "globalknownhostsfile",
    "hostkeyalias",
    "hostname",
    "identitiesonly",
    "identityfile",
    "port",
    "proxycommand",
    "proxyjump",
    "revokedhostkeys",
    "user",
    "userknownhostsfile",
];

/// The lines for a host, in the file's order. The first with a keyword wins.
#[derive(Default)]
pub(super) struct HostConfig(Vec<Line>);

struct Line {
    /// In lower case.
    keyword: String,
    values: Vec<String>,
}

/// Whether a `Host` or `Match` block is for this host.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Applies {
    No,
    Unsure,
    Yes,
}

impl HostConfig {
    pub(super) fn read(path: &str, alias: &str) -> Result<Self> {
        let mut config = Self::default();
        config.add_file(&local_path(path), alias, Applies::Yes, 0)?;
        Ok(config)
    }

    /// The values of the first line with this keyword.
    pub(super) fn values(&self, keyword: &str) -> Option<&[String]> {
        Some(&self.0.iter().find(|line| line.keyword == keyword)?.values)
    }

    pub(super) fn value(&self, keyword: &str) -> Option<&str> {
        Some(self.values(keyword)?.first()?)
    }

    /// For the keywords whose lines add up.
    pub(super) fn every_value(&self, keyword: &str) -> impl Iterator<Item = &String> {
        let lines = self.0.iter().filter(move |line| line.keyword == keyword);
        lines.flat_map(|line| &line.values)
    }

    /// The keyword and the values of the ProxyJump or ProxyCommand that comes first.
    pub(super) fn proxy(&self) -> Option<(&str, &[String])> {
        let line = self
            .0
            .iter()
            .find(|line| line.keyword.starts_with("proxy"))?;
        let is_none = line.values.first()?.eq_ignore_ascii_case("none");
        (!is_none).then_some((&line.keyword, &line.values))
    }

    pub(super) fn host_name(&self, alias: &str) -> String {
        self.value("hostname")
            .unwrap_or("%h")
            .replace("%h", alias)
            .replace("%%", "%")
    }

    fn add_file(&mut self, path: &Path, alias: &str, outer: Applies, depth: usize) -> Result<()> {
        let invalid = |place: String, reason: String| {
            Diagnostic::error(
                format!("cannot use {}{place}: {reason}", path.display()),
                "Check ssh_config and that file.",
            )
        };
        let bytes =
            std::fs::read(path).map_err(|cause| invalid(String::new(), cause.to_string()))?;
        let mut applies = outer;
        for (index, line) in normalize(&bytes).lines().enumerate() {
            let invalid = |reason: String| invalid(format!(", line {}", index + 1), reason);
            let (keyword, rest) = line.split_once([' ', '\t', '=']).unwrap_or((line, ""));
            let rest = rest.trim_start_matches([' ', '\t', '=']);
            match keyword.to_ascii_lowercase().as_str() {
                "host" => applies = outer.min(matches(rest, alias).map_err(invalid)?),
                "match" => applies = outer.min(self.evaluate(rest, alias).map_err(invalid)?),
                _ if applies == Applies::No => {}
                "include" if depth == MAX_INCLUDE_DEPTH => {
                    return Err(invalid("Include goes more than 16 files deep".to_owned()));
                }
                "include" => {
                    for file in included_files(rest).map_err(invalid)? {
                        self.add_file(&file, alias, applies, depth + 1)?;
                    }
                }
                other if !KEYWORDS.contains(&other) => {}
                _ if applies == Applies::Unsure => {
                    return Err(invalid(format!(
                        "{keyword} depends on a Match, of which only all, host and originalhost are supported"
                    )));
                }
                other => self.0.push(Line::parse(other, line).map_err(invalid)?),
            }
        }
        Ok(())
    }

    fn evaluate(&self, criteria: &str, alias: &str) -> std::result::Result<Applies, String> {
        let mut words = split(criteria)?.into_iter();
        let mut applies = Applies::Yes;
        while let Some(word) = words.next() {
            let word = word.to_ascii_lowercase();
            let (criterion, attached) = match word.split_once('=') {
                Some((criterion, value)) => (criterion, Some(value.to_owned())),
                None => (word.as_str(), None),
            };
            let name = match criterion {
                "all" => continue,
                "host" => self.host_name(alias),
                "originalhost" => alias.to_owned(),
                _ => return Ok(applies.min(Applies::Unsure)),
            };
            let patterns = attached.or_else(|| words.next()).unwrap_or_default();
            let patterns = patterns.replace(',', " ").to_ascii_lowercase();
            applies = applies.min(matches(&patterns, &name.to_ascii_lowercase())?);
        }
        Ok(applies)
    }
}

impl Line {
    fn parse(keyword: &str, text: &str) -> std::result::Result<Self, String> {
        let params = parse(text)?.query("");
        let values = values_of(params).into_iter();
        Ok(Self {
            keyword: keyword.to_owned(),
            values: values
                .map(|value| value.trim_matches('"').to_owned())
                .collect(),
        })
    }
}

/// `params` come from one line, so only one of them is set.
fn values_of(params: HostParams) -> Vec<String> {
    let files = params
        .identity_file
        .into_iter()
        .flatten()
        .chain(params.certificate_file);
    files
        .map(|path| path.display().to_string())
        .chain(params.host_name)
        .chain(params.user)
        .chain(params.port.map(|port| port.to_string()))
        .chain(params.proxy_jump.into_iter().flatten())
        .chain(params.unsupported_fields.into_values().flatten())
        .collect()
}

fn parse(line: &str) -> std::result::Result<SshConfig, String> {
    let parsed =
        SshConfig::default().parse(&mut line.as_bytes(), ParseRule::ALLOW_UNSUPPORTED_FIELDS);
    parsed.map_err(|error| error.to_string())
}

fn matches(patterns: &str, name: &str) -> std::result::Result<Applies, String> {
    let config = parse(&format!("Host {patterns}"))?;
    let is_match = config
        .get_hosts()
        .last()
        .is_some_and(|host| host.intersects(name));
    Ok(if is_match { Applies::Yes } else { Applies::No })
}

fn included_files(patterns: &str) -> std::result::Result<Vec<PathBuf>, String> {
    let mut files = Vec::new();
    for pattern in split(patterns)? {
        let pattern = local_path("~/.ssh").join(local_path(&pattern));
        let found = glob::glob(&pattern.to_string_lossy()).map_err(|error| error.to_string())?;
        for file in found {
            files.push(file.map_err(|error| error.to_string())?);
        }
    }
    Ok(files)
}

fn split(words: &str) -> std::result::Result<Vec<String>, String> {
    shlex::split(words).ok_or_else(|| "a quote is not closed".to_owned())
}
