//! A secret to search for.

use std::fmt;
use std::path::{Path, PathBuf};

use crate::error::{Error, Result};

/// Something that must be stored nowhere. Any text or bytes convert into one.
///
/// ```
/// use davkeep_testkit::Secret;
///
/// let folder = tempfile::tempdir()?;
/// let state = r#"{"outputs": {"key": {"value": "aHVudGVyMi1odW50ZXIy"}}}"#;
/// std::fs::write(folder.path().join("terraform.tfstate"), state)?;
/// let leaks = Secret::from("hunter2-hunter2").search(folder.path())?;
/// assert_eq!(leaks[0].attribute.as_deref(), Some("outputs.key.value"));
/// assert_eq!(leaks[0].form, "base64");
/// # Ok::<(), davkeep_testkit::Error>(())
/// ```
#[derive(Clone)]
pub struct Secret {
    pub(super) bytes: Vec<u8>,
    pub(super) digests: bool,
    pub(super) values: bool,
    /// The file that it was read from. Finding it there is not a leak.
    pub(super) source: Option<PathBuf>,
}

impl Secret {
    /// The content of a file, such as one [on the server](crate::TestServer::path). That file is
    /// not searched.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let bytes = std::fs::read(path).map_err(Error::file("read", path))?;
        // The bytes of a UTF-16 file would be found nowhere, so the scan would wrongly pass.
        if matches!(bytes[..], [0xff, 0xfe, _, 0, ..] | [0xfe, 0xff, 0, ..]) {
            return Err(Error::Missing(format!(
                "{} is UTF-16; save the secret as UTF-8",
                path.display()
            )));
        }
        Ok(Self {
            source: path.canonicalize().ok(),
            ..Self::from(bytes)
        })
    }

    /// Also looks for its unsalted MD5, SHA-1, SHA-256 and SHA-512, from which a weak secret can be
    /// guessed.
    #[must_use]
    pub fn with_digests(self) -> Self {
        Self {
            digests: true,
            ..self
        }
    }

    /// If it is JSON or `KEY=value` lines, also looks for each value of eight bytes or more.
    #[must_use]
    pub fn with_values(self) -> Self {
        Self {
            values: true,
            ..self
        }
    }

    /// Whether it is only white space, which cannot be searched for.
    pub fn is_empty(&self) -> bool {
        self.trimmed().is_empty()
    }

    /// The secret without a byte-order mark and without white space at its ends. A file that holds
    /// a secret often has those, although the value does not.
    pub(super) fn trimmed(&self) -> &[u8] {
        self.bytes
            .strip_prefix("\u{feff}".as_bytes())
            .unwrap_or(&self.bytes)
            .trim_ascii()
    }
}

impl<T: AsRef<[u8]>> From<T> for Secret {
    fn from(bytes: T) -> Self {
        Self {
            bytes: bytes.as_ref().to_vec(),
            digests: false,
            values: false,
            source: None,
        }
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("Secret(hidden)")
    }
}
