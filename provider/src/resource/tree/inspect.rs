//! Looks at the host: for a refresh, and for what is in the way of a new file. It changes nothing.

use std::collections::{BTreeSet, HashMap};

use futures_util::{StreamExt, TryStreamExt, stream};
use icu_normalizer::ComposingNormalizer;
use sha2::{Digest, Sha256};

use super::manifest::{Drift, Manifest, Modes, PrivateState};
use crate::endpoint::ConnectedPlace;
use crate::framework::{Diagnostic, Result};
use crate::remote::{Error, Read, RemotePath, Sink};

/// How many files are transferred at once.
pub(super) const AT_ONCE: usize = 16;

#[derive(Default)]
struct Hasher(Sha256);

impl Sink for Hasher {
    fn restart(&mut self) {
        self.0.reset();
    }

    fn write(&mut self, bytes: &[u8]) -> Result<(), String> {
        self.0.update(bytes);
        Ok(())
    }
}

/// What the host has at the path of one of our files.
pub(super) enum Found {
    /// It still has the version that was asked about.
    Unchanged,
    File {
        digest: String,
        version: Option<String>,
    },
    NoFile,
}

/// `place` is where the manifest was written, unless `stored_url` says otherwise. On another host,
/// only a file with our content counts as ours.
pub(super) async fn refresh(
    place: &ConnectedPlace,
    stored_url: Option<&str>,
    manifest: &mut Manifest,
    private: &mut PrivateState,
) -> Result<()> {
    if stored_url.is_some_and(|url| url != place.url) {
        manifest.directories.clear();
        manifest.modes.iter_mut().for_each(Modes::clear);
        private.versions.clear();
    }
    let listed = listed_versions(place, private).await?;
    let to_read: Vec<_> = manifest
        .paths()
        .map(|path| (path, private.versions.get(path)))
        .filter(|(path, known)| known.is_none() || listed.get(path) != *known)
        .map(|(path, known)| (path.clone(), known.cloned()))
        .collect();
    let reads = stream::iter(to_read).map(|(path, known)| async move {
        let found = read(&place.below(&path), known.as_deref()).await;
        found.map(|found| (path, found))
    });
    let all_found: Vec<_> = reads.buffer_unordered(AT_ONCE).try_collect().await?;

    for (path, found) in all_found {
        let drift = match found {
            Found::Unchanged => continue,
            Found::File { digest, version } if manifest.has_sent(&path, &digest) => {
                private.set_version(&path, version);
                manifest.confirm(path, digest);
                continue;
            }
            Found::File { .. } => Drift::Edited,
            Found::NoFile => Drift::Missing,
        };
        private.set_version(&path, None);
        manifest.mark(path, drift);
    }
    Ok(())
}

pub(super) async fn read(file: &ConnectedPlace, known_version: Option<&str>) -> Result<Found> {
    let mut hasher = Hasher::default();
    let read = file.remote.read(&file.path, known_version, &mut hasher);
    match read.await {
        Ok(Read::Unchanged) => Ok(Found::Unchanged),
        Ok(Read::Absent) => Ok(Found::NoFile),
        Ok(Read::Downloaded(version)) => Ok(Found::File {
            digest: hex::encode(hasher.0.finalize()),
            version,
        }),
        Err(error) if is_directory(file, &error).await => Ok(Found::NoFile),
        Err(error) => Err(file.cannot("read")(error)),
    }
}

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

/// One listing for each directory spares a request for each unchanged file.
async fn listed_versions(
    place: &ConnectedPlace,
    private: &PrivateState,
) -> Result<HashMap<RemotePath, String>> {
    let directories: BTreeSet<_> = private
        .versions
        .keys()
        .filter_map(RemotePath::parent)
        .collect();
    let mut listings = stream::iter(directories)
        .map(|directory| list(place, directory))
        .buffer_unordered(AT_ONCE);
    let mut versions = HashMap::new();
    while let Some(listing) = listings.try_next().await? {
        versions.extend(listing);
    }
    Ok(versions)
}

async fn list(place: &ConnectedPlace, directory: RemotePath) -> Result<Vec<(RemotePath, String)>> {
    let place = place.below(&directory);
    let members = place
        .remote
        .versions(&place.path)
        .await
        .map_err(place.cannot("list"))?;
    let in_tree = |(name, version): (String, String)| (directory.child(&name), version);
    Ok(members.into_iter().map(in_tree).collect())
}

async fn kind_of(place: &ConnectedPlace) -> Option<bool> {
    let stat = place.remote.stat(&place.path).await;
    Some(stat.ok()??.is_directory)
}

fn fold(path: &RemotePath) -> String {
    let composer = ComposingNormalizer::new_nfc();
    composer.normalize(&path.to_relative()).to_lowercase()
}
