//! Searches what Terraform leaves behind for a secret, however it is wrapped.

mod forms;
mod search;

use std::fmt;
use std::path::{Path, PathBuf};

use self::forms::Forms;
use self::search::Search;
use crate::{Error, Result};

/// Something that must be stored nowhere. Any text or bytes convert into one.
///
/// ```
/// use davkeep_testkit::Secret;
///
/// let folder = tempfile::tempdir()?;
/// std::fs::write(folder.path().join("terraform.tfstate"), r#"{"outputs": {"key": {"value": "aHVudGVyMi1odW50ZXIy"}}}"#)?;
/// let leaks = Secret::from("hunter2-hunter2").search(folder.path())?;
/// assert_eq!(leaks[0].attribute.as_deref(), Some("outputs.key.value"));
/// assert_eq!(leaks[0].form, "base64");
/// # Ok::<(), davkeep_testkit::Error>(())
/// ```
#[derive(Clone)]
pub struct Secret {
    bytes: Vec<u8>,
    digests: bool,
    /// The file that it came from, which is no leak.
    source: Option<PathBuf>,
}

/// A place where a secret was found. No field holds the secret.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Leak {
    /// The file; a member of an archive follows a `!`.
    pub place: String,
    /// The attribute, or else the line, where the file's format tells it.
    pub attribute: Option<String>,
    /// How it is spelled there, such as `raw` or `SHA-256 as hex, inside base64`.
    pub form: String,
}

impl Secret {
    /// The content of a file, such as one [on the server](crate::TestServer::path). That file is not searched.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let bytes = std::fs::read(path).map_err(Error::file("read", path))?;
        // Searched for as it is, it would be found nowhere, and the scan would pass.
        if matches!(bytes[..], [0xff, 0xfe, _, 0, ..] | [0xfe, 0xff, 0, ..]) {
            return Err(Error::Missing(format!("{} is UTF-16; save the secret as UTF-8", path.display())));
        }
        Ok(Self { source: path.canonicalize().ok(), ..Self::from(bytes) })
    }

    /// Also looks for its unsalted MD5, SHA-1, SHA-256 and SHA-512, from which a weak secret can be guessed.
    #[must_use]
    pub fn with_digests(self) -> Self {
        Self { digests: true, ..self }
    }

    /// Searches a file, or a folder and all below it.
    ///
    /// Provider binaries under `.terraform/providers` are left out, and links to folders are not followed.
    pub fn search(&self, path: impl AsRef<Path>) -> Result<Vec<Leak>> {
        let (path, forms) = (path.as_ref(), Forms::of(&self.bytes, self.digests)?);
        let mut search = Search::new(&forms);
        let walk = walkdir::WalkDir::new(path).sort_by_file_name().into_iter();
        for entry in walk.filter_entry(|entry| !entry.path().ends_with(".terraform/providers")) {
            let entry = entry.map_err(|error| {
                let place = forms.hide(&error.path().unwrap_or(path).to_string_lossy());
                Error::file("read", Path::new(&place))(
                    error.into_io_error().unwrap_or(std::io::ErrorKind::Other.into()),
                )
            })?;
            if self.source.is_some() && entry.path().canonicalize().ok() == self.source {
                continue;
            }
            search
                .entry(entry.path())
                .map_err(Error::file("read", Path::new(&forms.hide(&entry.path().to_string_lossy()))))?;
        }
        Ok(search.into_leaks())
    }
}

impl<T: AsRef<[u8]>> From<T> for Secret {
    fn from(bytes: T) -> Self {
        Self { bytes: bytes.as_ref().to_vec(), digests: false, source: None }
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("Secret(hidden)")
    }
}

impl fmt::Display for Leak {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let attribute = self.attribute.as_ref().map(|attribute| format!(": {attribute}")).unwrap_or_default();
        write!(out, "{}{attribute} ({})", self.place, self.form)
    }
}
