//! Makes the host match the source. The manifest stays true at every step, so that the work may
//! fail or be dropped anywhere.

use std::collections::BTreeSet;

use futures_util::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;

use super::AT_ONCE;
use super::changes::Changes;
use super::manifest::{Digests, Manifest, PrivateState};
use super::source::Source;
use crate::endpoint::Place;
use crate::framework::Result;
use crate::remote::{Error, RemotePath, Removal, WriteOptions};
use crate::resource::written_urls::WrittenUrls;

pub(super) struct Sync<'a> {
    pub(super) place: &'a Place,
    pub(super) written_urls: &'a WrittenUrls,
    pub(super) manifest: Mutex<&'a mut Manifest>,
    pub(super) private: Mutex<&'a mut PrivateState>,
}

impl Sync<'_> {
    /// Removing comes first. A file may have become a directory, or changed only the case of its
    /// name on a host that ignores case.
    pub(super) async fn copy(&self, source: &Source) -> Result<()> {
        let Changes {
            added,
            changed,
            removed,
        } = Changes::between(&self.manifest.lock().files, &source.files);
        let mut needed = directories_of(source.files.keys());
        needed.insert(RemotePath::default());
        for_each(removed, |path| self.remove_file(path)).await?;
        self.remove_directories(&needed).await?;

        let mut to_check = directories_of(&added);
        to_check.insert(RemotePath::default());
        // In this order a parent comes before its members.
        for directory in to_check {
            self.create_directory(directory).await?;
        }
        for_each([added, changed].concat(), |path| self.upload(source, path)).await?;
        self.claim(&source.files).await;
        Ok(())
    }

    pub(super) async fn remove_all(&self) -> Result<()> {
        let files = self.manifest.lock().files.keys().cloned().collect();
        for_each(files, |path| self.remove_file(path)).await?;
        self.remove_directories(&BTreeSet::new()).await
    }

    async fn upload(&self, source: &Source, path: RemotePath) -> Result<()> {
        let file = self.place.below(&path);
        let content = source.open(&path).await?;
        let digest = &source.files[&path];
        let mut guard = self.written_urls.lock(&file.url).await;
        guard.mark_written();
        self.private.lock().set_version(&path, None);
        if !self.manifest.lock().files.contains_key(&path) {
            self.manifest
                .lock()
                .unconfirmed
                .insert(path.clone(), digest.clone());
        }
        let options = WriteOptions::default();
        let written = file.remote.write(&file.path, &content, &options).await;
        self.private
            .lock()
            .set_version(&path, written.map_err(file.cannot("write"))?);
        let mut manifest = self.manifest.lock();
        manifest.unconfirmed.remove(&path);
        manifest.files.insert(path, digest.clone());
        Ok(())
    }

    /// Keeps a later delete of another resource away from the files that needed no upload.
    async fn claim(&self, files: &Digests) {
        for path in files.keys() {
            self.written_urls
                .lock(&self.place.below(path).url)
                .await
                .mark_written();
        }
    }

    async fn remove_file(&self, path: RemotePath) -> Result<()> {
        let file = self.place.below(&path);
        let guard = self.written_urls.lock(&file.url).await;
        if !guard.was_written() {
            file.remote
                .delete(&file.path)
                .await
                .map_err(file.cannot("delete"))?;
        }
        self.private.lock().set_version(&path, None);
        self.manifest.lock().files.remove(&path);
        Ok(())
    }

    async fn create_directory(&self, path: RemotePath) -> Result<()> {
        let directory = self.place.below(&path);
        let mut guard = self.written_urls.lock(&directory.url).await;
        guard.mark_written();
        let create = async {
            match directory.remote.stat(&directory.path).await? {
                Some(stat) if stat.is_directory => Ok(()),
                Some(_) => Err(Error::is_file()),
                None => {
                    self.manifest.lock().directories.insert(path);
                    directory.remote.create_directory(&directory.path).await
                }
            }
        };
        create.await.map_err(directory.cannot("create"))
    }

    /// A directory that holds someone else's file stays.
    async fn remove_directories(&self, needed: &BTreeSet<RemotePath>) -> Result<()> {
        let needless = &self.manifest.lock().directories - needed;
        for path in needless.into_iter().rev() {
            let directory = self.place.below(&path);
            let guard = self.written_urls.lock_exclusive(&directory.url).await;
            if guard.was_written() {
                continue;
            }
            let removal = directory.remote.remove_directory(&directory.path).await;
            if removal.map_err(directory.cannot("delete"))? == Removal::Gone {
                self.manifest.lock().directories.remove(&path);
            }
        }
        Ok(())
    }
}

fn directories_of<'a>(files: impl IntoIterator<Item = &'a RemotePath>) -> BTreeSet<RemotePath> {
    files
        .into_iter()
        .flat_map(|file| file.ancestors().skip(1))
        .collect()
}

async fn for_each<F: Future<Output = Result<()>>>(
    paths: Vec<RemotePath>,
    work: impl FnMut(RemotePath) -> F,
) -> Result<()> {
    stream::iter(paths)
        .map(work)
        .buffer_unordered(AT_ONCE)
        .try_collect()
        .await
}
