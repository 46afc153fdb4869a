//! What a job must remember across a restart: what it wrote, and what it was about to change.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;

use anyhow::{Context, Result, anyhow};
use davkeep_disk::versioned::{self, Unreadable};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::directory::{Directory, Lock, Stamp, folders_above};
use super::hooks;
use super::job::{Job, Permissions};
use super::staging::Staging;

const FORMAT: u32 = 2;
const NAME: &str = "-record";
const NAME_OF_FORMAT_1: &str = ".json";

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Record {
    remote: String,
    /// The files that came from `remote`. Only these are ever removed.
    pub(super) files: BTreeMap<String, Written>,
    /// The same for each other remote path that has been pulled into this folder.
    others: BTreeMap<String, BTreeMap<String, Written>>,
    /// The folders that were made for them.
    folders: BTreeSet<String>,
    /// Whether the folder holds one whole state of the server.
    pub(super) is_whole: bool,
    /// Whether a job with a hook writes here. A pull by hand then leaves that hook due.
    pub(super) has_hook: bool,
    /// It is saved before any of it is done, and finished after a crash.
    plan: Option<Plan>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Written {
    pub(super) stamp: Stamp,
    pub(super) was_sealed: bool,
    /// Since when the server has lacked it, in milliseconds since 1970.
    pub(super) absent_since: Option<u64>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Plan {
    pub(super) removals: Vec<String>,
    /// By path: the temporary file, and what it is.
    pub(super) writes: BTreeMap<String, (String, Written)>,
    pub(super) permissions: Permissions,
    pub(super) needs_hook: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Format1 {
    files: BTreeMap<String, Stamp>,
    folders: BTreeSet<String>,
    planned: Vec<Format1Change>,
    is_hook_due: bool,
}

#[derive(Deserialize)]
struct Format1Change {
    path: String,
    stamp: Option<Stamp>,
    needs_hook: bool,
}

impl Record {
    /// It changes nothing on the disk.
    pub(super) fn read(directory: &Directory, job: &Job) -> Result<Self> {
        let mut record = match read(directory, NAME, FORMAT)? {
            Some(record) => record,
            None => {
                Format1::read(directory)?.map_or_else(Self::default, |old| old.into_record(job))
            }
        };
        if record.remote != job.remote {
            let own = record.others.remove(&job.remote).unwrap_or_default();
            let other = std::mem::replace(&mut record.files, own);
            let other_remote = std::mem::replace(&mut record.remote, job.remote.clone());
            if !other.is_empty() && job.is_folder() {
                record.others.insert(other_remote, other);
            }
            record.is_whole = false;
        }
        record.has_hook |= job.hook.is_some();
        Ok(record)
    }

    /// Reads it, and finishes what a crash or version 0.1 has left. The caller holds the lock.
    pub(super) async fn recover(directory: &Directory, job: &Job) -> Result<Self> {
        let mut record = Self::read(directory, job)?;
        if let Some(old) = Format1::read(directory)? {
            if old.is_hook_due {
                hooks::set_due(directory)?;
            }
            // On a full disk the old record stays, and removals must still go ahead.
            if record.save(directory, job).is_ok() {
                directory.remove_file(&directory.own_name(NAME_OF_FORMAT_1))?;
            }
        }
        if let Some(plan) = record.plan.take() {
            record.carry_out(plan, directory, job, &directory.turn().await?)?;
        }
        Ok(record)
    }

    /// Whether a service can start on what an earlier pull has left.
    pub(super) fn has_copy(&self, directory: &Directory, job: &Job) -> bool {
        match &job.file_name {
            Some(name) => directory.stamp(name).is_some(),
            None => self.is_settled(directory) && self.files.keys().all(|path| directory.has(path)),
        }
    }

    /// Whether the folder is whole, and not in the middle of a change.
    pub(super) fn is_settled(&self, directory: &Directory) -> bool {
        match &self.plan {
            Some(plan) => plan
                .writes
                .values()
                .all(|(temporary, _)| !directory.has(temporary)),
            None => self.is_whole,
        }
    }

    /// Makes the changes so that a crash cannot leave half of them.
    pub(super) fn install(
        &mut self,
        plan: Plan,
        directory: &Directory,
        job: &Job,
        turn: &Lock,
    ) -> Result<()> {
        if !job.is_folder() {
            return self.carry_out(plan, directory, job, turn);
        }
        let mut synced = BTreeSet::new();
        for (path, (temporary, _)) in &plan.writes {
            if synced.insert(folders_above(temporary).last()) {
                directory.sync_name(temporary)?;
            }
            let missing = folders_above(path).filter(|folder| !directory.has_folder(folder));
            self.folders.extend(missing.map(str::to_owned));
        }
        self.plan = Some(plan);
        let saved = self.save(directory, job);
        let plan = self.plan.take().expect("it has just been set");
        saved.context("cannot write its record")?;
        self.carry_out(plan, directory, job, turn)
    }

    /// Removes these files, even if nothing can be written.
    pub(super) fn remove(
        &mut self,
        paths: &[String],
        directory: &Directory,
        job: &Job,
        _turn: &Lock,
    ) -> Result<()> {
        let is_unedited = |path: &&String| {
            self.files
                .get(*path)
                .is_some_and(|it| Some(it.stamp) == directory.stamp(path))
        };
        let present: Vec<&String> = paths.iter().filter(is_unedited).collect();
        let needs_hook = self.has_hook && !present.is_empty();
        let is_noted = !needs_hook || hooks::set_due(directory).is_ok();
        for path in present {
            directory
                .remove_file(path)
                .with_context(|| format!("cannot remove {path:?}"))?;
            tracing::info!("removed {:?}", job.folder().join(path));
        }
        for path in paths {
            self.files.remove(path);
        }
        // The deepest folder comes first. One that still holds anything stays.
        let emptied: BTreeSet<&str> = paths.iter().flat_map(|path| folders_above(path)).collect();
        for folder in emptied.into_iter().rev() {
            if self.folders.contains(folder) && directory.remove_empty_folder(folder).is_ok() {
                self.folders.remove(folder);
            }
        }
        if !is_noted {
            hooks::set_due(directory)?;
        }
        Ok(())
    }

    /// A job for a single file needs a record only to know of a hook, or that the file came sealed.
    pub(super) fn save(&self, directory: &Directory, job: &Job) -> Result<()> {
        let name = directory.own_name(NAME);
        let was_sealed = self.files.values().any(|file| file.was_sealed);
        if !job.is_folder() && !self.has_hook && (!was_sealed || job.sealed_only) {
            return Ok(directory.remove_file(&name)?);
        }
        let mut staging = Staging::new(directory, &name, Permissions::PRIVATE)?;
        staging.write(versioned::write(self, FORMAT).as_bytes())?;
        if let Some(temporary) = staging.finish()?.temporary {
            directory.rename(&temporary.path, &name, Permissions::PRIVATE)?;
        }
        Ok(())
    }

    fn carry_out(
        &mut self,
        plan: Plan,
        directory: &Directory,
        job: &Job,
        turn: &Lock,
    ) -> Result<()> {
        let mut change = || {
            self.remove(&plan.removals, directory, job, turn)?;
            let is_left = plan
                .writes
                .values()
                .any(|(temporary, _)| directory.has(temporary));
            if plan.needs_hook && is_left {
                hooks::set_due(directory)?;
            }
            for (path, (temporary, written)) in &plan.writes {
                if directory.has(temporary) {
                    let made = folders_above(path).filter(|folder| !directory.has_folder(folder));
                    self.folders.extend(made.map(str::to_owned));
                    remove_empty_folders(directory, path);
                    directory
                        .rename(temporary, path, plan.permissions)
                        .with_context(|| format!("cannot replace {path:?}"))?;
                    tracing::info!("wrote {:?}", job.folder().join(path));
                }
                self.files.insert(path.clone(), *written);
            }
            anyhow::Ok(())
        };
        let changed = change();
        self.is_whole = changed.is_ok();
        changed.and(self.save(directory, job).context("cannot write its record"))
    }
}

impl Format1 {
    /// Takes in the planned changes that were made, and forgets the others.
    fn read(directory: &Directory) -> Result<Option<Self>> {
        let Some(mut old) = read::<Self>(directory, NAME_OF_FORMAT_1, 1)? else {
            return Ok(None);
        };
        for change in std::mem::take(&mut old.planned) {
            if directory.stamp(&change.path) == change.stamp {
                old.is_hook_due |= change.needs_hook;
                match change.stamp {
                    Some(stamp) => old.files.insert(change.path, stamp),
                    None => old.files.remove(&change.path),
                };
            }
        }
        Ok(Some(old))
    }

    fn into_record(self, job: &Job) -> Record {
        let written = |(path, stamp)| {
            (
                path,
                Written {
                    stamp,
                    was_sealed: false,
                    absent_since: None,
                },
            )
        };
        Record {
            remote: job.remote.clone(),
            is_whole: true,
            files: self.files.into_iter().map(written).collect(),
            folders: self.folders,
            ..Record::default()
        }
    }
}

/// Clears the place of a file that was a folder.
fn remove_empty_folders(directory: &Directory, path: &str) {
    if let Ok(members) = directory.walk(path, true) {
        for folder in members
            .iter()
            .rev()
            .map(|(path, _)| path.as_str())
            .chain([path])
        {
            let _ = directory.remove_empty_folder(folder);
        }
    }
}

fn read<T: DeserializeOwned>(
    directory: &Directory,
    suffix: &str,
    format: u32,
) -> Result<Option<T>> {
    let name = directory.own_name(suffix);
    let Some(mut file) = directory.file(&name).with_context(|| name.clone())? else {
        return Ok(None);
    };
    let mut json = Vec::new();
    file.read_to_end(&mut json).with_context(|| name.clone())?;
    versioned::read(&json, format).map(Some).map_err(|error| {
        let advice = match error {
            Unreadable::Newer { .. } => "use a newer davkeep",
            Unreadable::Damaged(_) => "delete that file",
        };
        anyhow!("its record {name} {error}; {advice}")
    })
}
