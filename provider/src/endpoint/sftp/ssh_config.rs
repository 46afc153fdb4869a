//! Reads an ssh_config file as OpenSSH does. What cannot be done the same way is an error that
//! names its line.
//!
//! The parser is our own, because the crates differ from ssh in quotes, comments and `Match`.

use std::net::IpAddr;
use std::num::NonZeroU16;
use std::path::{Component, Path, PathBuf};

use wildmatch::WildMatch;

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

/// Older versions of ssh take the first two as they stand, and newer ones replace them. `glob`
/// does not know the character classes of the third.
const UNSUPPORTED: [&str; 3] = ["${", "%", "[:"];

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
                    for file in included_files(&line()?)? {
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

pub(crate) struct Line {
    /// As the file spells it.
    keyword: String,
    pub(crate) values: Vec<String>,
    /// The file and the line's number.
    pub(crate) place: String,
}

impl Line {
    /// `rest` is what follows the keyword. There is at least one value.
    fn parse(keyword: &str, rest: &str, file: &Path, number: usize) -> Result<Self> {
        let mut line = Self {
            keyword: keyword.to_owned(),
            values: Vec::new(),
            place: format!("{}, line {number}", file.display()),
        };
        line.values = split(rest).ok_or_else(|| line.error("a quote is not closed"))?;
        if line.values.first().is_none_or(String::is_empty) {
            return Err(line.error(&format!("{keyword} has no value")));
        }
        Ok(line)
    }

    pub(crate) fn is(&self, keyword: &str) -> bool {
        self.keyword.eq_ignore_ascii_case(keyword)
    }

    pub(crate) fn value(&self) -> &str {
        &self.values[0]
    }

    pub(crate) fn is_one_of(&self, words: &[&str]) -> bool {
        let mut words = words.iter();
        words.any(|word| self.value().eq_ignore_ascii_case(word))
    }

    /// Replaces each token in one of its values, such as `%h` or `${HOME}`, by what `look_up` gives.
    pub(crate) fn expand(
        &self,
        mut text: &str,
        look_up: impl Fn(&str) -> Option<String>,
    ) -> Result<String> {
        let mut expanded = String::new();
        while let Some(start) = [text.find('%'), text.find("${")]
            .into_iter()
            .flatten()
            .min()
        {
            let (before, rest) = text.split_at(start);
            let length = match rest.find('}') {
                Some(end) if rest.starts_with('$') => end + 1,
                _ => rest.ceil_char_boundary(2),
            };
            let (token, after) = rest.split_at(length);
            let value = match token {
                "%%" => Some("%".to_owned()),
                _ => look_up(token),
            };
            let value = value.ok_or_else(|| self.error(&format!("{token} has no value here")))?;
            expanded.extend([before, &value]);
            text = after;
        }
        Ok(expanded + text)
    }

    /// One of its values as a path on this machine.
    pub(crate) fn path(&self, text: &str) -> Result<PathBuf> {
        let path = local_path(text);
        if path.to_string_lossy().starts_with('~') {
            return Err(self.error(&format!("the home folder in {text} must be written out")));
        }
        Ok(path)
    }

    fn error(&self, reason: &str) -> Diagnostic {
        Diagnostic::error(
            format!("cannot use {}: {reason}", self.place),
            "Change that line, or point ssh_config at a file without it.",
        )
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

/// `None` if a quote is not closed. Unlike in a shell, a backslash stays before any other
/// character than a quote, a backslash or a bare space.
fn split(text: &str) -> Option<Vec<String>> {
    let mut words = Vec::new();
    let mut word: Option<String> = None;
    let mut quote = None;
    let mut characters = text.chars().peekable();
    while let Some(character) = characters.next() {
        match character {
            '#' if word.is_none() => break,
            ' ' | '\t' if quote.is_none() => words.extend(word.take()),
            '"' | '\'' if quote.is_none() => {
                quote = Some(character);
                word.get_or_insert_default();
            }
            _ if quote == Some(character) => quote = None,
            '\\' => {
                let is_escaped = |next: &char| {
                    matches!(next, '"' | '\'' | '\\') || (*next == ' ' && quote.is_none())
                };
                let escaped = characters.next_if(is_escaped);
                word.get_or_insert_default().push(escaped.unwrap_or('\\'));
            }
            _ => word.get_or_insert_default().push(character),
        }
    }
    words.extend(word);
    quote.is_none().then_some(words)
}

fn included_files(line: &Line) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for pattern in &line.values {
        let backslash = cfg!(unix).then_some("\\");
        if let Some(part) = UNSUPPORTED
            .into_iter()
            .chain(backslash)
            .find(|part| pattern.contains(part))
        {
            return Err(line.error(&format!(
                "{part} is not supported in Include, so write the path out"
            )));
        }
        let pattern = local_path("~/.ssh").join(line.path(&for_glob_crate(pattern))?);
        let found = glob::glob(&pattern.to_string_lossy());
        let found = found.map_err(|error| line.error(error.msg))?;
        let mut found = found
            .collect::<Result<Vec<_>, _>>()
            .map_err(|error| line.error(&error.to_string()))?;
        found.retain(|file| file.exists() && !file.is_dir() && !is_hidden(file, &pattern));
        // ssh sorts by the text of the whole path, and not name by name.
        found.sort_by(|a, b| a.as_os_str().cmp(b.as_os_str()));
        files.extend(found);
    }
    Ok(files)
}

/// For ssh, `**` is no more than `*`.
fn for_glob_crate(pattern: &str) -> String {
    let mut characters: Vec<char> = pattern.chars().collect();
    characters.dedup_by(|a, b| *a == '*' && *b == '*');
    characters.into_iter().collect()
}

/// No wildcard matches the dot that starts a name. With its own option for that, `glob` would not
/// find a dot file for `.*` either.
fn is_hidden(file: &Path, pattern: &Path) -> bool {
    let has_dot = |name: Component| name.as_os_str().as_encoded_bytes().starts_with(b".");
    let mut names = file.components().rev().zip(pattern.components().rev());
    names.any(|(name, pattern)| has_dot(name) && !has_dot(pattern))
}
