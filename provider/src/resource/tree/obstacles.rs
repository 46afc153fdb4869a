//! Finds what is in the way of a new file. Nothing here changes the host.

use std::collections::{BTreeSet, HashMap};

use icu_normalizer::ComposingNormalizer;

use crate::endpoint::ConnectedPlace;
use crate::framework::{Diagnostic, Result};
use crate::remote::{Error, RemotePath};

/// The files that a copy removes, which alone may be taken out of the way.
pub(super) struct Removals<'a> {
    place: &'a ConnectedPlace,
    /// By the spelling that a host would see if it ignored case and the form of accents.
    by_folded_path: HashMap<String, Vec<&'a RemotePath>>,
}

impl<'a> Removals<'a> {
    pub(super) fn new(place: &'a ConnectedPlace, removed: &'a [RemotePath]) -> Self {
        let mut by_folded_path = HashMap::<_, Vec<_>>::new();
        for path in removed {
            by_folded_path.entry(fold(path)).or_default().push(path);
        }
        Self {
            place,
            by_folded_path,
        }
    }

    /// Those that have the place of `new` or of a directory above it.
    pub(super) async fn in_the_way_of(&self, new: &RemotePath) -> Result<Vec<RemotePath>> {
        for path in new.ancestors() {
            let Some(removed) = self.by_folded_path.get(&fold(&path)) else {
                continue;
            };
            // Only the host knows whether it takes two spellings for one name.
            let file = self.place.below(&path);
            let stat = file.remote.stat(&file.path).await;
            let stat = stat.map_err(file.cannot("read"))?;
            if stat.is_some_and(|stat| !stat.is_directory) {
                return Ok(removed.iter().copied().cloned().collect());
            }
        }
        Ok(Vec::new())
    }

    /// The files and the directories that make up `top`. Fails if it holds a file that is to stay.
    pub(super) async fn inside(
        &self,
        top: &RemotePath,
    ) -> Result<(Vec<RemotePath>, BTreeSet<RemotePath>)> {
        let mut directories = BTreeSet::new();
        let mut to_list = vec![top.clone()];
        while let Some(path) = to_list.pop() {
            let directory = self.place.below(&path);
            let members = match directory.remote.list(&directory.path).await {
                Ok(members) => members.unwrap_or_default(),
                Err(error) if error.is_temporary() => return Err(directory.cannot("list")(error)),
                // A directory that cannot be listed is never deleted.
                Err(_) => Vec::new(),
            };
            for member in members {
                let member_path = path.child(&member.name);
                if member.is_directory {
                    to_list.push(member_path);
                } else if !self.by_folded_path.contains_key(&fold(&member_path)) {
                    return Err(occupied(&self.place.below(top), &member_path));
                }
            }
            directories.insert(path);
        }
        let start = format!("{}/", fold(top));
        let files = self.by_folded_path.iter();
        let files = files.filter(|(folded, _)| folded.starts_with(&start));
        let files = files.flat_map(|(_, paths)| paths.iter().copied().cloned());
        Ok((files.collect(), directories))
    }
}

/// Whether work on a file has failed because a directory has its path.
pub(super) async fn is_directory(file: &ConnectedPlace, error: &Error) -> bool {
    !error.is_temporary() && kind_of(file).await == Some(true)
}

/// Whether work on a directory has failed because a file has its path.
pub(super) async fn is_file(directory: &ConnectedPlace, error: &Error) -> bool {
    !error.is_temporary() && kind_of(directory).await == Some(false)
}

pub(super) fn occupied(file: &ConnectedPlace, by: &RemotePath) -> Diagnostic {
    Diagnostic::error(
        format!("cannot write {}: it is a directory", file.url),
        format!(
            "This tree may not delete {}. Move that away, and apply again.",
            by.to_relative()
        ),
    )
}

async fn kind_of(place: &ConnectedPlace) -> Option<bool> {
    let stat = place.remote.stat(&place.path).await;
    Some(stat.ok()??.is_directory)
}

fn fold(path: &RemotePath) -> String {
    let composer = ComposingNormalizer::new_nfc();
    composer.normalize(&path.to_relative()).to_lowercase()
}
