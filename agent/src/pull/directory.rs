//! The folder that a job writes into. Below it, no symbolic link is ever followed.

use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use davkeep_disk::durable;
use rustix::fs::{AtFlags, Dir, FileType, Mode, OFlags, RenameFlags};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::job::{Job, Permissions};

/// What the names of the agent's own files start with. None has an ending, since a program may
/// read every `*.json` or `*.conf` of the folder.
const OWN_PREFIX: &str = ".davkeep-pull";
const SET_GROUP_ID: u32 = 0o2000;

#[derive(Clone)]
pub(super) struct Directory {
    root: Arc<File>,
    /// Starts the names of this job's own files. Jobs for single files may share a folder.
    prefix: String,
}

/// Its file exists only while it is held, or after a crash.
pub(super) struct Lock {
    directory: Directory,
    name: String,
    pub(super) file: File,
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
        let prefix = match &job.file_name {
            Some(name) => format!("{OWN_PREFIX}-{}", hex::encode(&Sha256::digest(name)[..8])),
            None => OWN_PREFIX.to_owned(),
        };
        let root = Arc::new(open_folder(job.folder())?);
        Ok(Self { root, prefix })
    }

    pub(super) fn create(job: &Job) -> Result<Self> {
        let path = job.folder();
        let context = || format!("cannot make the folder {}", path.display());
        if !path.exists() {
            let wanted = job.permissions()?;
            // Whatever the umask is, the files' readers must be able to reach them.
            let open = Permissions {
                mode: 0o755,
                ..Permissions::PRIVATE
            };
            let above = wanted.are_shared().then_some(open);
            let own = if job.is_folder() {
                Some(wanted.of_folder())
            } else {
                above
            };
            create_path(&std::path::absolute(path)?, own, above).with_context(context)?;
        }
        Self::open(job).with_context(context)
    }

    pub(super) fn own_name(&self, suffix: &str) -> String {
        format!("{}{suffix}", self.prefix)
    }

    /// The right to stage this job's files, and to write its record.
    pub(super) async fn lock(&self) -> Result<Lock> {
        self.wait_for("-lock", "another `davkeep pull` of the same local path")
            .await
    }

    /// The right to replace this job's files, or to run its hook. So no hook sees half a change.
    pub(super) async fn turn(&self) -> Result<Lock> {
        self.wait_for("-turn", "a hook of the same local path")
            .await
    }

    async fn wait_for(&self, suffix: &str, holder: &str) -> Result<Lock> {
        let name = self.own_name(suffix);
        loop {
            let file = self.open_own(&name).context("cannot write in its folder")?;
            davkeep_disk::lock::wait(&file, holder).await?;
            // Its last holder may have removed this file after we had opened it.
            if file.metadata()?.nlink() > 0 {
                let directory = self.clone();
                return Ok(Lock {
                    directory,
                    name,
                    file,
                });
            }
        }
    }

    /// Opens one of the agent's own files to add to it, and makes it if need be.
    pub(super) fn open_own(&self, name: &str) -> io::Result<File> {
        Ok(open_in(
            &self.root,
            name,
            OFlags::CREATE | OFlags::RDWR | OFlags::APPEND,
        )?)
    }

    /// Removes the temporary files that a crash has left, in the subfolders too if `is_deep`.
    pub(super) fn sweep(&self, is_deep: bool) -> io::Result<()> {
        let temporary = self.own_name("-tmp-");
        // 0.1 named them so.
        let older = self.own_name(".");
        for (path, _) in self.walk("", is_deep)? {
            let name = path.rsplit('/').next().unwrap_or_default();
            let is_older = name.strip_prefix(&older).is_some_and(|rest| rest != "json");
            if name.starts_with(&temporary) || is_older {
                self.remove_all(&path)?;
            }
        }
        Ok(())
    }

    /// The paths in `folder` with their types, each folder before its members. It enters none of
    /// the agent's own folders, and none that it may not read.
    pub(super) fn walk(&self, folder: &str, is_deep: bool) -> io::Result<Vec<(String, FileType)>> {
        let mut found = Vec::new();
        let mut waiting = vec![folder.to_owned()];
        while let Some(next) = waiting.pop() {
            let start = if next.is_empty() {
                String::new()
            } else {
                format!("{next}/")
            };
            let open = match self.parent(&start, None) {
                Ok((open, _)) => open,
                Err(_) if next != folder => continue,
                Err(error) => return Err(error),
            };
            for member in Dir::read_from(&open)? {
                let member = member?;
                let Ok(name) = member.file_name().to_str() else {
                    continue;
                };
                let stat = rustix::fs::statat(&open, name, AtFlags::SYMLINK_NOFOLLOW);
                let (Ok(stat), false) = (stat, matches!(name, "." | "..")) else {
                    continue;
                };
                let kind = FileType::from_raw_mode(stat.st_mode);
                if is_deep && kind.is_dir() && !is_own_name(name) {
                    waiting.push(format!("{start}{name}"));
                }
                found.push((format!("{start}{name}"), kind));
            }
        }
        Ok(found)
    }

    pub(super) fn temporary_name(&self) -> String {
        self.own_name(&format!("-tmp-{:016x}", rand::random::<u64>()))
    }

    /// Makes an empty file that is to become `path`, and returns its own path too. It is made as
    /// near to that place as folders exist, so that it inherits a group, an ACL or a label there.
    pub(super) fn temporary(&self, path: &str, permissions: Permissions) -> Result<(String, File)> {
        let nearest = folders_above(path)
            .take_while(|folder| self.has_folder(folder))
            .last();
        let start = nearest
            .map(|folder| format!("{folder}/"))
            .unwrap_or_default();
        let temporary = start + &self.temporary_name();
        let (parent, name) = self.parent(&temporary, None)?;
        let file = open_in(
            &parent,
            name,
            OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL,
        )?;
        if let Some(old) = self.file(path).ok().flatten() {
            // An owner or a group that is not named is kept, as far as the agent may set it.
            let old = old.metadata()?;
            let _ = fchown(&file, None, Some(old.gid()));
            let _ = fchown(&file, Some(old.uid()), None);
        }
        apply(permissions, &file)
            .inspect_err(|_| drop(self.remove_file(&temporary)))
            .context("cannot set its owner and mode")?;
        Ok((temporary, file))
    }

    /// Opens the regular file at `path`. `None` if nothing or a folder is there.
    pub(super) fn file(&self, path: &str) -> Result<Option<File>> {
        let opened = self
            .parent(path, None)
            .and_then(|(parent, name)| Ok(open_in(&parent, name, OFlags::RDONLY)?));
        let file = match opened {
            Ok(file) => file,
            Err(error) => match Errno::from_io_error(&error) {
                Some(Errno::NOENT | Errno::NOTDIR) => return Ok(None),
                Some(Errno::LOOP) => anyhow::bail!("a symbolic link is in its place"),
                _ => return Err(error).context("cannot read the local copy"),
            },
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

    /// Whether anything at all is at `path`.
    pub(super) fn has(&self, path: &str) -> bool {
        self.parent(path, None).is_ok_and(|(parent, name)| {
            rustix::fs::statat(parent, name, AtFlags::SYMLINK_NOFOLLOW).is_ok()
        })
    }

    /// Gives a [`temporary`](Self::temporary) file its place, and waits for the disk.
    pub(super) fn rename(&self, temporary: &str, path: &str, new: Permissions) -> io::Result<()> {
        let (from, temporary) = self.parent(temporary, None)?;
        let (to, name) = self.parent(path, Some(new.of_folder()))?;
        rustix::fs::renameat(from, temporary, &to, name)?;
        sync(&to)
    }

    /// Gives a file or a symbolic link a second name, in folders that are private.
    pub(super) fn link(&self, path: &str, new_path: &str) -> io::Result<()> {
        let (from, name) = self.parent(path, None)?;
        let (to, new_name) = self.parent(new_path, Some(Permissions::PRIVATE.of_folder()))?;
        Ok(rustix::fs::linkat(
            from,
            name,
            to,
            new_name,
            AtFlags::empty(),
        )?)
    }

    pub(super) fn create_private_folder(&self, path: &str) -> io::Result<()> {
        self.parent(&format!("{path}/"), Some(Permissions::PRIVATE.of_folder()))
            .map(drop)
    }

    /// Waits until the name of `path` is on the disk.
    pub(super) fn sync_name(&self, path: &str) -> io::Result<()> {
        sync(&self.parent(path, None)?.0)
    }

    /// It is no error if the file is gone.
    pub(super) fn remove_file(&self, path: &str) -> io::Result<()> {
        match self.unlink(path, AtFlags::empty()) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            removed => sync(&removed?),
        }
    }

    pub(super) fn remove_empty_folder(&self, path: &str) -> io::Result<()> {
        sync(&self.unlink(path, AtFlags::REMOVEDIR)?)
    }

    /// Removes one of the agent's temporary files, or such a folder with all that is in it.
    pub(super) fn remove_all(&self, path: &str) -> io::Result<()> {
        if !self.has_folder(path) {
            return self.remove_file(path);
        }
        for (member, kind) in self.walk(path, true)?.iter().rev() {
            let flags = if kind.is_dir() {
                AtFlags::REMOVEDIR
            } else {
                AtFlags::empty()
            };
            self.unlink(member, flags)?;
        }
        self.remove_empty_folder(path)
    }

    /// Returns the folder that held it.
    fn unlink(&self, path: &str, flags: AtFlags) -> io::Result<File> {
        let (parent, name) = self.parent(path, None)?;
        rustix::fs::unlinkat(&parent, name, flags)?;
        Ok(parent)
    }

    /// The folder that holds `path`, and the last name. With `new`, it makes the missing folders.
    fn parent<'p>(&self, path: &'p str, new: Option<Permissions>) -> io::Result<(File, &'p str)> {
        let mut folder = self.root.try_clone()?;
        let mut rest = path;
        while let Some((name, below)) = rest.split_once('/') {
            if matches!(name, "" | "." | "..") {
                return Err(Errno::INVAL.into());
            }
            let flags = OFlags::RDONLY | OFlags::DIRECTORY;
            folder = match (open_in(&folder, name, flags), new) {
                (Err(Errno::NOENT), Some(permissions)) => {
                    make_folder(&folder, name.as_ref(), permissions)?;
                    open_in(&folder, name, flags)?
                }
                (Err(Errno::LOOP), _) => return Err(Errno::NOTDIR.into()),
                (opened, _) => opened?,
            };
            rest = below;
        }
        Ok((folder, rest))
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        let _ = self.directory.unlink(&self.name, AtFlags::empty());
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

    pub(super) fn size(self) -> u64 {
        self.size
    }
}

/// `a` and then `a/b`, for `a/b/c`.
pub(super) fn folders_above(path: &str) -> impl Iterator<Item = &str> {
    path.match_indices('/').map(|(end, _)| &path[..end])
}

pub(super) fn is_own_name(name: &str) -> bool {
    name.to_ascii_lowercase().starts_with(OWN_PREFIX)
}

/// Whether a name from the server stays inside the folder.
pub(super) fn is_safe_name(name: &str) -> bool {
    !matches!(name, "" | "." | "..") && !name.contains(['/', '\0'])
}

pub(super) fn has_permissions(file: &Metadata, wanted: Permissions) -> bool {
    file.mode() & 0o7777 == wanted.mode
        && wanted.user.is_none_or(|user| user == file.uid())
        && wanted.group.is_none_or(|group| group == file.gid())
}

/// Without permissions, the umask decides.
fn create_path(
    path: &Path,
    own: Option<Permissions>,
    above: Option<Permissions>,
) -> io::Result<()> {
    let (false, Some(parent)) = (path.exists(), path.parent()) else {
        return Ok(());
    };
    create_path(parent, above, above)?;
    match (own, path.file_name()) {
        (Some(permissions), Some(name)) => {
            make_folder(&open_folder(parent)?, name.as_ref(), permissions)
        }
        _ => {
            fs::create_dir_all(path)?;
            sync(&open_folder(parent)?)
        }
    }
}

/// The folder gets its name last. A later attempt would take a half-made one for the user's own.
fn make_folder(parent: &File, name: &Path, permissions: Permissions) -> io::Result<()> {
    let temporary = format!("{OWN_PREFIX}-tmp-{:016x}", rand::random::<u64>());
    rustix::fs::mkdirat(parent, &temporary, Mode::RWXU)?;
    let finish = || {
        let made = open_in(parent, &temporary, OFlags::RDONLY | OFlags::DIRECTORY)?;
        let mode = permissions.mode | (made.metadata()?.mode() & SET_GROUP_ID);
        apply(
            Permissions {
                mode,
                ..permissions
            },
            &made,
        )?;
        match rustix::fs::renameat_with(parent, &temporary, parent, name, RenameFlags::NOREPLACE) {
            // Another pull was quicker.
            Ok(()) | Err(Errno::EXIST) => {}
            // Some file systems do not know that flag.
            Err(_) => rustix::fs::renameat(parent, &temporary, parent, name)?,
        }
        sync(parent)
    };
    let outcome = finish();
    let _ = rustix::fs::unlinkat(parent, &temporary, AtFlags::REMOVEDIR);
    outcome
}

fn apply(permissions: Permissions, file: &File) -> io::Result<()> {
    fchown(file, permissions.user, permissions.group)?;
    file.set_permissions(fs::Permissions::from_mode(permissions.mode))
}

fn open_folder(path: &Path) -> io::Result<File> {
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
    Ok(rustix::fs::open(path, flags, Mode::empty())?.into())
}

/// A new file is private. `NONBLOCK` keeps a pipe from stopping the agent.
fn open_in(folder: &File, name: &str, flags: OFlags) -> Result<File, Errno> {
    let flags = flags | OFlags::NOFOLLOW | OFlags::CLOEXEC | OFlags::NONBLOCK;
    Ok(rustix::fs::openat(folder, name, flags, Mode::RUSR | Mode::WUSR)?.into())
}

fn sync(folder: &File) -> io::Result<()> {
    durable::if_supported(folder.sync_all())
}
