//! Checks a new state before any of it is installed.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use davkeep_disk::text;
use tokio::process::Command;

use super::command;
use super::config::Config;
use super::directory::{Directory, Lock, folders_above, is_own_name};
use super::job::Job;
use super::remote::Remote;
use super::staging::Temporary;

/// What a pull is about to change.
pub(super) struct Change<'a> {
    pub(super) job: &'a Job,
    pub(super) directory: &'a Directory,
    /// The temporary file for each path.
    pub(super) writes: BTreeMap<&'a str, &'a str>,
    pub(super) removals: BTreeSet<&'a str>,
}

/// The files that the agent itself runs on. A wrong one would strand the host at its next start.
#[derive(Clone)]
pub(super) struct OwnFiles {
    pub(super) config: Option<PathBuf>,
    pub(super) program: Option<PathBuf>,
}

impl Change<'_> {
    pub(super) async fn check(&self, own: &OwnFiles, lock: &Lock) -> Result<()> {
        for path in self.writes.keys() {
            self.check_place(path)
                .with_context(|| format!("{path:?}"))?;
        }
        if let Some(config) = &own.config
            && let Some(staged) = self.staged(config)
        {
            let check = async {
                let config = Config::parse(&text::read(&staged)?, config)?;
                let remote = Remote::new(config.server.identity())?;
                // Any answer will do. Without one, no mended configuration could ever arrive.
                remote.get("OPTIONS", "/", None).await
            };
            check
                .await
                .context("it is this agent's configuration, and is wrong")?;
        }
        if let Some(staged) = own
            .program
            .as_ref()
            .and_then(|program| self.staged(program))
        {
            let mut version = Command::new(std::path::absolute(staged)?);
            version.arg("--version").stdout(std::process::Stdio::null());
            self.run(version, lock)
                .await
                .context("it is this agent's program, and does not run here")?;
        }
        let Some(script) = &self.job.validate else {
            return Ok(());
        };
        let copy = self.copy_for_validation().context("cannot stage it")?;
        let mut staged = std::path::absolute(self.job.folder())?.join(&copy.path);
        staged.extend(&self.job.file_name);
        let mut validate = command::shell(script);
        validate.env("DAVKEEP_STAGED", staged);
        self.run(validate, lock)
            .await
            .context("`validate` has refused it")
    }

    async fn run(&self, command: Command, lock: &Lock) -> Result<()> {
        let status = command::run(command, self.job.timeout, &lock.file).await?;
        ensure!(status.success(), "it failed with {status}");
        Ok(())
    }

    fn staged(&self, file: &std::path::Path) -> Option<PathBuf> {
        let temporary = self.writes.get(self.job.path_of(file)?.as_str())?;
        Some(self.job.folder().join(temporary))
    }

    /// Finds now what would stop the installation half-way.
    fn check_place(&self, path: &str) -> Result<()> {
        let directory = self.directory;
        if let Some(first) = folders_above(path).find(|folder| !directory.has_folder(folder)) {
            ensure!(
                !directory.has(first) || self.removals.contains(first),
                "a file or a symbolic link is in the place of its folder"
            );
        }
        for (member, kind) in directory.walk(path, true).unwrap_or_default() {
            ensure!(
                kind.is_dir() || self.removals.contains(member.as_str()),
                "a folder with other files is in its place"
            );
        }
        Ok(())
    }

    /// A private folder of hard links, with all that the job's folder is about to hold.
    fn copy_for_validation(&self) -> Result<Temporary> {
        let directory = self.directory;
        let copy = Temporary {
            directory: directory.clone(),
            path: directory.temporary_name(),
        };
        directory.create_private_folder(&copy.path)?;
        let in_copy = |path: &str| format!("{}/{path}", copy.path);
        for (path, temporary) in &self.writes {
            directory.link(temporary, &in_copy(path))?;
        }
        if self.job.is_folder() {
            for (path, kind) in directory.walk("", true)? {
                let is_replaced =
                    self.writes.contains_key(&*path) || self.removals.contains(&*path);
                if !kind.is_dir() && !is_replaced && !path.split('/').any(is_own_name) {
                    directory
                        .link(&path, &in_copy(&path))
                        .with_context(|| format!("{path:?}"))?;
                }
            }
        }
        Ok(copy)
    }
}
