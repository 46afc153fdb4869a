//! The file of `davkeep pull --config`.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use davkeep_client::environment::local_path;
use davkeep_disk::text;
use serde::Deserialize;

use super::job::{Job, JobText};

/// All that one `davkeep pull` does.
pub struct Config {
    /// Without it, the `REMOTEFS_*` variables name the server.
    pub identity: Option<PathBuf>,
    pub invitation: Option<PathBuf>,
    pub jobs: Vec<Job>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ConfigText {
    identity: Option<PathBuf>,
    invitation: Option<PathBuf>,
    #[serde(default)]
    file: Vec<JobText>,
}

impl Config {
    /// Relative paths in the file start from its own folder.
    pub fn read(path: &Path) -> Result<Self> {
        let folder = path.parent().unwrap_or(Path::new(""));
        Self::parse(&text::read(path)?, folder)
            .with_context(|| format!("cannot use {}", path.display()))
    }

    fn parse(text: &str, folder: &Path) -> Result<Self> {
        let config: ConfigText = toml::from_str(text).map_err(|error| {
            // The parser's own text quotes the line, and a hook may have a secret in it.
            let start = error.span().map_or(0, |span| span.start);
            let line = 1 + text[..start].matches('\n').count();
            anyhow!("line {line}: {}", error.message())
        })?;
        ensure!(!config.file.is_empty(), "it has no [[file]]");
        ensure!(
            config.invitation.is_none() || config.identity.is_some(),
            "an invitation needs `identity`, the folder for the key"
        );

        let mut jobs = Vec::new();
        let mut destinations = HashSet::new();
        for file in config.file {
            let job = Job::new(file, folder)?;
            ensure!(
                destinations.insert(std::path::absolute(&job.local)?),
                "two [[file]] tables write to {}",
                job.local.display()
            );
            jobs.push(job);
        }
        Ok(Self {
            identity: config.identity.map(|path| folder.join(local_path(path))),
            invitation: config.invitation.map(|path| folder.join(local_path(path))),
            jobs,
        })
    }
}
