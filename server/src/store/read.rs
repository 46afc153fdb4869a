//! Reading files. What the kernel has cached is read in place, and the rest on the blocking pool:
//! a hop between threads costs more than a small request, but a slow disk must stall nobody else.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use bytes::Bytes;
use rustix::fs::{Mode, OFlags};

use super::{Entry, Store, StorePath, present, settled, unserved_is_absent};

/// `NONBLOCK` keeps a named pipe from holding up the open.
const READ: OFlags = OFlags::RDONLY
    .union(OFlags::NOFOLLOW)
    .union(OFlags::NONBLOCK)
    .union(OFlags::CLOEXEC);

/// One version of a file. Uploads replace a file's name and never touch its bytes.
#[derive(Clone)]
pub(crate) struct OpenFile {
    file: Arc<File>,
    pub(crate) entry: Entry,
}

impl Store {
    /// Opens a file or folder. Does not block.
    pub(crate) async fn read(self: &Arc<Self>, path: &StorePath) -> io::Result<Option<OpenFile>> {
        if let Some(file) = cached::open(self, path)
            && let Some(entry) = entry_of(&file)?
            && entry.unsettled_for().is_none()
        {
            return Ok(Some(OpenFile {
                file: Arc::new(file),
                entry,
            }));
        }
        let path = path.clone();
        self.run(move |store| {
            let Some(file) = present(store.open_file(&path))? else {
                return Ok(None);
            };
            Ok(settled(|| entry_of(&file))?.map(|entry| OpenFile {
                file: Arc::new(file),
                entry,
            }))
        })
        .await
    }

    pub(crate) fn open_file(&self, path: &StorePath) -> io::Result<File> {
        if path.is_root() {
            return self.folder(path).map(File::from);
        }
        let (folder, name) = self.parent(path)?;
        open_member(&folder, name)
    }
}

impl OpenFile {
    pub(crate) fn file(&self) -> &File {
        &self.file
    }

    /// Exactly `len` bytes from `offset`. Does not block.
    pub(crate) async fn read_at(&self, offset: u64, len: usize) -> io::Result<Bytes> {
        let mut buffer = vec![0; len];
        let done = cached::read(&self.file, &mut buffer, offset);
        if done == len {
            return Ok(buffer.into());
        }
        let file = Arc::clone(&self.file);
        let rest = move || {
            file.read_exact_at(&mut buffer[done..], offset + done as u64)
                .map(|()| buffer.into())
        };
        tokio::task::spawn_blocking(rest).await?
    }
}

pub(super) fn open_member(folder: impl std::os::fd::AsFd, name: &[u8]) -> io::Result<File> {
    rustix::fs::openat(folder, name, READ, Mode::empty())
        .map(File::from)
        .map_err(unserved_is_absent)
}

fn entry_of(file: &File) -> io::Result<Option<Entry>> {
    Ok(Entry::of(&rustix::fs::fstat(file)?))
}

/// Calls that give up where they would wait for the disk. The blocking call then reports any error.
#[cfg(target_os = "linux")]
mod cached {
    use rustix::fs::ResolveFlags;
    use rustix::io::ReadWriteFlags;

    use super::{File, Mode, READ, Store, StorePath, io};

    pub(super) fn open(store: &Store, path: &StorePath) -> Option<File> {
        let resolve = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS | ResolveFlags::CACHED;
        rustix::fs::openat2(&store.root, path.as_bytes(), READ, Mode::empty(), resolve)
            .ok()
            .map(File::from)
    }

    pub(super) fn read(file: &File, buffer: &mut [u8], offset: u64) -> usize {
        rustix::io::preadv2(
            file,
            &mut [io::IoSliceMut::new(buffer)],
            offset,
            ReadWriteFlags::NOWAIT,
        )
        .unwrap_or(0)
    }
}

#[cfg(not(target_os = "linux"))]
mod cached {
    use super::{File, Store, StorePath};

    pub(super) fn open(_: &Store, _: &StorePath) -> Option<File> {
        None
    }

    pub(super) fn read(_: &File, _: &mut [u8], _: u64) -> usize {
        0
    }
}
