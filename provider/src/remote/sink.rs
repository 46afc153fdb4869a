//! Where a download goes.

use sha2::Digest;

use super::content::{Content, Sha512};
use super::error::{Error, Result};

/// The most that can be handed to Terraform in one message, both as text and as base64.
const MAX_IN_MEMORY: usize = 16 << 20;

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
