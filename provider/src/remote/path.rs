use std::fmt;
use std::str::FromStr;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde::{Deserialize, Serialize};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~');

/// A path on a host. All spellings of one path are equal, and none can lead out of its base.
///
/// It is stored as the path of a URL, because Terraform would compose the accents in other text.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "UrlPath", into = "UrlPath")]
pub struct RemotePath(Vec<String>);

#[derive(Serialize, Deserialize)]
struct UrlPath(String);

impl RemotePath {
    /// Parses the path of a URL.
    pub(crate) fn from_url(path: &str) -> Result<Self, String> {
        let mut names = Vec::new();
        for encoded in path.split('/') {
            let Ok(name) = percent_decode_str(encoded).decode_utf8() else {
                return Err("A path must be UTF-8.".to_owned());
            };
            names.push(name);
        }
        Self::from_names(names.iter().map(AsRef::as_ref))
    }

    /// As the path of a URL: empty for the root, and otherwise with a slash before each name.
    pub(crate) fn to_url(&self) -> String {
        self.0
            .iter()
            .map(|name| format!("/{}", utf8_percent_encode(name, ESCAPED)))
            .collect()
    }

    /// Without the first slash.
    pub(crate) fn to_relative(&self) -> String {
        self.0.join("/")
    }

    pub(crate) fn is_root(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn parent(&self) -> Option<Self> {
        self.0.split_last().map(|(_, names)| Self(names.to_vec()))
    }

    /// This path, then its parent, and so on up to the root.
    pub(crate) fn ancestors(&self) -> impl Iterator<Item = Self> + use<> {
        std::iter::successors(Some(self.clone()), Self::parent)
    }

    pub(crate) fn join(&self, below: &Self) -> Self {
        Self([&self.0[..], &below.0[..]].concat())
    }

    /// A member of this directory, under a name that we chose or the host listed.
    pub(crate) fn child(&self, name: &str) -> Self {
        self.join(&Self(vec![name.to_owned()]))
    }

    pub(crate) fn strip_prefix(&self, base: &Self) -> Option<Self> {
        self.0
            .strip_prefix(&base.0[..])
            .map(|names| Self(names.to_vec()))
    }

    fn from_names<'a>(names: impl Iterator<Item = &'a str>) -> Result<Self, String> {
        let mut path = Vec::new();
        for name in names {
            if name.is_empty() || name == "." {
                continue;
            }
            check_name(name)?;
            path.push(name.to_owned());
        }
        Ok(Self(path))
    }
}

impl FromStr for RemotePath {
    type Err = String;

    fn from_str(path: &str) -> Result<Self, String> {
        Self::from_names(path.split('/'))
    }
}

impl TryFrom<UrlPath> for RemotePath {
    type Error = String;

    fn try_from(path: UrlPath) -> Result<Self, String> {
        Self::from_url(&path.0)
    }
}

impl From<RemotePath> for UrlPath {
    fn from(path: RemotePath) -> Self {
        Self(path.to_url())
    }
}

impl fmt::Display for RemotePath {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "/{}", self.0.join("/"))
    }
}

fn check_name(name: &str) -> Result<(), &'static str> {
    if name == ".." {
        return Err("A path may not contain \"..\"; spell it out from the base.");
    }
    if name.contains(char::is_control) {
        return Err("A path may not contain a control character, such as a tab or a line break.");
    }
    if name.contains('/') {
        return Err("A name may not contain an encoded slash.");
    }
    Ok(())
}
