//! A secret to search for.

use std::fmt;
use std::path::{Path, PathBuf};

use crate::error::{Error, Result};

/// Shorter values that the test bed comes across turn up by chance, so they do not count.
pub(crate) const MIN_LENGTH: usize = 6;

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
    /// Where it came from, for the report.
    pub(super) name: Option<String>,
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
            name: Some(path.display().to_string()),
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

    /// Each [`Leak`](crate::Leak) of it has this as its `source`. That of a file is its path.
    #[must_use]
    pub fn named(self, name: impl Into<String>) -> Self {
        Self {
            name: Some(name.into()),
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
            name: None,
            source: None,
        }
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("Secret(hidden)")
    }
}

/// The strings and numbers in a value that are long enough to count.
pub(crate) fn texts_of_json(value: &serde_json::Value) -> Vec<String> {
    use serde_json::Value;
    match value {
        Value::Array(items) => items.iter().flat_map(texts_of_json).collect(),
        Value::Object(entries) => entries.values().flat_map(texts_of_json).collect(),
        Value::String(text) => if_long(text),
        Value::Number(number) => if_long(&number.to_string()),
        Value::Bool(_) | Value::Null => Vec::new(),
    }
}

/// The same for a value as the CLI sends it to a provider, or puts it into a plan.
pub(crate) fn texts_of_msgpack(value: &rmpv::Value) -> Vec<String> {
    use rmpv::Value;
    match value {
        Value::Array(items) => items.iter().flat_map(texts_of_msgpack).collect(),
        Value::Map(entries) => entries
            .iter()
            .flat_map(|(_, it)| texts_of_msgpack(it))
            .collect(),
        Value::String(text) => if_long(text.as_str().unwrap_or_default()),
        Value::Integer(number) => if_long(&number.to_string()),
        _ => Vec::new(),
    }
}

fn if_long(text: &str) -> Vec<String> {
    Vec::from_iter((text.trim().len() >= MIN_LENGTH).then(|| text.to_owned()))
}
