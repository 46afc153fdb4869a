use std::fmt;
use std::str::FromStr;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~');

/// A place on a host. All spellings of one place are equal, and none can climb out of its base.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct RemotePath(Vec<String>);

impl RemotePath {
    /// Parses the path of a URL.
    pub(crate) fn from_url(path: &str) -> Result<Self, String> {
        let decoded: Result<Vec<_>, _> = path
            .split('/')
            .map(|name| percent_decode_str(name).decode_utf8())
            .collect();
        Self::from_names(
            decoded
                .map_err(|_| "A path must be UTF-8.")?
                .iter()
                .map(AsRef::as_ref),
        )
    }

    /// As the path of a URL: empty for the root, and otherwise with a slash before each name.
    pub(crate) fn to_url(&self) -> String {
        self.0
            .iter()
            .map(|name| format!("/{}", utf8_percent_encode(name, ESCAPED)))
            .collect()
    }

    pub(crate) fn is_root(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn parent(&self) -> Option<Self> {
        self.0.split_last().map(|(_, names)| Self(names.to_vec()))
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
        let name = |name: &str| match name {
            ".." => Err("A path may not contain \"..\"; spell it out from the base.".to_owned()),
            _ if name.contains(char::is_control) => Err(
                "A path may not contain a control character, such as a tab or a line break."
                    .to_owned(),
            ),
            _ if name.contains('/') => Err("A name may not contain an encoded slash.".to_owned()),
            _ => Ok(name.to_owned()),
        };
        names
            .filter(|name| !matches!(*name, "" | "."))
            .map(name)
            .collect::<Result<_, _>>()
            .map(Self)
    }
}

impl FromStr for RemotePath {
    type Err = String;

    fn from_str(path: &str) -> Result<Self, String> {
        Self::from_names(path.split('/'))
    }
}

impl fmt::Display for RemotePath {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "/{}", self.0.join("/"))
    }
}
