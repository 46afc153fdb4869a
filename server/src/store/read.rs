//! Reads files.
//!
//! What the kernel has cached is read on the calling thread, because a switch between threads costs
//! more than a small request. The rest is read on the blocking pool, so that a slow disk stalls no
//! other request.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use bytes::Bytes;

use super::entry::{Entry, stable_entry};
use super::error::if_found;
use super::folder::open_member;
use super::path::StorePath;
use super::root::Store;

/// One version of a file. An upload replaces the file under its name, and never changes its bytes.
#[derive(Clone)]
pub(crate) struct OpenFile {
    file: Arc<File>,
    pub(crate) entry: Entry,
}

impl Store {
    /// Opens a file or folder. This does not block.
    pub(crate) async fn read(self: &Arc<Self>, path: &StorePath) -> io::Result<Option<OpenFile>> {
        if let Some(file) = cached::open(&self.root, path.as_bytes())
            && let Some(entry) = entry_of(&file)?
            && entry.time_until_stable().is_none()
        {
            return Ok(Some(OpenFile::new(file, entry)));
        }
        let path = path.clone();
        self.run(move |store| {
            let Some(file) = if_found(store.open_file(&path))? else {
                return Ok(None);
            };
            let entry = stable_entry(|| entry_of(&file))?;
            Ok(entry.map(|entry| OpenFile::new(file, entry)))
        })
        .await
    }

    pub(crate) fn open_file(&self, path: &StorePath) -> io::Result<File> {
        if path.is_root() {
            return self.open_folder(path).map(File::from);
        }
        let (folder, name) = self.open_parent(path)?;
        open_member(&folder, name)
    }
}

impl OpenFile {
    fn new(file: File, entry: Entry) -> Self {
        Self {
            file: Arc::new(file),
            entry,
        }
    }

    pub(crate) fn file(&self) -> &File {
        &self.file
    }

    /// Reads exactly `len` bytes from `offset`. This does not block.
    pub(crate) async fn read_at(&self, offset: u64, len: usize) -> io::Result<Bytes> {
        let mut buffer = vec![0; len];
        let filled = cached::read(&self.file, &mut buffer, offset);
        if filled == len {
            return Ok(buffer.into());
        }
        let file = Arc::clone(&self.file);
        let read_rest = move || {
            file.read_exact_at(&mut buffer[filled..], offset + filled as u64)?;
            Ok(buffer.into())
        };
        tokio::task::spawn_blocking(read_rest).await?
    }
}

fn entry_of(file: &File) -> io::Result<Option<Entry>> {
    Ok(Entry::from_stat(&rustix::fs::fstat(file)?))
}

/// Calls that give up where they would wait for the disk. They drop any error, because the
/// blocking call that follows reports it.
#[cfg(target_os = "linux")]
mod cached {
    use std::fs::File;
    use std::io::IoSliceMut;
    use std::os::fd::OwnedFd;

    use rustix::fs::{Mode, ResolveFlags};
    use rustix::io::ReadWriteFlags;

    use crate::store::folder::READ_FLAGS;

    pub(super) fn open(root: &OwnedFd, path: &[u8]) -> Option<File> {
        let resolve = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS | ResolveFlags::CACHED;
        let opened = rustix::fs::openat2(root, path, READ_FLAGS, Mode::empty(), resolve);
        opened.ok().map(File::from)
    }

    /// Returns how many bytes were read.
    pub(super) fn read(file: &File, buffer: &mut [u8], offset: u64) -> usize {
        let mut buffers = [IoSliceMut::new(buffer)];
        rustix::io::preadv2(file, &mut buffers, offset, ReadWriteFlags::NOWAIT).unwrap_or(0)
    }
}

/// Other systems have no such calls, so every read goes to the blocking pool.
#[cfg(not(target_os = "linux"))]
mod cached {
    use std::fs::File;
    use std::os::fd::OwnedFd;

    pub(super) fn open(_root: &OwnedFd, _path: &[u8]) -> Option<File> {
        None
    }

    pub(super) fn read(_file: &File, _buffer: &mut [u8], _offset: u64) -> usize {
        0
    }
}
