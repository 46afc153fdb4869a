//! Brings a manifest up to date with the host.

use std::collections::{BTreeSet, HashMap};

use futures_util::{StreamExt, TryStreamExt, stream};
use sha2::{Digest, Sha256};

use super::AT_ONCE;
use super::manifest::{Manifest, PrivateState};
use crate::endpoint::Place;
use crate::framework::Result;
use crate::remote::{Read, RemotePath, Sink};

#[derive(Default)]
struct Hasher(Sha256);

impl Sink for Hasher {
    fn restart(&mut self) {
        self.0.reset();
    }

    fn write(&mut self, bytes: &[u8]) -> std::result::Result<(), String> {
        self.0.update(bytes);
        Ok(())
    }
}

/// `place` is where the manifest was written, unless `stored_url` says otherwise. On another host,
/// only a file with our content counts as ours.
pub(super) async fn refresh(
    place: &Place,
    stored_url: Option<&str>,
    manifest: &mut Manifest,
    private: &mut PrivateState,
) -> Result<()> {
    if stored_url.is_some_and(|url| url != place.url) {
        manifest.unconfirmed.append(&mut manifest.files);
        manifest.directories.clear();
        private.versions.clear();
    }
    let listed = listed_versions(place, private).await?;
    let paths = manifest.files.keys().chain(manifest.unconfirmed.keys());
    let to_read: Vec<_> = paths
        .map(|path| (path.clone(), private.versions.get(path).cloned()))
        .filter(|(path, known)| known.is_none() || listed.get(path) != known.as_ref())
        .collect();
    let reads = stream::iter(to_read).map(|(path, known)| read(place, path, known));
    let found: Vec<_> = reads.buffer_unordered(AT_ONCE).try_collect().await?;

    for (path, read, digest) in found {
        let expected = manifest.unconfirmed.remove(&path);
        match read {
            Read::Unchanged => {}
            Read::Downloaded(version) if expected.is_none_or(|expected| expected == digest) => {
                private.set_version(&path, version);
                manifest.files.insert(path, digest);
            }
            Read::Downloaded(_) | Read::Absent => {
                private.set_version(&path, None);
                manifest.files.remove(&path);
            }
        }
    }
    Ok(())
}

async fn read(
    place: &Place,
    path: RemotePath,
    known: Option<String>,
) -> Result<(RemotePath, Read, String)> {
    let file = place.below(&path);
    let mut hasher = Hasher::default();
    let read = file
        .remote
        .read(&file.path, known.as_deref(), &mut hasher)
        .await;
    Ok((
        path,
        read.map_err(file.cannot("read"))?,
        hex::encode(hasher.0.finalize()),
    ))
}

/// One listing for each directory spares a request for each unchanged file.
async fn listed_versions(
    place: &Place,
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

async fn list(place: &Place, directory: RemotePath) -> Result<Vec<(RemotePath, String)>> {
    let place = place.below(&directory);
    let members = place
        .remote
        .versions(&place.path)
        .await
        .map_err(place.cannot("list"))?;
    let in_tree = |(name, version): (String, String)| (directory.child(&name), version);
    Ok(members.into_iter().map(in_tree).collect())
}
