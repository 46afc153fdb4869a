//! Paths below the root, and how they are spelled in URLs and in text.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt::{self, Write};

use percent_encoding::{
    AsciiSet, NON_ALPHANUMERIC, percent_decode, percent_decode_str, percent_encode,
};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::folder::is_reserved;

/// Everything but the characters that need no care in a URL, in XML or in a log.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~')
    .remove(b'/');

/// A path below the root. It cannot name anything outside the root, or one of the store's own
/// files.
///
/// It is held as names joined by `/`, so the root is empty. It displays as a percent-encoded URL
/// path.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct StorePath(Vec<u8>);

#[derive(Debug, PartialEq, thiserror::Error)]
pub(crate) enum PathError {
    #[error("a path starts with a slash")]
    Relative,
    #[error("a path may not contain \"..\"")]
    ParentSegment,
    #[error("a name may not contain a slash or a NUL")]
    BadName,
    #[error("the name \".davkeep\", and names that start with \".davkeep-\", are reserved")]
    Reserved,
}

impl StorePath {
    /// Parses the path of a URL.
    pub(crate) fn from_url(path: &str) -> Result<Self, PathError> {
        let names = path.strip_prefix('/').ok_or(PathError::Relative)?;
        let mut parsed = Self(Vec::with_capacity(names.len()));
        for name in names.split('/') {
            parsed.push(&Cow::from(percent_decode_str(name)))?;
        }
        Ok(parsed)
    }

    /// Parses a path as a person types it, without percent-encoding. The first slash may be left
    /// out.
    pub(crate) fn from_text(path: &str) -> Result<Self, PathError> {
        let mut parsed = Self::default();
        for name in path.split('/') {
            parsed.push(name.as_bytes())?;
        }
        Ok(parsed)
    }

    pub(crate) fn join(&self, name: &[u8]) -> Result<Self, PathError> {
        let mut child = Self(Vec::with_capacity(self.0.len() + 1 + name.len()));
        child.0.extend_from_slice(&self.0);
        child.push(name)?;
        Ok(child)
    }

    /// The folder and the name in it. The root has neither.
    pub(crate) fn split(&self) -> Option<(Self, &[u8])> {
        match self.0.iter().rposition(|&byte| byte == b'/') {
            Some(slash) => Some((Self(self.0[..slash].to_vec()), &self.0[slash + 1..])),
            None if self.is_root() => None,
            None => Some((Self::default(), &self.0)),
        }
    }

    /// The last name. It is empty for the root.
    pub(crate) fn name(&self) -> &[u8] {
        self.names().next_back().unwrap_or_default()
    }

    pub(crate) fn names(&self) -> impl DoubleEndedIterator<Item = &[u8]> {
        self.0
            .split(|&byte| byte == b'/')
            .filter(|name| !name.is_empty())
    }

    pub(crate) fn is_root(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether `other` is this path or lies below it.
    pub(crate) fn contains(&self, other: &Self) -> bool {
        if self.is_root() {
            return true;
        }
        let rest = other.0.strip_prefix(self.as_bytes());
        matches!(rest, Some([] | [b'/', ..]))
    }

    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        self.contains(other) || other.contains(self)
    }

    pub(crate) fn parent(&self) -> Option<Self> {
        self.split().map(|(folder, _)| folder)
    }

    /// The path of its URL. A folder's ends with a slash.
    pub(crate) fn href(&self, is_folder: bool) -> String {
        let mut href = String::new();
        self.append_href(is_folder, &mut href);
        href
    }

    /// This spares a long listing one allocation for each member.
    pub(crate) fn append_href(&self, is_folder: bool, out: &mut String) {
        _ = write!(out, "{self}");
        if is_folder && !self.is_root() {
            out.push('/');
        }
    }

    /// The path as a person would type it. If it has control characters or bytes that are not
    /// UTF-8, or could be taken for such a path, they and each `%` are percent-encoded.
    pub(crate) fn to_text(&self) -> String {
        if needs_escapes(&self.0) {
            return format!("/{}", with_escapes(&self.0));
        }
        format!("/{}", String::from_utf8_lossy(&self.0))
    }

    /// Reads what [`to_text`](Self::to_text) gives.
    pub(crate) fn from_listed(text: &str) -> Result<Self, PathError> {
        let literal = Self::from_text(text)?;
        match without_escapes(&literal.0) {
            Some(meant) => meant
                .split(|&byte| byte == b'/')
                .try_fold(Self::default(), |path, name| path.join(name)),
            None => Ok(literal),
        }
    }

    /// Whether the path of a URL ends with `/` or `/.`, which only a folder's may.
    pub(crate) fn names_folder(url_path: &str) -> bool {
        let last = url_path.rsplit('/').next().unwrap_or_default();
        last.is_empty() || percent_decode_str(last).eq(*b".")
    }

    pub(crate) fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    fn push(&mut self, name: &[u8]) -> Result<(), PathError> {
        match name {
            b"" | b"." => return Ok(()),
            b".." => return Err(PathError::ParentSegment),
            _ if name.contains(&b'/') || name.contains(&0) => return Err(PathError::BadName),
            _ if is_reserved(name) => return Err(PathError::Reserved),
            _ => {}
        }
        if !self.is_root() {
            self.0.push(b'/');
        }
        self.0.extend_from_slice(name);
        Ok(())
    }
}

fn needs_escapes(path: &[u8]) -> bool {
    let is_printable = str::from_utf8(path).is_ok_and(|text| !text.contains(char::is_control));
    !is_printable || without_escapes(path).is_some()
}

/// The path that is written with these escapes, if there is one.
fn without_escapes(text: &[u8]) -> Option<Vec<u8>> {
    let meant: Vec<u8> = percent_decode(text).collect();
    (meant != text && with_escapes(&meant).as_bytes() == text && needs_escapes(&meant))
        .then_some(meant)
}

fn with_escapes(path: &[u8]) -> String {
    let mut text = String::new();
    for chunk in path.utf8_chunks() {
        for character in chunk.valid().chars() {
            if character.is_control() || character == '%' {
                text.extend(percent_encode(character.to_string().as_bytes(), ESCAPED));
            } else {
                text.push(character);
            }
        }
        text.extend(percent_encode(chunk.invalid(), ESCAPED));
    }
    text
}

impl fmt::Display for StorePath {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "/{}", percent_encode(&self.0, ESCAPED))
    }
}

impl fmt::Debug for StorePath {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, out)
    }
}

/// A path is stored as it is displayed.
impl Serialize for StorePath {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for StorePath {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let url_path = String::deserialize(deserializer)?;
        Self::from_url(&url_path).map_err(serde::de::Error::custom)
    }
}

/// Values by path. Finding those above or below a path does not look at the others.
#[derive(Debug, PartialEq)]
pub(crate) struct PathMap<T>(BTreeMap<Vec<u8>, T>);

impl<T> Default for PathMap<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T> PathMap<T> {
    pub(crate) fn retain(&mut self, keep: impl Fn(&T) -> bool) {
        self.0.retain(|_, value| keep(value));
    }

    pub(crate) fn get(&self, path: &StorePath) -> Option<&T> {
        self.0.get(path.as_bytes())
    }

    pub(crate) fn entry(&mut self, path: &StorePath) -> &mut T
    where
        T: Default,
    {
        self.0.entry(path.as_bytes().to_vec()).or_default()
    }

    pub(crate) fn remove(&mut self, path: &StorePath) {
        self.0.remove(path.as_bytes());
    }

    /// The values of `path` and of each folder above it, starting with the root's.
    pub(crate) fn at_and_above(&self, path: &StorePath) -> impl Iterator<Item = &T> {
        let bytes = path.as_bytes();
        let ends_a_path = move |len: usize| len == 0 || len == bytes.len() || bytes[len] == b'/';
        (0..=bytes.len())
            .filter(move |&len| ends_a_path(len))
            .filter_map(move |len| self.0.get(&bytes[..len]))
    }

    /// The values of `path` and of everything below it.
    pub(crate) fn at_and_below(&self, path: &StorePath) -> impl Iterator<Item = &T> {
        // The root's prefix is empty, so the range below includes the root's own value.
        let mut own_value = None;
        let mut prefix = Vec::new();
        if !path.is_root() {
            own_value = self.get(path);
            prefix = [path.as_bytes(), b"/"].concat();
        }
        let values_below = self
            .0
            .range(prefix.clone()..)
            .take_while(move |(key, _)| key.starts_with(&prefix))
            .map(|(_, value)| value);
        own_value.into_iter().chain(values_below)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn escapes_and_our_own_names_are_refused() {
        for (path, error) in [
            ("/a/../b", PathError::ParentSegment),
            ("/%2e%2E/b", PathError::ParentSegment),
            ("/a%2f..%2fb", PathError::BadName),
            ("/a%00", PathError::BadName),
            ("/a/.DavKeep-tmp-1", PathError::Reserved),
            ("/%2edavkeep/links", PathError::Reserved),
            ("a", PathError::Relative),
        ] {
            assert_eq!(StorePath::from_url(path), Err(error), "{path}");
        }
        assert_eq!(
            StorePath::from_url("//a/./.davkeeper/")
                .unwrap()
                .to_string(),
            "/a/.davkeeper"
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..Default::default()
        })]

        #[test]
        fn no_url_leads_out_of_the_root(
            url in r"(/|\.|\.\.|%2e|%2F|%00|%25|%|\\|a|é|\.davkeep|-){0,10}",
        ) {
            if let Ok(path) = StorePath::from_url(&format!("/{url}")) {
                prop_assert!(!path.as_bytes().starts_with(b"/"));
                prop_assert!(!path.as_bytes().contains(&0));
                for name in path.names() {
                    prop_assert!(name != b".." && !name.starts_with(b".davkeep-"));
                }
            }
        }

        #[test]
        fn any_name_survives_its_url(
            names in prop::collection::vec(prop::collection::vec(any::<u8>(), 1..8), 0..4),
        ) {
            let joined = names.iter().try_fold(StorePath::default(), |path, name| path.join(name));
            if let Ok(path) = joined {
                prop_assert_eq!(StorePath::from_url(&path.to_string()), Ok(path));
            }
        }

        #[test]
        fn every_spelling_of_a_path_gives_one_text(
            names in prop::collection::vec("[a é%#?+-]{1,4}", 1..4),
            separator in r"/|//|/\./",
        ) {
            let mut url = String::new();
            for name in &names {
                url.push_str(&separator);
                url.extend(percent_encode(name.as_bytes(), NON_ALPHANUMERIC));
            }
            let text = StorePath::from_url(&url).unwrap().to_text();
            prop_assert_eq!(text, format!("/{}", names.join("/")));
            prop_assert!(!StorePath::names_folder(&url));
            prop_assert!(StorePath::names_folder(&(url + &separator)));
        }

        #[test]
        fn a_listed_path_can_be_passed_back(url in "/(a|é|%0A|%FF|%25|%250A|0A|25|FF|/){0,6}") {
            let path = StorePath::from_url(&url).unwrap();
            prop_assert_eq!(StorePath::from_listed(&path.to_text()), Ok(path));
        }

        #[test]
        fn containment_goes_by_whole_names(
            outer in "(/a|/ab|/b){0,3}/",
            inner in "(/a|/ab|/b){0,3}/",
        ) {
            let outer_path = StorePath::from_url(&outer).unwrap();
            let inner_path = StorePath::from_url(&inner).unwrap();
            prop_assert_eq!(outer_path.contains(&inner_path), inner.starts_with(&outer));
        }
    }

    const PATH: &str = r"(/a|/ab|/a\.b|/a0|/b){0,3}";

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..Default::default()
        })]

        #[test]
        fn it_finds_what_a_search_of_all_would(
            keys in prop::collection::btree_set(PATH, 0..12),
            path in PATH,
        ) {
            let parse = |text: &String| StorePath::from_text(text).unwrap();
            let keys: Vec<StorePath> = keys.iter().map(parse).collect();
            let path = parse(&path);
            let mut map = PathMap::default();
            for key in &keys {
                *map.entry(key) = key.clone();
            }

            let above = keys.iter().filter(|key| key.contains(&path));
            let below = keys.iter().filter(|key| path.contains(key));
            prop_assert!(map.at_and_above(&path).eq(above));
            prop_assert!(map.at_and_below(&path).eq(below));
        }
    }
}
