//! Brings a manifest up to date with the host.

use std::collections::{BTreeSet, HashMap};

use futures_util::{StreamExt, TryStreamExt, stream};
use sha2::{Digest, Sha256};

use super::AT_ONCE;
use super::manifest::{Drift, Manifest, Modes, PrivateState};
use super::obstacles;
use crate::endpoint::ConnectedPlace;
use crate::framework::Result;
use crate::remote::{Read, RemotePath, Sink};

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
        Err(error) if obstacles::is_directory(file, &error).await => Ok(Found::NoFile),
        Err(error) => Err(file.cannot("read")(error)),
    }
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
