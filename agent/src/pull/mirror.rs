//! Makes one job's local files the same as the server's.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, anyhow};
use davkeep_client::Reply;

use super::directory::{Directory, Stamp, has_permissions};
use super::job::Job;
use super::receive::receive;
use super::record::{Change, Record};
use super::remote::{self, Remote};
use super::staging::{Outcome, Staged, Staging};
use crate::failure::ConnectionError;

pub(super) struct Mirror<'a> {
    remote: &'a Remote,
    job: &'a Job,
    /// What the last pull left, by local path.
    copies: BTreeMap<String, LocalCopy>,
    /// What the server called the job's file or folder at the last pull, if it holds requests.
    pub(super) version: Option<String>,
}

struct LocalCopy {
    etag: Option<String>,
    stamp: Stamp,
}

/// All that one pull has fetched. No local file has changed yet.
#[derive(Default)]
struct Download<'d> {
    /// Every file that the server has.
    paths: BTreeSet<String>,
    staged: Vec<(String, Staged<'d>)>,
    /// These files keep their last good copy, and the others go ahead.
    failures: Vec<anyhow::Error>,
}

impl<'a> Mirror<'a> {
    pub(super) fn new(remote: &'a Remote, job: &'a Job) -> Self {
        Self {
            remote,
            job,
            copies: BTreeMap::new(),
            version: None,
        }
    }

    pub(super) async fn pull(&mut self) -> Result<()> {
        self.version = None;
        let outcome = self.download_and_install().await;
        let Job { remote, local, .. } = self.job;
        outcome.with_context(|| format!("cannot pull {remote} to {}", local.display()))
    }

    /// Whether a pull, perhaps of an earlier run, has left something to start a service with.
    pub(super) fn has_copy(&self) -> bool {
        Directory::open(self.job).is_ok_and(|directory| match &self.job.file_name {
            Some(name) => directory.stamp(name).is_some(),
            None => Record::load(&directory).is_ok_and(|record| {
                let is_there = |path: &String| directory.stamp(path).is_some();
                !record.files.is_empty() && record.files.keys().all(is_there)
            }),
        })
    }

    /// Whether nobody has edited or removed the local files since the last pull.
    pub(super) fn is_intact(&self) -> bool {
        Directory::open(self.job).is_ok_and(|directory| {
            let mut paths = self.copies.keys();
            paths.all(|path| self.intact_copy(&directory, path).is_some())
        })
    }

    /// Whether the server is known to have what the last pull got. This writes nothing.
    pub(super) async fn is_current(&self) -> Result<bool> {
        let path = &self.job.remote;
        let etag_of = |path: &String| self.copies.get(path)?.etag.as_ref();
        if let Some(name) = &self.job.file_name {
            return match etag_of(name) {
                Some(etag) => self.remote.is_unchanged(path, etag).await,
                None => Ok(false),
            };
        }
        let top = self.remote.open(path).await?;
        let files = self.remote.tree(path, top).await?.files;
        let is_same = |(path, etag): (&String, &Option<String>)| {
            etag.is_some() && etag.as_ref() == etag_of(path)
        };
        Ok(files.len() == self.copies.len() && files.iter().all(is_same))
    }

    async fn download_and_install(&mut self) -> Result<()> {
        let directory = Directory::create(self.job)?;
        // The lock comes first, so that an older download never replaces a newer one.
        let _lock = directory.lock().await?;
        let mut record = Record::load(&directory)?;
        let mut download = self.download(&directory).await?;
        self.copies.retain(|path, _| download.paths.contains(path));
        self.install(&directory, &mut record, &mut download)?;

        let mut failures = download.failures.into_iter();
        match (failures.next(), failures.len()) {
            (None, _) => Ok(()),
            (Some(only), 0) => Err(only),
            (Some(first), more) => Err(first.context(format!("{} files failed", more + 1))),
        }
    }

    async fn download<'d>(&mut self, directory: &'d Directory) -> Result<Download<'d>> {
        let job = self.job;
        let mut download = Download::default();
        let top = self.remote.open(&job.remote).await?;
        self.version = remote::version(&top);
        if let Some(name) = &job.file_name {
            let staged = self.stage(directory, name, &job.remote, top).await?;
            download.add(name, staged);
            return Ok(download);
        }

        let tree = self.remote.tree(&job.remote, top).await?;
        for name in tree.bad_names {
            let failure = anyhow!("the server lists {name:?}, which is no safe name for a file");
            download.failures.push(failure);
        }
        for (path, etag) in tree.files {
            let copy = self.intact_copy(directory, &path);
            if etag.is_some() && copy.is_some_and(|copy| copy.etag == etag) {
                download.add(&path, None);
                continue;
            }
            let source = format!("{}{path}", job.remote);
            let response = self.remote.open(&source).await?;
            match self.stage(directory, &path, &source, response).await {
                Ok(staged) => download.add(&path, staged),
                Err(error) if error.is::<ConnectionError>() => return Err(error),
                Err(error) => {
                    download.add(&path, None);
                    download.failures.push(error.context(format!("{path:?}")));
                }
            }
        }
        Ok(download)
    }

    /// `None` if the local file is the same already.
    async fn stage<'d>(
        &mut self,
        directory: &'d Directory,
        path: &str,
        source: &str,
        response: Reply,
    ) -> Result<Option<Staged<'d>>> {
        self.copies.remove(path);
        let response = self.remote.file(source, response).await?;
        let etag = remote::reliable_etag(&response);
        let mut staging = Staging::new(directory, path, self.job.permissions)?;
        receive(self.job, response, &mut staging).await?;
        let (stamp, staged) = match staging.finish()? {
            Outcome::Same(stamp) => (stamp, None),
            Outcome::Staged(file) => (file.stamp, Some(file)),
        };
        self.copies
            .insert(path.to_owned(), LocalCopy { etag, stamp });
        Ok(staged)
    }

    /// The plan is saved first. So a crash can lose neither a hook nor the knowledge of a file.
    fn install(
        &self,
        directory: &Directory,
        record: &mut Record,
        download: &mut Download,
    ) -> Result<()> {
        let removals = self.plan(directory, record, download);
        record.save(directory, self.job)?;

        let place = |path: &str| self.job.folder().join(path);
        for path in removals {
            match directory.remove_file(&path) {
                Ok(()) => tracing::info!("removed {:?}", place(&path)),
                Err(error) => download.failures.push(anyhow!("{path:?}: {error}")),
            }
        }
        // The deepest folder comes first. One that still holds anything stays.
        for folder in record.folders.iter().rev() {
            if !download.needs_folder(folder) {
                let _ = directory.remove_empty_folder(folder);
            }
        }
        for (path, file) in download.staged.drain(..) {
            match file.install(&path, self.job.permissions) {
                Ok(()) => tracing::info!("wrote {:?}", place(&path)),
                Err(error) => download.failures.push(error.context(format!("{path:?}"))),
            }
        }

        record.settle(directory);
        record.folders.retain(|folder| directory.has_folder(folder));
        record.save(directory, self.job)
    }

    /// Puts the changes into `record`, and returns the files to remove.
    fn plan(&self, directory: &Directory, record: &mut Record, download: &Download) -> Vec<String> {
        let has_hook = self.job.hook.is_some();
        let mut removals = Vec::new();
        for (path, written) in std::mem::take(&mut record.files) {
            if download.paths.contains(&path) {
                // A copy that was only touched still has the server's content.
                let stamp = self.intact_copy(directory, &path).map(|copy| copy.stamp);
                record.files.insert(path, stamp.unwrap_or(written));
            } else if self.job.is_folder() && directory.stamp(&path) == Some(written) {
                record.files.insert(path.clone(), written);
                removals.push(path);
            } else if directory.stamp(&path).is_some() {
                tracing::warn!("{path:?} is gone from the server, but stays: it was edited here");
            }
        }
        for path in &removals {
            record.planned.push(Change {
                path: path.clone(),
                stamp: None,
                needs_hook: has_hook,
            });
        }
        for (path, file) in &download.staged {
            record.planned.push(Change {
                path: path.clone(),
                stamp: Some(file.stamp),
                needs_hook: has_hook && file.has_new_content,
            });
            let folders = path.match_indices('/').map(|(end, _)| &path[..end]);
            let missing = folders.filter(|folder| !directory.has_folder(folder));
            record.folders.extend(missing.map(str::to_owned));
        }
        removals
    }

    fn intact_copy(&self, directory: &Directory, path: &str) -> Option<&LocalCopy> {
        let copy = self.copies.get(path)?;
        let file = directory.file(path).ok()??.metadata().ok()?;
        let is_intact =
            Stamp::of(&file) == copy.stamp && has_permissions(&file, self.job.permissions);
        is_intact.then_some(copy)
    }
}

impl<'d> Download<'d> {
    fn add(&mut self, path: &str, staged: Option<Staged<'d>>) {
        self.paths.insert(path.to_owned());
        self.staged
            .extend(staged.map(|file| (path.to_owned(), file)));
    }

    fn needs_folder(&self, folder: &str) -> bool {
        let prefix = format!("{folder}/");
        let mut later = self.paths.range(prefix.clone()..);
        later.next().is_some_and(|path| path.starts_with(&prefix))
    }
}
