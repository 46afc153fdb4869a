//! The folder that a job writes into. Below it, no symbolic link is ever followed.

use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};

use anyhow::{Context, Result, ensure};
use davkeep_disk::durable;
use rustix::fs::{AtFlags, Dir, Mode, OFlags};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::job::{Job, Permissions};

/// What the names of the agent's own files start with.
const OWN_PREFIX: &str = ".davkeep-pull";

pub(super) struct Directory {
    root: File,
    /// Starts the names of this job's own files. Jobs for single files may share a folder.
    prefix: String,
}

/// The right to change a job's files. Its file exists only while it is held, or after a crash.
pub(super) struct Lock<'a> {
    directory: &'a Directory,
    _file: File,
}

/// Tells one version of a local file from the next. A copy that keeps times has the same one.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct Stamp {
    size: u64,
    seconds: i64,
    nanoseconds: i64,
}

impl Directory {
    pub(super) fn open(job: &Job) -> io::Result<Self> {
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let root = rustix::fs::open(job.folder(), flags, Mode::empty())?.into();
        let prefix = match &job.file_name {
            Some(name) => format!("{OWN_PREFIX}-{}", hex::encode(&Sha256::digest(name)[..8])),
            None => OWN_PREFIX.to_owned(),
        };
        Ok(Self { root, prefix })
    }

    pub(super) fn create(job: &Job) -> Result<Self> {
        let path = job.folder();
        let create = || {
            let is_new = !path.exists();
            fs::create_dir_all(path)?;
            let directory = Self::open(job)?;
            if is_new && job.is_folder() {
                let applied = apply(job.permissions.of_folder(), &directory.root);
                // The next attempt would take it for the user's own, and leave it as it is.
                applied.inspect_err(|_| drop(fs::remove_dir(path)))?;
            }
            if is_new {
                durable::sync_name(path).map_err(io::Error::other)?;
            }
            io::Result::Ok(directory)
        };
        create().with_context(|| format!("cannot make the folder {}", path.display()))
    }

    pub(super) fn own_name(&self, ending: &str) -> String {
        format!("{}.{ending}", self.prefix)
    }

    /// Waits until no other process works on this job's files, and removes what a crash left.
    pub(super) async fn lock(&self) -> Result<Lock<'_>> {
        let lock = self.wait_for_lock().await;
        let lock = lock.context("cannot write in its folder")?;
        let temporary = self.own_name("tmp-");
        for entry in Dir::read_from(&self.root)? {
            let entry = entry?;
            let name = entry.file_name().to_string_lossy();
            if name.starts_with(&temporary) {
                self.remove_file(&name)?;
            }
        }
        Ok(lock)
    }

    async fn wait_for_lock(&self) -> io::Result<Lock<'_>> {
        loop {
            let flags = OFlags::CREATE | OFlags::RDWR;
            let file = open_in(&self.root, &self.own_name("lock"), flags)?;
            davkeep_disk::lock::wait(&file, "another `davkeep pull` of the same local path")
                .await?;
            // Its last holder may have removed this file after we had opened it.
            if file.metadata()?.nlink() > 0 {
                return Ok(Lock {
                    directory: self,
                    _file: file,
                });
            }
        }
    }

    /// Makes an empty file that has its permissions already. Returns its name too.
    pub(super) fn temporary(&self, permissions: Permissions) -> Result<(String, File)> {
        let name = self.own_name(&format!("tmp-{:016x}", rand::random::<u64>()));
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL;
        let file = open_in(&self.root, &name, flags)?;
        apply(permissions, &file)
            .inspect_err(|_| drop(self.remove_file(&name)))
            .context("cannot set its owner and mode")?;
        Ok((name, file))
    }

    /// Opens the regular file at `path`. `None` if nothing or a folder is there.
    pub(super) fn file(&self, path: &str) -> Result<Option<File>> {
        let opened = self
            .parent(path, None)
            .and_then(|(parent, name)| open_in(&parent, name, OFlags::RDONLY));
        let file = match opened {
            Ok(file) => file,
            Err(Errno::NOENT | Errno::NOTDIR) => return Ok(None),
            Err(Errno::LOOP) => anyhow::bail!("a symbolic link is in its place"),
            Err(error) => return Err(error).context("cannot read the local copy"),
        };
        let kind = file.metadata()?.file_type();
        ensure!(
            kind.is_file() || kind.is_dir(),
            "a device or a pipe is in its place"
        );
        Ok(kind.is_file().then_some(file))
    }

    /// `None` unless a regular file is at `path`.
    pub(super) fn stamp(&self, path: &str) -> Option<Stamp> {
        let file = self.file(path).ok()??;
        Some(Stamp::of(&file.metadata().ok()?))
    }

    pub(super) fn has_folder(&self, path: &str) -> bool {
        self.parent(&format!("{path}/"), None).is_ok()
    }

    /// Gives a [`temporary`](Self::temporary) file its place, and waits for the disk.
    pub(super) fn rename(&self, temporary: &str, path: &str, new: Permissions) -> Result<()> {
        let (parent, name) = match self.parent(path, Some(new.of_folder())) {
            Err(Errno::NOTDIR | Errno::LOOP) => {
                anyhow::bail!("a file or a symbolic link is in the place of its folder")
            }
            other => other?,
        };
        rustix::fs::renameat(&self.root, temporary, &parent, name)?;
        Ok(sync(&parent)?)
    }

    /// It is no error if the file is gone.
    pub(super) fn remove_file(&self, path: &str) -> io::Result<()> {
        match self.remove(path, AtFlags::empty()) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            other => other,
        }
    }

    pub(super) fn remove_empty_folder(&self, path: &str) -> io::Result<()> {
        self.remove(path, AtFlags::REMOVEDIR)
    }

    fn remove(&self, path: &str, flags: AtFlags) -> io::Result<()> {
        let (parent, name) = self.parent(path, None)?;
        rustix::fs::unlinkat(&parent, name, flags)?;
        sync(&parent)
    }

    /// The folder that holds `path`, and the last name. With `new`, it makes the missing folders.
    fn parent<'p>(
        &self,
        path: &'p str,
        new: Option<Permissions>,
    ) -> Result<(File, &'p str), Errno> {
        let errno = |error: io::Error| Errno::from_io_error(&error).unwrap_or(Errno::IO);
        let mut folder = self.root.try_clone().map_err(errno)?;
        let mut rest = path;
        while let Some((name, below)) = rest.split_once('/') {
            if !is_safe_name(name) {
                return Err(Errno::INVAL);
            }
            let flags = OFlags::RDONLY | OFlags::DIRECTORY;
            folder = match (open_in(&folder, name, flags), new) {
                (Err(Errno::NOENT), Some(permissions)) => {
                    rustix::fs::mkdirat(&folder, name, Mode::RWXU)?;
                    let made = open_in(&folder, name, flags)?;
                    apply(permissions, &made).map_err(errno)?;
                    sync(&folder).map_err(errno)?;
                    made
                }
                (opened, _) => opened?,
            };
            rest = below;
        }
        Ok((folder, rest))
    }
}

impl Drop for Lock<'_> {
    fn drop(&mut self) {
        let name = self.directory.own_name("lock");
        let _ = rustix::fs::unlinkat(&self.directory.root, name, AtFlags::empty());
    }
}

impl Stamp {
    pub(super) fn of(file: &Metadata) -> Self {
        Self {
            size: file.len(),
            seconds: file.mtime(),
            nanoseconds: file.mtime_nsec(),
        }
    }
}

/// Whether a name from the server stays inside the folder, and is not one of the agent's own.
pub(super) fn is_safe_name(name: &str) -> bool {
    let is_own = name.to_ascii_lowercase().starts_with(OWN_PREFIX);
    !matches!(name, "" | "." | "..") && !name.contains(['/', '\0']) && !is_own
}

pub(super) fn has_permissions(file: &Metadata, wanted: Permissions) -> bool {
    file.mode() & 0o7777 == wanted.mode
        && wanted.user.is_none_or(|user| user == file.uid())
        && wanted.group.is_none_or(|group| group == file.gid())
}

fn apply(permissions: Permissions, file: &File) -> io::Result<()> {
    fchown(file, permissions.user, permissions.group)?;
    file.set_permissions(fs::Permissions::from_mode(permissions.mode))
}

/// A new file is private. `NONBLOCK` keeps a pipe from stopping the agent.
fn open_in(folder: &File, name: &str, flags: OFlags) -> Result<File, Errno> {
    let flags = flags | OFlags::NOFOLLOW | OFlags::CLOEXEC | OFlags::NONBLOCK;
    Ok(rustix::fs::openat(folder, name, flags, Mode::RUSR | Mode::WUSR)?.into())
}

fn sync(folder: &File) -> io::Result<()> {
    durable::if_supported(folder.sync_all())
}
