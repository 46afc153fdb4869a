//! Reads one version of a file, on the calling thread if the kernel has it cached.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;

use super::entry::Entry;

/// One version of a file. An upload replaces the file under its name, and never changes its bytes.
#[derive(Clone)]
pub(crate) struct OpenFile {
    source: Source,
    pub(crate) entry: Entry,
}

#[derive(Clone)]
enum Source {
    Disk(Arc<File>),
    Memory(Bytes),
}

impl OpenFile {
    pub(super) fn new(file: File, entry: Entry) -> Self {
        Self {
            source: Source::Disk(Arc::new(file)),
            entry,
        }
    }

    /// Reads all of it, and closes it.
    pub(super) async fn into_memory(self) -> io::Result<Self> {
        let bytes = self.read_at(0, self.entry.len as usize).await?;
        Ok(Self {
            source: Source::Memory(bytes),
            ..self
        })
    }

    /// It fails for a file in memory, which only `Store::read_to_send` returns.
    pub(crate) fn file(&self) -> io::Result<&File> {
        match &self.source {
            Source::Disk(file) => Ok(file),
            Source::Memory(_) => Err(io::ErrorKind::Unsupported.into()),
        }
    }

    /// Reads exactly `len` bytes from `offset`. This does not block.
    pub(crate) async fn read_at(&self, offset: u64, len: usize) -> io::Result<Bytes> {
        let file = match &self.source {
            Source::Disk(file) => file,
            Source::Memory(bytes) => return Ok(bytes.slice(offset as usize..offset as usize + len)),
        };
        let mut buffer = vec![0; len];
        let filled = cached::read(file, &mut buffer, offset);
        if filled == len {
            return Ok(buffer.into());
        }
        let file = Arc::clone(file);
        let read_rest = move || {
            file.read_exact_at(&mut buffer[filled..], offset + filled as u64)?;
            Ok(buffer.into())
        };
        tokio::task::spawn_blocking(read_rest).await?
    }
}

/// `None` if that would wait: for the disk, or for the ETag of a file that was just written.
pub(super) fn open_cached(path: &Path) -> io::Result<Option<OpenFile>> {
    let Some(file) = cached::open(path) else {
        return Ok(None);
    };
    let entry = entry_of(&file)?.filter(|entry| entry.time_until_stable().is_none());
    Ok(entry.map(|entry| OpenFile::new(file, entry)))
}

pub(super) fn entry_of(file: &File) -> io::Result<Option<Entry>> {
    Ok(Entry::from_stat(&rustix::fs::fstat(file)?))
}

/// Calls that give up where they would wait for the disk. They drop any error, because the
/// blocking call that follows reports it.
#[cfg(target_os = "linux")]
mod cached {
    use std::fs::File;
    use std::io::IoSliceMut;
    use std::path::Path;

    use rustix::fs::{CWD, Mode, ResolveFlags};
    use rustix::io::ReadWriteFlags;

    use crate::store::folder::READ_FLAGS;

    /// A root that is reached through a symbolic link is left to the blocking call too.
    pub(super) fn open(path: &Path) -> Option<File> {
        let resolve = ResolveFlags::NO_SYMLINKS | ResolveFlags::CACHED;
        let opened = rustix::fs::openat2(CWD, path, READ_FLAGS, Mode::empty(), resolve);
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
    use std::path::Path;

    pub(super) fn open(_path: &Path) -> Option<File> {
        None
    }

    pub(super) fn read(_file: &File, _buffer: &mut [u8], _offset: u64) -> usize {
        0
    }
}
