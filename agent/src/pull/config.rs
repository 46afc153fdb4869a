//! What `davkeep pull` is to do, from its flags or from the file of `--config`.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use davkeep_client::environment::{base_url, local_path};
use davkeep_disk::text;
use serde::Deserialize;
use toml::Spanned;

use super::job::{Job, JobText, NAME};
use crate::identity::Identity;

#[derive(Clone, PartialEq)]
pub struct Config {
    /// The file that it was read from.
    pub(super) file: Option<PathBuf>,
    pub(super) server: Server,
    pub(super) jobs: Vec<Job>,
}

/// How the server is reached.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Server {
    /// Without it, the `REMOTEFS_*` variables name the server.
    identity: Option<PathBuf>,
    pub(super) invitation: Option<PathBuf>,
    url: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ConfigText {
    identity: Option<PathBuf>,
    invitation: Option<PathBuf>,
    url: Option<String>,
    #[serde(default)]
    file: Vec<Spanned<JobText>>,
}

/// Where the modes stand in the text, which alone tells an octal number from a decimal one.
#[derive(Deserialize)]
struct Modes {
    #[serde(default)]
    file: Vec<Mode>,
}

#[derive(Deserialize)]
struct Mode {
    mode: Option<Spanned<toml::Value>>,
}

impl Config {
    pub fn of_flags(identity: Option<PathBuf>, job: JobText) -> Result<Self> {
        let server = Server {
            identity: identity.map(local_path),
            ..Server::default()
        };
        let jobs = vec![Job::new(job, Path::new(""))?];
        Self {
            file: None,
            server,
            jobs,
        }
        .checked()
    }

    /// Relative paths in the file start from its own folder.
    pub fn read(path: &Path) -> Result<Self> {
        Self::parse(&text::read(path)?, path)
            .with_context(|| format!("cannot use {}", path.display()))
    }

    pub(super) fn parse(text: &str, path: &Path) -> Result<Self> {
        // A command of several lines would keep the carriage returns.
        let text = text.replace("\r\n", "\n");
        let line = |offset: usize| 1 + text[..offset].matches('\n').count();
        // The parser's own text quotes the line, and a hook may have a secret in it.
        let explain = |error: toml::de::Error| {
            anyhow!(
                "line {}: {}",
                line(error.span().map_or(0, |span| span.start)),
                error.message()
            )
        };
        let config: ConfigText = toml::from_str(&text).map_err(explain)?;
        let modes: Modes = toml::from_str(&text).map_err(explain)?;
        for mode in modes.file.into_iter().filter_map(|table| table.mode) {
            if mode.get_ref().is_integer() && !text[mode.span()].starts_with("0o") {
                bail!(
                    "line {}: a mode is octal; write it as 0o640 or \"0640\"",
                    line(mode.span().start)
                );
            }
        }
        ensure!(!config.file.is_empty(), "it has no [[file]]");

        let folder = path.parent().unwrap_or(Path::new(""));
        let mut jobs = Vec::new();
        for table in config.file {
            let line = line(table.span().start);
            let job = Job::new(table.into_inner(), folder);
            jobs.push(job.with_context(|| format!("the [[file]] of line {line}"))?);
        }
        let server = Server {
            identity: config.identity.map(|path| folder.join(local_path(path))),
            invitation: config.invitation.map(|path| folder.join(local_path(path))),
            url: config.url,
        };
        Self {
            file: Some(path.to_owned()),
            server,
            jobs,
        }
        .checked()
    }

    /// What tells this agent from another on the same host.
    pub(super) fn instance(&self) -> PathBuf {
        self.file
            .clone()
            .unwrap_or_else(|| self.jobs[0].local.clone())
    }

    fn checked(self) -> Result<Self> {
        let Server {
            identity,
            invitation,
            url,
        } = &self.server;
        if let Some(url) = url {
            let url = base_url(url).map_err(|reason| anyhow!("`url` is wrong. {reason}"))?;
            ensure!(
                url.scheme() == "https" && url.path() == "/",
                "`url` must have the form https://HOST or https://HOST:PORT"
            );
        }
        if identity.is_none() {
            ensure!(
                invitation.is_none(),
                "an invitation needs `identity`, the folder for the key"
            );
            ensure!(
                url.is_none(),
                "`url` needs `identity`; without one, set REMOTEFS_BASE_URL"
            );
            let has_name = self.jobs.iter().any(|job| job.remote.contains(NAME));
            ensure!(
                !has_name,
                "{NAME} needs an identity, which has the host's name"
            );
        }
        if let (Some(identity), None) = (self.server.identity(), invitation) {
            identity.check_enrolled()?;
        }
        let mut destinations = HashSet::new();
        for job in &self.jobs {
            ensure!(
                destinations.insert(std::path::absolute(&job.local)?),
                "two [[file]] tables write to {}",
                job.local.display()
            );
        }
        Ok(self)
    }
}

impl Server {
    pub(super) fn identity(&self) -> Option<Identity> {
        Some(Identity::at(self.identity.as_ref()?, self.url.clone()))
    }
}
