//! Every way to change a served file.

use std::io;
use std::ops::Deref;
use std::path::Path;
use std::sync::Arc;

use rustix::fs::{AtFlags, Mode};

use super::entry::Entry;
use super::error::{PartlyDone, warn_if_failed};
use super::folder::{
    InitialMode, NameInFolder, SIDECAR_FOLDER, list_members, lock_for_change, open_subfolder,
    served_entry, stat,
};
use super::path::StorePath;
use super::permissions::{Permissions, chmod};
use super::remove::{check_removable, remove_tree};
use super::root::Store;
use super::sidecars::{self, Property};
use super::transfer::{CopyMode, raw_properties};
use super::upload::Upload;

/// The right to change served files. A [`Store`] can only read them, and clean up after a crash.
///
/// It cannot be cloned, or made from a `Store`. So only its one owner can change a served file.
pub(crate) struct StoreWriter {
    store: Arc<Store>,
}

impl StoreWriter {
    /// Without `fsync`, changes are still atomic, but a power cut can undo them.
    pub(crate) fn open(root: &Path, fsync: bool) -> io::Result<Self> {
        let store = Arc::new(Store::open(root, fsync)?);
        Ok(Self { store })
    }

    /// The same store, to share with code that only reads.
    pub(crate) fn reader(&self) -> &Arc<Store> {
        &self.store
    }

    /// Starts a new version of `path`. It is private if it replaces a file.
    pub(crate) fn begin(&self, path: &StorePath, if_new: InitialMode) -> io::Result<Upload> {
        let (folder, name) = self.open_parent(path)?;
        let mode = match stat(&folder, name)? {
            None => if_new,
            Some(old) if Entry::from_stat(&old).is_some() => InitialMode::Private,
            Some(_) => return Err(io::ErrorKind::PermissionDenied.into()),
        };
        self.begin_upload(folder, mode)
    }

    /// Makes `upload` the file at `path`, with the old one's permissions, except for `mode`. Once
    /// this returns, a crash cannot undo it.
    pub(crate) fn commit(
        &self,
        upload: Upload,
        path: &StorePath,
        mode: Option<u32>,
    ) -> io::Result<Entry> {
        // The folder is opened again, because it may have been moved since the upload began.
        let (folder, name) = self.open_parent(path)?;
        match Permissions::of(&folder, name)? {
            Some(mut permissions) => {
                if let Some(mode) = mode {
                    permissions = permissions.with_mode(mode);
                }
                permissions.apply_to(upload.file())?;
                self.recover_sidecar(&folder, name)?;
            }
            None => {
                if let Some(mode) = mode {
                    // Some file systems have no modes.
                    let _ = chmod(upload.file(), mode);
                }
                self.remove_sidecar(&folder, name)?;
            }
        }
        self.commit_upload(upload, folder, name)
    }

    pub(crate) fn set_mode(&self, path: &StorePath, mode: u32) -> io::Result<()> {
        let file = self.open_file(path)?;
        chmod(&file, mode)?;
        self.sync_change(&file)
    }

    pub(crate) fn create_folder(&self, path: &StorePath) -> io::Result<()> {
        if path.is_root() {
            return Err(io::ErrorKind::AlreadyExists.into());
        }
        let (parent, name) = self.open_parent(path)?;
        if stat(&parent, name)?.is_none() {
            self.remove_sidecar(&parent, name)?;
        }
        rustix::fs::mkdirat(&parent, name, Mode::from_raw_mode(0o777))?;
        self.sync_change(&parent)
    }

    /// Removes a file, or a folder with all that is in it. Clients see it go in one step.
    pub(crate) fn remove(&self, path: &StorePath) -> io::Result<()> {
        let (parent, name) = self.open_parent(path)?;
        self.recover_sidecar(&parent, name)?;
        if served_entry(&parent, name)?.is_some_and(|entry| entry.is_folder) {
            check_removable(&parent, name)?;
            self.remove_folder(&parent, name)?;
        } else {
            rustix::fs::unlinkat(&parent, name, AtFlags::empty())?;
            self.sync_change(&parent)?;
        }
        warn_if_failed(self.remove_sidecar(&parent, name));
        Ok(())
    }

    /// Empties the root, with all properties.
    pub(crate) fn clear(&self) -> io::Result<()> {
        let root = self.open_folder(&StorePath::default())?;
        let members = list_members(&root)?;
        members
            .iter()
            .try_for_each(|member| remove_tree(&root, &member.name))
    }

    /// Removes a folder only if nothing is in it.
    pub(crate) fn remove_empty(&self, path: &StorePath) -> io::Result<()> {
        let (parent, name) = self.open_parent(path)?;
        self.recover_sidecar(&parent, name)?;
        let folder = open_subfolder(&parent, name)?;
        // Files that another program removed may have left their sidecars.
        let members = list_members(&folder)?;
        if members.iter().all(|member| member.name == SIDECAR_FOLDER) {
            remove_tree(&folder, SIDECAR_FOLDER)?;
        }
        rustix::fs::unlinkat(&parent, name, AtFlags::REMOVEDIR)?;
        self.sync_change(&parent)?;
        warn_if_failed(self.remove_sidecar(&parent, name));
        Ok(())
    }

    /// Copies a file, or a folder with or without its members.
    pub(crate) fn copy(
        &self,
        from: &StorePath,
        to: &StorePath,
        with_members: bool,
    ) -> io::Result<()> {
        let (source_folder, source_name) = self.open_parent(from)?;
        let (target_folder, target_name) = self.open_parent(to)?;
        let source = NameInFolder::new(&source_folder, source_name);
        let target = NameInFolder::new(&target_folder, target_name);
        let mode = if with_members {
            CopyMode::Deep
        } else {
            CopyMode::Shallow
        };
        lock_for_change(target.folder);
        self.copy_into_place(source, target, mode)
    }

    /// Moves a file or folder. Where the system cannot rename it, it is copied and then removed.
    pub(crate) fn rename(&self, from: &StorePath, to: &StorePath) -> io::Result<()> {
        let (source_folder, source_name) = self.open_parent(from)?;
        let (target_folder, target_name) = self.open_parent(to)?;
        let source = NameInFolder::new(&source_folder, source_name);
        let target = NameInFolder::new(&target_folder, target_name);
        lock_for_change(target.folder);
        self.recover_sidecar(source.folder, source.name)?;

        let properties = raw_properties(source)?;
        match self.rename_into_place(source, target, properties.as_deref()) {
            Ok(()) => {}
            // The target is on another file system, or a folder is in a lower layer of overlayfs.
            Err(error) if error.kind() == io::ErrorKind::CrossesDevices => {
                check_removable(source.folder, source.name)?;
                self.copy_into_place(source, target, CopyMode::ForMove)?;
                return self.remove(from).map_err(PartlyDone::wrap(
                    "it was copied, but the source is still there",
                ));
            }
            Err(error) => return Err(error),
        }
        self.sync_change(source.folder)?;
        // If the file system ignores letter case, the old name may also be the new one.
        if matches!(stat(source.folder, source.name), Ok(None)) {
            warn_if_failed(self.remove_sidecar(source.folder, source.name));
        }
        Ok(())
    }

    /// Replaces all the dead properties of `path` in one step.
    pub(crate) fn set_properties(
        &self,
        path: &StorePath,
        properties: Vec<Property>,
    ) -> io::Result<()> {
        let (folder, name) = self.locate_properties(path)?;
        self.recover_sidecar(&folder, name)?;
        if properties.is_empty() {
            return self.remove_sidecar(&folder, name);
        }
        self.write_sidecar(&folder, name, &sidecars::encode(properties))
    }
}

impl Deref for StoreWriter {
    type Target = Store;

    fn deref(&self) -> &Store {
        &self.store
    }
}
