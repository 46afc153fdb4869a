//! The bytes that get written to a host, and where a download goes.

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use bytes::Bytes;
use futures_util::stream::{self, Stream};
use positioned_io::ReadAt;
use sha2::Digest;
use tokio_util::sync::CancellationToken;

use super::error::{Error, Result};

pub(super) const CHUNK_SIZE: usize = 256 << 10;

/// The most that can be handed to Terraform in one message, both as text and as base64.
const MAX_IN_MEMORY: usize = 16 << 20;

/// A SHA-512 digest.
pub type Sha512 = [u8; 64];

/// Bytes of a known length, which can be sent more than once.
#[derive(Clone)]
pub struct Content {
    source: Source,
    len: u64,
}

#[derive(Clone)]
enum Source {
    Memory(Bytes),
    /// The file is held open, so that renaming another file over it changes nothing.
    File(Arc<File>, FileVersion),
}

/// The metadata that changes when a file is edited in place.
#[derive(Clone, Copy, PartialEq)]
struct FileVersion {
    len: u64,
    modified: SystemTime,
}

impl Content {
    /// Opens the file, and reads nothing yet.
    pub fn from_file(path: &Path) -> io::Result<Self> {
        if !path.metadata()?.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        Self::from_open_file(File::open(path)?)
    }

    pub(crate) fn from_open_file(file: File) -> io::Result<Self> {
        let version = FileVersion::of(&file)?;
        Ok(Self {
            len: version.len,
            source: Source::File(Arc::new(file), version),
        })
    }

    /// Reading a small file at once is quicker than handing each pass over it to another thread.
    pub(crate) fn into_memory_if_small(self) -> io::Result<Self> {
        if self.len > CHUNK_SIZE as u64 {
            return Ok(self);
        }
        let mut bytes = Vec::new();
        self.for_each_piece(|piece| io::Write::write_all(&mut bytes, piece))?;
        Ok(bytes.into())
    }

    pub(crate) fn len(&self) -> u64 {
        self.len
    }

    pub(crate) async fn sha512(&self) -> io::Result<Sha512> {
        Ok(self.hash::<sha2::Sha512>().await?.finalize().into())
    }

    /// This is for `Content-Digest`, which both sides must compute. Most processors have SHA-256
    /// in hardware.
    pub(crate) async fn sha256(&self) -> io::Result<[u8; 32]> {
        Ok(self.hash::<sha2::Sha256>().await?.finalize().into())
    }

    /// The bytes, in chunks of `size`.
    ///
    /// If a file is edited meanwhile, the stream gives an error in place of the last chunk. So no
    /// host keeps a mix of two versions.
    pub(crate) fn chunks(
        &self,
        size: usize,
    ) -> impl Stream<Item = io::Result<Bytes>> + Send + use<> {
        let next_chunk = move |(content, offset): (Self, u64)| async move {
            let end = content.len.min(offset + size as u64);
            if offset == end {
                return Ok(None);
            }
            let chunk = content.chunk(offset, end).await?;
            Ok(Some((chunk, (content, end))))
        };
        stream::try_unfold((self.clone(), 0), next_chunk)
    }

    /// Hands all the bytes to `take`, piece by piece. This blocks.
    pub(crate) fn for_each_piece(
        &self,
        mut take: impl FnMut(&[u8]) -> io::Result<()>,
    ) -> io::Result<()> {
        let file = match &self.source {
            Source::Memory(bytes) => return take(bytes),
            Source::File(file, _) => file,
        };
        let mut piece = vec![0; self.len.min(CHUNK_SIZE as u64) as usize];
        for offset in (0..self.len).step_by(CHUNK_SIZE) {
            piece.truncate((self.len - offset) as usize);
            file.read_exact_at(offset, &mut piece)?;
            take(&piece)?;
        }
        self.check_unchanged()
    }

    /// Fails if a file was edited since it was opened.
    pub(crate) fn check_unchanged(&self) -> io::Result<()> {
        if let Source::File(file, version) = &self.source
            && FileVersion::of(file)? != *version
        {
            return Err(io::Error::other("the local file changed while it was read"));
        }
        Ok(())
    }

    /// A file is hashed on a thread of its own, so that it can be sent at the same time.
    async fn hash<D: Digest + Send + 'static>(&self) -> io::Result<D> {
        let file = match &self.source {
            Source::Memory(bytes) => return Ok(D::new_with_prefix(bytes)),
            Source::File(file, _) => Arc::clone(file),
        };
        let len = self.len;
        let cancel = CancellationToken::new();
        let _cancel_on_drop = cancel.clone().drop_guard();
        let hasher = tokio::task::spawn_blocking(move || hash_file(&file, len, &cancel)).await??;
        self.check_unchanged()?;
        Ok(hasher)
    }

    async fn chunk(&self, offset: u64, end: u64) -> io::Result<Bytes> {
        let file = match &self.source {
            Source::Memory(bytes) => return Ok(bytes.slice(offset as usize..end as usize)),
            Source::File(file, _) => Arc::clone(file),
        };
        let mut chunk = vec![0; (end - offset) as usize];
        let read = move || file.read_exact_at(offset, &mut chunk).map(|()| chunk);
        let chunk = tokio::task::spawn_blocking(read).await??;
        if end == self.len {
            self.check_unchanged()?;
        }
        Ok(chunk.into())
    }
}

impl From<Vec<u8>> for Content {
    fn from(bytes: Vec<u8>) -> Self {
        Self {
            len: bytes.len() as u64,
            source: Source::Memory(bytes.into()),
        }
    }
}

impl FileVersion {
    fn of(file: &File) -> io::Result<Self> {
        let metadata = file.metadata()?;
        Ok(Self {
            len: metadata.len(),
            modified: metadata.modified()?,
        })
    }
}

/// Receives a download. A retry starts it again.
pub trait Sink: Send {
    fn restart(&mut self);

    /// An error ends the download, and the user sees it as the cause.
    fn write(&mut self, bytes: &[u8]) -> Result<(), String>;
}

/// A sink that keeps only the digest.
#[derive(Default)]
pub(crate) struct Hasher(sha2::Sha512);

impl Hasher {
    pub(crate) fn finish(self) -> Sha512 {
        self.0.finalize().into()
    }

    /// Whether the download was exactly `content`.
    pub(crate) async fn matches(self, content: &Content) -> Result<bool> {
        let expected = content.sha512().await.map_err(Error::local)?;
        Ok(self.finish() == expected)
    }
}

impl Sink for Hasher {
    fn restart(&mut self) {
        *self = Self::default();
    }

    fn write(&mut self, bytes: &[u8]) -> Result<(), String> {
        self.0.update(bytes);
        Ok(())
    }
}

impl Sink for Vec<u8> {
    fn restart(&mut self) {
        self.clear();
    }

    fn write(&mut self, bytes: &[u8]) -> Result<(), String> {
        if self.len() + bytes.len() > MAX_IN_MEMORY {
            return Err("it is larger than the 16 MiB that can be read into Terraform".to_owned());
        }
        self.extend_from_slice(bytes);
        Ok(())
    }
}

fn hash_file<D: Digest>(file: &File, len: u64, cancel: &CancellationToken) -> io::Result<D> {
    let mut hasher = D::new();
    let mut buffer = vec![0; CHUNK_SIZE];
    let mut offset = 0;
    while !cancel.is_cancelled() {
        let count = file.read_at(offset, &mut buffer)?;
        if count == 0 {
            break;
        }
        hasher.update(&buffer[..count]);
        offset += count as u64;
    }
    if offset != len {
        return Err(io::Error::other(
            "the local file is not the size that it had when it was opened",
        ));
    }
    Ok(hasher)
}
