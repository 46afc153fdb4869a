//! Makes the host match the source. The manifest stays true at every step, so that the work may
//! fail or be dropped anywhere.

use std::collections::BTreeSet;

use futures_util::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;

use super::claimant::Claimant;
use super::inspect::{self, AT_ONCE, Found, Removals, refresh};
use super::manifest::{Digests, Manifest, PrivateState, digest_of};
use super::model::TreeModel;
use super::source::{self, Changes, ORDINARY_MODE, Source, SourceDir, all_names};
use crate::endpoint::ConnectedPlace;
use crate::framework::{Attr, Diagnostic, Diagnostics, Result};
use crate::remote::{Error, Ownership, RemotePath, Removal, WriteOptions};
use crate::resource::claims::Claims;
use crate::resource::written_urls::WrittenUrls;

/// The bit of a mode that lets everyone read.
const PUBLIC: u32 = 0o004;

pub(super) struct Transfer<'a> {
    pub(super) place: &'a ConnectedPlace,
    pub(super) written_urls: &'a WrittenUrls,
    pub(super) claims: &'a Claims,
    pub(super) diagnostics: &'a Diagnostics,
    pub(super) manifest: Mutex<&'a mut Manifest>,
    pub(super) private: Mutex<&'a mut PrivateState>,
    pub(super) is_copying: bool,
}

impl Transfer<'_> {
    /// Adds, then changes, then removes. So wherever it stops, an old page still finds the files
    /// that it names, and a changed page finds the new ones.
    pub(super) async fn copy(mut self, source: &Source, changes: &Changes) -> Result<()> {
        self.is_copying = true;
        // A new tree takes over whatever is there, since that may be the tree that it replaces.
        if !self.manifest.lock().files.is_empty() {
            for_each(changes.added.clone(), |it| self.refuse_secret(source, it)).await?;
        }
        if !changes.is_empty() {
            self.manifest.lock().unfinished = true;
        }
        if source.modes.is_some() {
            self.manifest.lock().modes.get_or_insert_default();
        }
        self.add(source, changes).await?;
        self.refuse_directories(self.upload_all(source, &changes.changed).await?)?;

        let mut needed = directories_of(source.files.keys());
        needed.insert(RemotePath::default());
        self.remove_all_but(&source.files, &needed).await?;
        self.manifest.lock().unfinished = false;
        self.check_a_mode(source, changes).await;
        Ok(())
    }

    pub(super) async fn remove_all(&self) -> Result<()> {
        self.remove_all_but(&Digests::new(), &BTreeSet::new()).await
    }

    /// The files that need something out of their way come last.
    async fn add(&self, source: &Source, changes: &Changes) -> Result<()> {
        let removals = Removals::new(self.place, &changes.removed);
        let old_directories = directories_of(&changes.removed);
        let mut free = Vec::new();
        let mut at_directories = Vec::new();
        let mut blocked = Vec::new();
        let mut in_the_way = BTreeSet::new();
        for path in &changes.added {
            let files = removals.in_the_way_of(path).await?;
            if !files.is_empty() {
                blocked.push(path.clone());
                in_the_way.extend(files);
            } else if old_directories.contains(path) {
                at_directories.push(path.clone());
            } else {
                free.push(path.clone());
            }
        }
        self.create_directory(RemotePath::default()).await?;
        self.create_parents(&free).await?;
        at_directories.extend(self.upload_all(source, &free).await?);

        self.remove_files(in_the_way.into_iter().collect()).await?;
        self.create_parents(&blocked).await?;
        at_directories.extend(self.upload_all(source, &blocked).await?);
        for path in at_directories {
            self.clear_directory(&path, &removals).await?;
            self.refuse_directories(self.upload_all(source, &[path]).await?)?;
        }
        Ok(())
    }

    fn refuse_directories(&self, paths: Vec<RemotePath>) -> Result<()> {
        match paths.first() {
            Some(path) => Err(self.place.below(path).cannot("write")(Error::is_directory())),
            None => Ok(()),
        }
    }

    /// Returns the paths at which the host has a directory.
    async fn upload_all(&self, source: &Source, paths: &[RemotePath]) -> Result<Vec<RemotePath>> {
        for_each(paths.to_vec(), |path| self.upload(source, path)).await
    }

    /// Gives the path back if the host has a directory there.
    async fn upload(&self, source: &Source, path: RemotePath) -> Result<Option<RemotePath>> {
        let file = self.place.below(&path);
        let content = source.open(&path).await?;
        let digest = &source.files[&path];
        let mode = source.mode(&path);
        let has_new_mode = source.has_new_mode(&self.manifest.lock(), &path);
        let options = WriteOptions {
            ownership: Ownership {
                // An ordinary file asks for none, because some hosts refuse to set any.
                mode: mode.or(has_new_mode.then_some(ORDINARY_MODE)),
                ..Ownership::default()
            },
            is_secret: mode.is_some_and(|mode| mode & PUBLIC == 0),
            ..WriteOptions::default()
        };

        let mut guard = self.written_urls.lock(&file.url).await;
        guard.mark_written();
        self.private.lock().set_version(&path, None);
        self.manifest
            .lock()
            .unconfirmed
            .insert(path.clone(), digest.clone());
        let version = match file.remote.write(&file.path, &content, &options).await {
            Ok(version) => version,
            Err(error) if inspect::is_directory(&file, &error).await => return Ok(Some(path)),
            Err(mut error) => {
                // Such an error may ask for `permissions`, which a tree does not have.
                if mode.is_some() && error.status.is_none() && !error.is_temporary() {
                    error.advice += " In a tree, the mode is that of the file in source_dir.";
                }
                return Err(file.cannot("write")(error));
            }
        };
        self.written_urls.aliases.add(&file, digest);
        self.private.lock().set_version(&path, version);
        let mut manifest = self.manifest.lock();
        if has_new_mode {
            manifest.set_mode(&path, mode);
        }
        manifest.confirm(path, digest.clone());
        Ok(None)
    }

    /// A host that ignores one mode ignores them all, so this looks at the narrowest.
    async fn check_a_mode(&self, source: &Source, changes: &Changes) {
        let written = changes.added.iter().chain(&changes.changed);
        let modes = written.filter_map(|path| Some((source.mode(path)?, path)));
        let Some((wanted, path)) = modes.min_by_key(|(mode, _)| mode & PUBLIC) else {
            return;
        };
        let file = self.place.below(path);
        let Ok(Some(stat)) = file.remote.stat(&file.path).await else {
            return;
        };
        // A web server has no use for the bits that let a file run.
        let is_harmless = stat.ownership.mode.is_none() && wanted & PUBLIC != 0;
        if stat.ownership.mode != Some(wanted) && !is_harmless {
            self.diagnostics.add(Diagnostic::warning(
                format!("the host has not given {} its mode, {wanted:04o}", file.url),
                "This host sets no modes. Exclude each file that others must not read.",
            ));
        }
    }

    async fn remove_all_but(&self, files: &Digests, needed: &BTreeSet<RemotePath>) -> Result<()> {
        let mut needless: Vec<_> = self.manifest.lock().paths().cloned().collect();
        needless.retain(|path| !files.contains_key(path));
        self.remove_files(needless).await?;
        self.remove_directories(needed).await
    }

    async fn remove_files(&self, paths: Vec<RemotePath>) -> Result<()> {
        let edited = for_each(paths, |path| self.remove_file(path)).await?;
        if !edited.is_empty() {
            self.diagnostics.add(left_in_place(&self.place.url, edited));
        }
        Ok(())
    }

    /// Gives the path back if the file stays, because someone has edited it.
    async fn remove_file(&self, path: RemotePath) -> Result<Option<RemotePath>> {
        let file = self.place.below(&path);
        let guard = self.written_urls.lock(&file.url).await;
        let mut is_edited = false;
        let is_wanted = self.claims.is_wanted(&file.url) || guard.was_written();
        if !is_wanted && !self.manifest.lock().shared.contains(&path) {
            // We compare again, because the refresh may be long ago.
            let version = self.private.lock().versions.get(&path).cloned();
            match inspect::read(&file, version.as_deref()).await? {
                Found::NoFile => {}
                Found::File { digest, .. } if !self.manifest.lock().has_sent(&path, &digest) => {
                    is_edited = self.manifest.lock().files.contains_key(&path);
                }
                Found::File { digest, .. } if self.is_rewritten(&file, &digest).await => {}
                Found::Unchanged | Found::File { .. } => {
                    let deleted = file.remote.delete(&file.path).await;
                    deleted.map_err(file.cannot("delete"))?;
                }
            }
        }
        self.private.lock().set_version(&path, None);
        self.manifest.lock().forget(&path);
        Ok(is_edited.then_some(path))
    }

    /// Whether another resource has just written this file, under another URL. A tree that is in
    /// the middle of a copy has moved the file itself.
    async fn is_rewritten(&self, file: &ConnectedPlace, digest: &str) -> bool {
        !self.is_copying && self.written_urls.aliases.is_written(file, digest).await
    }

    /// A run with `-target`, or another configuration, shows no claim of the secret.
    async fn refuse_secret(&self, source: &Source, path: RemotePath) -> Result<Option<RemotePath>> {
        let file = self.place.below(&path);
        if self.manifest.lock().unconfirmed.contains_key(&path)
            || self.claims.is_handed_on(&file.url)
        {
            return Ok(None);
        }
        let Ok(Some(stat)) = file.remote.stat(&file.path).await else {
            return Ok(None);
        };
        if stat.ownership.mode.is_some_and(|mode| mode & PUBLIC == 0)
            && let Found::File { digest, .. } = inspect::read(&file, None).await?
            && digest != source.files[&path]
        {
            return Err(Diagnostic::error(
                format!("{} is private, and this tree did not write it", file.url),
                "It may be a secret that is in use, so nothing was copied. Add it to exclude, or \
                 remove it from the host.",
            ));
        }
        Ok(None)
    }

    async fn create_parents(&self, files: &[RemotePath]) -> Result<()> {
        // In this order a parent comes before its members.
        for directory in directories_of(files) {
            if !directory.is_root() {
                self.create_directory(directory).await?;
            }
        }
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
            match directory.remote.remove_directory(&directory.path).await {
                Ok(Removal::Gone) => {}
                Ok(_) => continue,
                Err(error) if inspect::is_file(&directory, &error).await => {}
                Err(error) => return Err(directory.cannot("delete")(error)),
            }
            self.manifest.lock().directories.remove(&path);
        }
        Ok(())
    }

    /// Makes room for a file at `top`, whoever made the directory.
    async fn clear_directory(&self, top: &RemotePath, removals: &Removals<'_>) -> Result<()> {
        let (files, directories) = removals.inside(top).await?;
        self.remove_files(files).await?;
        let file = self.place.below(top);
        let _guard = self.written_urls.lock_exclusive(&file.url).await;
        for path in directories.iter().rev() {
            let directory = self.place.below(path);
            let removal = directory.remote.remove_directory(&directory.path).await;
            match removal.map_err(directory.cannot("delete"))? {
                Removal::Gone => {}
                Removal::NotEmpty => return Err(inspect::occupied(&file, path)),
                Removal::Unverifiable | Removal::Refused => {
                    self.set_aside(top).await?;
                    break;
                }
            }
        }
        let mut manifest = self.manifest.lock();
        manifest
            .directories
            .retain(|path| path.strip_prefix(top).is_none());
        Ok(())
    }

    /// Deleting a directory would delete what the server does not list, such as dot files on nginx.
    async fn set_aside(&self, path: &RemotePath) -> Result<()> {
        let name = format!(".remotefs-{}.old", hex::encode(rand::random::<[u8; 8]>()));
        let from = self.place.below(path);
        let to = self
            .place
            .below(&path.parent().unwrap_or_default().child(&name));
        let renamed = from.remote.rename_directory(&from.path, &to.path).await;
        renamed.map_err(|error| Diagnostic {
            detail:
                "A file needs its path, and the server cannot show that it is empty. Remove it \
                     on the host, or allow MOVE there, and apply again."
                    .to_owned(),
            ..from.cannot("move the directory")(error)
        })?;
        self.diagnostics.add(Diagnostic::warning(
            format!("the directory {} was moved to {}", from.url, to.url),
            "A file needed its path, and the server cannot show that it is empty. If it is, remove \
             it on the host.",
        ));
        Ok(())
    }
}

pub(super) fn left_in_place(url: &str, mut edited: Vec<RemotePath>) -> Diagnostic {
    edited.sort();
    Diagnostic::warning(
        format!("edited files are left in place in {url}"),
        format!(
            "The tree gives these up, but they hold other content than it wrote: {}. If nothing \
             else manages them, remove them by hand.",
            all_names(&edited)
        ),
    )
}

/// The work of a create or an update. It fills in `digest` and `changes`, if the plan could not.
pub(super) async fn copy(
    mut transfer: Transfer<'_>,
    owner: u64,
    prior: Option<&TreeModel>,
    state: &mut TreeModel,
) -> Result<()> {
    // A saved plan may be old. But if it says that a pinned source stays unread, that holds.
    if !(state.is_pinned() && state.digest.is_known()) {
        let stored_url = prior.and_then(|prior| prior.url.as_deref());
        let manifest = transfer.manifest.get_mut();
        refresh(
            transfer.place,
            stored_url,
            manifest,
            transfer.private.get_mut(),
        )
        .await?;
    }
    let pinned = match prior {
        Some(prior) => Source::still_pinned(prior, state, transfer.manifest.get_mut())?,
        None => None,
    };
    let source = match pinned {
        Some(source) => source,
        None => {
            let directory = SourceDir::find(state)?.expect("an apply knows its configuration");
            directory.scan().await?
        }
    };

    let changes = Changes::between(transfer.manifest.get_mut(), &source);
    if source.files.is_empty() {
        // The files on the host may be those of the tree that this one replaces.
        let may_empty_another = prior.is_none() && may_hold_files(&transfer).await;
        if state.is_pinned() || !changes.removed.is_empty() || may_empty_another {
            return Err(source::empty());
        }
    }
    let digest = digest_of(&source.files);
    if state
        .digest
        .known()
        .is_some_and(|planned| *planned != digest)
    {
        return Err(source::changed("source_dir"));
    }
    settle_claims(&transfer, owner, &source, &changes)?;

    if state.changes.is_unknown() {
        state.changes = Attr::Known(changes.giving(&digest));
    }
    state.digest = Attr::Known(digest);
    transfer.copy(&source, &changes).await
}

fn directories_of<'a>(files: impl IntoIterator<Item = &'a RemotePath>) -> BTreeSet<RemotePath> {
    files
        .into_iter()
        .flat_map(|file| file.ancestors().skip(1))
        .collect()
}

/// Returns the paths that `work` gives back.
async fn for_each<F: Future<Output = Result<Option<RemotePath>>>>(
    paths: Vec<RemotePath>,
    work: impl FnMut(RemotePath) -> F,
) -> Result<Vec<RemotePath>> {
    let outcomes = stream::iter(paths).map(work).buffer_unordered(AT_ONCE);
    let given_back: Vec<_> = outcomes.try_collect().await?;
    Ok(given_back.into_iter().flatten().collect())
}

/// The plan may have had to guess at the source's files.
fn settle_claims(
    transfer: &Transfer,
    owner: u64,
    source: &Source,
    changes: &Changes,
) -> Result<()> {
    let claims = transfer.claims;
    let claimant = Claimant {
        claims,
        url: &transfer.place.url,
    };
    for path in &changes.added {
        claims.check_unexpected(&claimant.url_of(path))?;
    }
    claimant.claim(source.files.keys(), owner)?;
    for path in transfer.manifest.lock().paths() {
        if !source.files.contains_key(path) {
            claims.withdraw(&claimant.url_of(path), owner);
        }
    }
    Ok(())
}

async fn may_hold_files(transfer: &Transfer<'_>) -> bool {
    let place = transfer.place;
    let members = place.remote.list(&place.path).await;
    match members {
        Ok(members) => members.is_some_and(|members| !members.is_empty()),
        Err(_) => !matches!(place.remote.stat(&place.path).await, Ok(None)),
    }
}
