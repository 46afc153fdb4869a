//! What history needs in order to keep a file.

use std::fs::File;
use std::io;
use std::path::Path;

use rustix::fs::{AtFlags, CWD};

use super::path::StorePath;
use super::root::Store;

impl Store {
    /// A file's inode, and how many names it has.
    #[allow(
        clippy::unnecessary_cast,
        reason = "the fields' types differ between systems"
    )]
    pub(crate) fn inode_and_links(&self, path: &StorePath) -> io::Result<(u64, u64)> {
        let (folder, name) = self.open_parent(path)?;
        let stat = rustix::fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW)?;
        Ok((stat.st_ino as u64, stat.st_nlink as u64))
    }

    /// Gives a file a second name, outside the root.
    pub(crate) fn hard_link(&self, path: &StorePath, target: &Path) -> io::Result<()> {
        let (folder, name) = self.open_parent(path)?;
        Ok(rustix::fs::linkat(
            folder,
            name,
            CWD,
            target,
            AtFlags::empty(),
        )?)
    }

    /// Waits for a file or folder outside the root, if this store waits for the disk at all.
    pub(crate) fn sync_path(&self, path: &Path) -> io::Result<()> {
        if !self.fsync {
            return Ok(());
        }
        self.sync_folder(File::open(path)?)
    }
}
