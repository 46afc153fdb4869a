//! Finds the lines that apply to one host.

use std::net::IpAddr;
use std::num::NonZeroU16;
use std::path::Path;

use wildmatch::WildMatch;

use super::include;
use super::line::Line;
use crate::endpoint::text_or_file::{local_path, normalize};
use crate::framework::{Diagnostic, Result};

/// As in OpenSSH.
const MAX_INCLUDE_DEPTH: usize = 16;

/// Only these and [`LIST_KEYWORDS`] have any effect. So nothing in the file can turn a check off.
const KEYWORDS: [&str; 12] = [
    "canonicalizehostname",
    "canonicalizemaxdots",
    "certificatefile",
    "hostkeyalias",
    "hostname",
    "identitiesonly",
    "identityagent",
    "identityfile",
    "port",
    "proxyjump",
    "revokedhostkeys",
    "user",
];
/// These take several values.
const LIST_KEYWORDS: [&str; 4] = [
    "canonicaldomains",
    "globalknownhostsfile",
    "proxycommand",
    "userknownhostsfile",
];

/// The lines for a host, in the file's order. The first with a keyword wins.
pub(crate) struct HostConfig {
    /// The name that the user gave.
    pub(crate) alias: String,
    /// What `HostName` makes of it.
    pub(crate) host: String,
    lines: Vec<Line>,
    pass: Pass,
}

/// After `Match final` or `CanonicalizeHostname`, ssh reads the file again for the real name.
#[derive(Clone, Copy, PartialEq)]
enum Pass {
    Only,
    First,
    Final,
}

/// Whether a `Host` or `Match` block is for this host.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Applies {
    No,
    Unsure,
    Yes,
}

impl HostConfig {
    /// Without a `path`, there are no lines.
    pub(crate) fn read(path: Option<&str>, alias: &str) -> Result<Self> {
        let mut config = Self {
            alias: alias.to_owned(),
            host: alias.to_owned(),
            lines: Vec::new(),
            pass: Pass::Only,
        };
        if let Some(path) = path.map(local_path) {
            config.add_file(&path, Applies::Yes, 0)?;
            if config.canonicalizes()? || config.pass == Pass::First {
                config.pass = Pass::Final;
                config.add_file(&path, Applies::Yes, 0)?;
            }
        }
        Ok(config)
    }

    /// The first line with this keyword.
    pub(crate) fn line(&self, keyword: &str) -> Option<&Line> {
        self.lines.iter().find(|line| line.is(keyword))
    }

    pub(crate) fn value(&self, keyword: &str) -> Option<&str> {
        self.line(keyword).map(Line::value)
    }

    /// For the keywords whose lines add up.
    pub(crate) fn every_line(&self, keyword: &str) -> impl Iterator<Item = &Line> {
        self.lines.iter().filter(move |line| line.is(keyword))
    }

    /// The ProxyJump or ProxyCommand that comes first, unless it is `none`.
    pub(crate) fn proxy(&self) -> Option<&Line> {
        let mut lines = self.lines.iter();
        let line = lines.find(|line| line.is("proxyjump") || line.is("proxycommand"))?;
        (!line.is_one_of(&["none"])).then_some(line)
    }

    /// Fails where ssh would search the DNS for the host's full name.
    fn canonicalizes(&self) -> Result<bool> {
        let switch = self.line("canonicalizehostname");
        if switch.is_none_or(|line| line.is_one_of(&["no", "false"])) {
            return Ok(false);
        }
        let max_dots = self
            .value("canonicalizemaxdots")
            .and_then(|dots| dots.parse().ok());
        let is_full_name = self.host.parse::<IpAddr>().is_ok()
            || self.host.matches('.').count() > max_dots.unwrap_or(1);
        match self.line("canonicaldomains") {
            Some(line) if !is_full_name && !line.is_one_of(&["none"]) => {
                Err(line.error("CanonicalDomains is not supported, so give the host's full name"))
            }
            _ => Ok(true),
        }
    }

    fn add_file(&mut self, path: &Path, outer: Applies, depth: usize) -> Result<()> {
        let bytes = std::fs::read(path).map_err(|cause| {
            Diagnostic::error(
                format!("cannot use {}: {cause}", path.display()),
                "Check ssh_config and that file.",
            )
        })?;
        let mut applies = outer;
        for (index, text) in normalize(&bytes).lines().enumerate() {
            let (keyword, rest) = text.split_once([' ', '\t', '=']).unwrap_or((text, ""));
            let keyword = keyword.trim_matches('"');
            let rest = rest.trim_start_matches([' ', '\t', '=']);
            let line = || Line::parse(keyword, rest, path, index + 1);
            match keyword.to_ascii_lowercase().as_str() {
                "host" => applies = outer.min(self.evaluate_host(&line()?)),
                "match" => applies = outer.min(self.evaluate_match(&line()?)?),
                _ if applies == Applies::No => {}
                "include" if depth == MAX_INCLUDE_DEPTH => {
                    return Err(line()?.error("Include goes more than 16 files deep"));
                }
                "include" => {
                    for file in include::included_files(&line()?)? {
                        self.add_file(&file, applies, depth + 1)?;
                    }
                }
                other if !KEYWORDS.contains(&other) && !LIST_KEYWORDS.contains(&other) => {}
                _ if applies == Applies::Unsure => {
                    return Err(line()?.error(&format!(
                        "{keyword} depends on a Match, of which only all, host, originalhost, \
                         canonical and final are supported"
                    )));
                }
                _ => self.add_line(line()?)?,
            }
        }
        Ok(())
    }

    fn add_line(&mut self, line: Line) -> Result<()> {
        if line.values.len() > 1 && !LIST_KEYWORDS.iter().any(|keyword| line.is(keyword)) {
            let keyword = &line.keyword;
            return Err(line.error(&format!(
                "{keyword} takes one value, so quote any space in it"
            )));
        }
        if line.is("port") && line.value().parse::<NonZeroU16>().is_err() {
            return Err(line.error("Port must be a number from 1 to 65535"));
        }
        if line.is("identitiesonly") && !line.is_one_of(&["yes", "true", "no", "false"]) {
            return Err(line.error("IdentitiesOnly must be yes or no"));
        }
        if line.is("hostname") && self.pass != Pass::Final && self.line("hostname").is_none() {
            let alias = |token: &str| (token == "%h").then(|| self.alias.clone());
            self.host = line.expand(line.value(), alias)?;
        }
        let is_same = |old: &Line| old.is(&line.keyword) && old.values == line.values;
        if !self.lines.iter().any(is_same) {
            self.lines.push(line);
        }
        Ok(())
    }

    fn evaluate_host(&self, line: &Line) -> Applies {
        let name = match self.pass {
            Pass::Final => self.host.to_ascii_lowercase(),
            _ => self.alias.clone(),
        };
        matches(line.values.iter().map(String::as_str), &name).into()
    }

    fn evaluate_match(&mut self, line: &Line) -> Result<Applies> {
        let mut words = line.values.iter().map(|word| word.to_ascii_lowercase());
        let mut applies = Applies::Yes;
        while let Some(word) = words.next() {
            let is_negated = word.starts_with('!');
            let word = word.trim_start_matches('!');
            let (criterion, attached) = word.split_once('=').unwrap_or((word, ""));
            let mut argument = || {
                let mut given = [attached.to_owned()].into_iter().chain(&mut words);
                let found = given.find(|word| !word.is_empty() && word != "=");
                found.ok_or_else(|| line.error(&format!("Match {criterion} has no value")))
            };
            let mut is_named = |name: &str| {
                Ok::<_, Diagnostic>(matches(argument()?.split(','), &name.to_ascii_lowercase()))
            };
            if criterion == "final" && self.pass == Pass::Only {
                self.pass = Pass::First;
            }
            let holds = match criterion {
                "all" => true,
                "canonical" | "final" => self.pass == Pass::Final,
                "host" => is_named(&self.host)?,
                "originalhost" => is_named(&self.alias)?,
                _ => {
                    argument()?;
                    applies = applies.min(Applies::Unsure);
                    continue;
                }
            };
            applies = applies.min((holds != is_negated).into());
        }
        Ok(applies)
    }
}

impl From<bool> for Applies {
    fn from(applies: bool) -> Self {
        if applies { Self::Yes } else { Self::No }
    }
}

/// One pattern must match, and none that starts with `!` may.
fn matches<'a>(patterns: impl Iterator<Item = &'a str>, name: &str) -> bool {
    let mut is_included = false;
    for pattern in patterns {
        match pattern.strip_prefix('!') {
            Some(excluded) if WildMatch::new(excluded).matches(name) => return false,
            Some(_) => {}
            None => is_included |= WildMatch::new(pattern).matches(name),
        }
    }
    is_included
}
