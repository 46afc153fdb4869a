//! What gets written, and where a download goes.

use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::stream::{self, Stream};
use sha2::Digest;
use tokio_util::sync::CancellationToken;

pub(super) const CHUNK: usize = 256 << 10;

/// A SHA-512.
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
    /// Held open, so that a file renamed over it changes nothing.
    File(Arc<File>, Stamp),
}

/// What an edit in place would change.
type Stamp = (u64, i64, i64);

/// Where a download goes. A retry starts it again.
pub trait Sink: Send {
    fn restart(&mut self);
    /// An error ends the download, and is the reason shown.
    fn write(&mut self, bytes: &[u8]) -> Result<(), String>;
}

/// A sink that keeps only the digest.
#[derive(Default)]
pub(crate) struct Hasher(sha2::Sha512);

impl Content {
    /// Opens the file, and reads nothing yet.
    pub fn from_file(path: &Path) -> io::Result<Self> {
        if !path.metadata()?.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        let file = File::open(path)?;
        let stamp = stamp(&file.metadata()?);
        Ok(Self {
            len: stamp.0,
            source: Source::File(Arc::new(file), stamp),
        })
    }

    pub(crate) fn len(&self) -> u64 {
        self.len
    }

    pub(crate) async fn sha512(&self) -> io::Result<Sha512> {
        Ok(self.hash::<sha2::Sha512>().await?.finalize().into())
    }

    /// For `Content-Digest`, which both sides must compute. Most processors have it in hardware.
    pub(crate) async fn sha256(&self) -> io::Result<[u8; 32]> {
        Ok(self.hash::<sha2::Sha256>().await?.finalize().into())
    }

    /// A file gets a thread of its own, so that its digests are taken while it is sent.
    async fn hash<D: Digest + Send + 'static>(&self) -> io::Result<D> {
        let (file, len, abandoned) = match &self.source {
            Source::Memory(bytes) => return Ok(D::new_with_prefix(bytes)),
            Source::File(file, _) => (Arc::clone(file), self.len, CancellationToken::new()),
        };
        let _until_dropped = abandoned.clone().drop_guard();
        let read = move || {
            let (mut hasher, mut buffer, mut offset) = (D::new(), vec![0; CHUNK], 0);
            while !abandoned.is_cancelled()
                && let count @ 1.. = file.read_at(&mut buffer, offset)?
            {
                hasher.update(&buffer[..count]);
                offset += count as u64;
            }
            if offset == len {
                Ok(hasher)
            } else {
                Err(io::Error::other(
                    "the local file is not the size that it had when it was opened",
                ))
            }
        };
        let hasher = tokio::task::spawn_blocking(read).await??;
        self.verify().map(|()| hasher)
    }

    /// The bytes. If a file was edited meanwhile, an error takes the last chunk's place, so no host keeps a mix.
    pub(crate) fn chunks(
        &self,
        size: usize,
    ) -> impl Stream<Item = io::Result<Bytes>> + Send + use<> {
        stream::try_unfold(
            (self.clone(), 0),
            move |(content, offset): (Self, u64)| async move {
                let end = content.len.min(offset + size as u64);
                Ok(if offset == end {
                    None
                } else {
                    Some((content.chunk(offset, end).await?, (content, end)))
                })
            },
        )
    }

    /// Fails if a file was edited since it was opened.
    pub(crate) fn verify(&self) -> io::Result<()> {
        match &self.source {
            Source::Memory(_) => Ok(()),
            Source::File(file, before) => unchanged(file, *before),
        }
    }

    async fn chunk(&self, offset: u64, end: u64) -> io::Result<Bytes> {
        let file = match &self.source {
            Source::Memory(bytes) => return Ok(bytes.slice(offset as usize..end as usize)),
            Source::File(file, _) => Arc::clone(file),
        };
        let mut chunk = vec![0; (end - offset) as usize];
        let chunk = tokio::task::spawn_blocking(move || {
            file.read_exact_at(&mut chunk, offset).map(|()| chunk)
        })
        .await??;
        if end == self.len {
            self.verify()?;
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

impl Hasher {
    pub(crate) fn finish(self) -> Sha512 {
        self.0.finalize().into()
    }

    /// Whether the download was exactly `content`.
    pub(crate) async fn matches(self, content: &Content) -> super::Result<bool> {
        Ok(self.finish() == content.sha512().await.map_err(super::Error::local)?)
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

/// Holds as much as can still be handed to Terraform, as text and as base64, in one message.
impl Sink for Vec<u8> {
    fn restart(&mut self) {
        self.clear();
    }

    fn write(&mut self, bytes: &[u8]) -> Result<(), String> {
        if self.len() + bytes.len() > 16 << 20 {
            return Err("it is larger than the 16 MiB that can be read into Terraform".to_owned());
        }
        self.extend_from_slice(bytes);
        Ok(())
    }
}

fn stamp(metadata: &Metadata) -> Stamp {
    (metadata.len(), metadata.mtime(), metadata.mtime_nsec())
}

fn unchanged(file: &File, before: Stamp) -> io::Result<()> {
    if stamp(&file.metadata()?) == before {
        Ok(())
    } else {
        Err(io::Error::other("the local file changed while it was read"))
    }
}
