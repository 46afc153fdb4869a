//! Lets a new file overwrite the one that it replaces, and no other.
//!
//! Terraform shows an apply nothing by which to tell a replacement from a new file. So the right to
//! overwrite is passed on, as the digest of the old file:
//!
//! - A plan that creates a file where an object of its own state has one leaves a note. The next
//!   plan of a create takes it. That is the apply's, unless this plan is never applied.
//! - A delete that comes before the create keeps the file, and hands it over. It leaves a note too,
//!   because the object leaves the state even if the create never runs.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::time::timeout;

use super::compare::{HOST_TIMEOUT, sha512_on_host};
use super::model::FileModel;
use super::private_state::{Outline, PrivateState};
use crate::digest::{Digest, Salt};
use crate::endpoint::{Endpoints, LocationConfig};
use crate::resource::notes::{Note, Notes};

pub(super) struct Succession {
    endpoints: Arc<Endpoints>,
    notes: Arc<Notes>,
    by_url: Mutex<HashMap<String, Entry>>,
}

#[derive(Default)]
struct Entry {
    stored: Option<StoredFile>,
    /// A create is planned that may overwrite only its own file.
    has_successor: bool,
    handed_over: Option<Predecessor>,
}

/// A file that an object in the state has.
#[derive(Clone)]
pub(super) struct StoredFile {
    location: LocationConfig,
    pub(super) is_drifted: bool,
    /// A slow digest of what the host has, if the state holds one.
    digest: Option<Digest>,
}

/// The object that a replacement has deleted, while its file is still there.
pub(super) struct Predecessor {
    pub(super) state: FileModel,
    pub(super) private: PrivateState,
    /// The digest by which the new file knows it. `None` if that may overwrite any file.
    pub(super) digest: Option<Digest>,
}

impl StoredFile {
    pub(super) fn new(state: &FileModel, private: &PrivateState) -> Self {
        let is_drifted = state.is_drifted();
        let digest = private.digest.clone();
        Self {
            location: state.location(),
            is_drifted,
            digest: digest.filter(|digest| digest.salt().is_some() && !is_drifted),
        }
    }
}

impl Succession {
    pub(super) fn new(endpoints: &Arc<Endpoints>, notes: &Arc<Notes>) -> Self {
        Self {
            endpoints: Arc::clone(endpoints),
            notes: Arc::clone(notes),
            by_url: Mutex::default(),
        }
    }

    /// Says that the state has this file. If its object keeps it, a create there fails the plan.
    pub(super) async fn add_stored(&self, state: &FileModel, private: &PrivateState) {
        let Some(url) = state.url.known().filter(|_| !private.foreign) else {
            return;
        };
        let stored = StoredFile::new(state, private);
        let has_successor = self.change(url, |entry| {
            entry.stored = Some(stored.clone());
            entry.has_successor
        });
        if has_successor {
            self.note_replacement(url, &stored).await;
        }
    }

    pub(super) fn stored(&self, url: &str) -> Option<StoredFile> {
        self.change(url, |entry| entry.stored.clone())
    }

    /// Plans a create that may overwrite only its own file. Returns the digest of that file.
    pub(super) async fn add_successor(&self, url: &str) -> Option<Digest> {
        let (stored, handed_over) = self.change(url, |entry| {
            entry.has_successor = true;
            let handed_over = entry.handed_over.as_ref();
            (
                entry.stored.clone(),
                handed_over.and_then(|it| it.digest.clone()),
            )
        });
        if handed_over.is_some() {
            return handed_over;
        }
        if let Some(stored) = stored {
            return self.note_replacement(url, &stored).await;
        }
        let planned = self.notes.take(url, is_from_a_plan);
        let mut notes = planned.into_iter().chain(self.notes.read(url));
        notes.find_map(|note| match note {
            Note::Replaced(digest) | Note::Left(digest) => Some(digest),
            _ => None,
        })
    }

    /// The SHA-256 of a file that the last plan has taken from a tree.
    pub(super) fn take_from_tree(&self, url: &str) -> Option<String> {
        match self
            .notes
            .take(url, |it| matches!(it, Note::Given(_)))
            .pop()
        {
            Some(Note::Given(sha256)) => Some(sha256),
            _ => None,
        }
    }

    /// For a create whose URL is not known yet. Its apply must not find the note of an older plan.
    pub(super) fn drop_old_plans(&self, path: &str) {
        for url in self.notes.urls().iter().filter(|url| url.ends_with(path)) {
            self.notes.take(url, is_from_a_plan);
        }
    }

    pub(super) fn hand_over(&self, url: &str, predecessor: Predecessor) {
        if let Some(digest) = &predecessor.digest {
            self.notes.leave(url, Note::Left(digest.clone()));
        }
        self.change(url, |entry| entry.handed_over = Some(predecessor));
    }

    pub(super) fn take_over(&self, url: &str) -> Option<Predecessor> {
        self.change(url, |entry| entry.handed_over.take())
    }

    /// The old file is overwritten, or is back in the state.
    pub(super) fn finish(&self, url: &str, digest: Digest) {
        self.notes.remove(url, &Note::Left(digest));
    }

    /// A slow digest of what the host has now.
    pub(super) async fn digest_of(&self, stored: &StoredFile) -> Option<Digest> {
        if stored.digest.is_some() {
            return stored.digest.clone();
        }
        let place = self.endpoints.find(&stored.location).ok()??;
        let sha512 = timeout(HOST_TIMEOUT, sha512_on_host(&place)).await;
        let sha512 = sha512.ok()?.ok()??;
        Some(Digest::of(&sha512, Some(&Salt::random())).await)
    }

    async fn note_replacement(&self, url: &str, stored: &StoredFile) -> Option<Digest> {
        let digest = self.digest_of(stored).await?;
        self.notes.leave(url, Note::Replaced(digest.clone()));
        Some(digest)
    }

    fn change<T>(&self, url: &str, change: impl FnOnce(&mut Entry) -> T) -> T {
        change(self.by_url.lock().entry(url.to_owned()).or_default())
    }
}

/// The deletes that wait for their creates, because the plan did not know the new URL.
///
/// If that turns out to be the old one, the file must never have been absent. Terraform does not
/// say which create belongs to which delete. So the deletes whose plans look alike wait together,
/// until as many creates have fitted those plans.
#[derive(Default)]
pub(super) struct Postponed(Mutex<Vec<Group>>);

struct Group {
    outline: Outline,
    urls: Vec<String>,
    creates: usize,
}

impl Postponed {
    pub(super) fn add(&self, outline: Outline, url: String) {
        let mut groups = self.0.lock();
        match groups.iter_mut().find(|group| group.outline == outline) {
            Some(group) => group.urls.push(url),
            None => groups.push(Group {
                outline,
                urls: vec![url],
                creates: 0,
            }),
        }
    }

    /// Counts a file that was created. Returns the URLs that wait no longer.
    pub(super) fn count(&self, created: &FileModel) -> Vec<String> {
        let mut groups = self.0.lock();
        let is_complete = |group: &mut Group| {
            group.creates += usize::from(group.outline.fits(created));
            group.creates >= group.urls.len()
        };
        let complete = groups.extract_if(.., is_complete);
        complete.flat_map(|group| group.urls).collect()
    }
}

fn is_from_a_plan(note: &Note) -> bool {
    matches!(note, Note::Replaced(_))
}
