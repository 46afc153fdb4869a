//! Checks a new state before any of it is installed.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use davkeep_disk::text;
use tokio::process::Command;

use super::command;
use super::config::Config;
use super::directory::{Directory, Lock, folders_above, is_own_name};
use super::job::Job;
use super::remote::Remote;
use super::staging::{Staging, Temporary};

/// The exit status of `pull --prove` for a configuration that it accepts. Any program can exit with 0.
pub const PROOF: u8 = 79;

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
        // This comes first, since the other checks run what has arrived.
        self.validate(lock)
            .await
            .context("`validate` has refused it")?;
        if let Some(config) = &own.config
            && let Some(staged) = self.staged(config)
        {
            self.check_config(&staged, config, lock)
                .await
                .context("it is this agent's configuration, and is wrong")?;
        }
        if let Some(staged) = own
            .program
            .as_ref()
            .and_then(|program| self.staged(program))
        {
            self.check_program(&staged, lock)
                .await
                .context("it is this agent's program, and does not run here")?;
        }
        Ok(())
    }

    async fn validate(&self, lock: &Lock) -> Result<()> {
        let Some(script) = &self.job.validate else {
            return Ok(());
        };
        let copy = self.copy_for_validation().context("cannot stage it")?;
        let mut staged = std::path::absolute(self.job.folder())?.join(&copy.path);
        staged.extend(&self.job.file_name);
        let mut validate = command::shell(script);
        validate.env("DAVKEEP_STAGED", staged);
        let status = command::run(validate, self.job.timeout, &lock.file).await?;
        ensure!(status.success(), "it failed with {status}");
        Ok(())
    }

    /// Pulls the configuration once more, in the way that it prescribes itself, and installs nothing.
    /// If that fails, no mended one could ever arrive.
    async fn check_config(&self, staged: &Path, file: &Path, lock: &Lock) -> Result<()> {
        let config = Config::parse(&text::read(staged)?, file)?;
        let mut jobs = config.jobs.iter();
        let (job, path) = jobs
            .find_map(|job| Some((job, job.path_of(file)?)))
            .with_context(|| format!("it has no [[file]] that pulls {}", file.display()))?;
        let identity = config.server.identity();
        let job = job.for_host(identity.as_ref())?;
        let source = job.source_of(&path);
        let remote = Remote::new(identity)?;
        let directory = Directory::open(&job)?;
        let pull = async {
            let reply = remote.get("GET", &source, None).await?;
            let reply = remote.check_file(&source, reply).await?;
            let staging = Staging::new(&directory, &path, job.permissions()?)?;
            staging.receive(&job, &remote, reply, false).await
        };
        let pulled = pull
            .await
            .with_context(|| format!("with it, {source} cannot be pulled"))?;

        let mut next = Change {
            job: &job,
            directory: &directory,
            writes: BTreeMap::new(),
            removals: BTreeSet::new(),
        };
        if job.folder() == self.job.folder() {
            next.writes.clone_from(&self.writes);
            next.removals.clone_from(&self.removals);
        }
        if let Some(temporary) = &pulled.temporary {
            next.writes.insert(&path, &temporary.path);
        }
        next.validate(lock)
            .await
            .context("its own `validate` refuses it")
    }

    async fn check_program(&self, staged: &Path, lock: &Lock) -> Result<()> {
        let mut trial = Command::new(std::path::absolute(staged)?);
        trial.args(std::env::args_os().skip(1)).arg("--prove");
        let status = command::run(trial, self.job.timeout, &lock.file).await?;
        ensure!(
            status.code() == Some(PROOF.into()),
            "it is no davkeep that accepts this configuration ({status})"
        );
        Ok(())
    }

    fn staged(&self, file: &Path) -> Option<PathBuf> {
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
