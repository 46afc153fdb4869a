//! Which files the resources of one run keep, create and give up.
//!
//! Terraform plans the objects of a run in any order, and applies them in a new process that sees
//! only those which change. So whichever of two objects comes second has to pass on that they meet:
//!
//! - One that is refreshed or released second learns that the URL is claimed. It puts that into its
//!   private state, which reaches its delete.
//! - One that claims second learns that the URL is released, and plans an update. Terraform starts
//!   that update before it deletes a deposed object, and the plan of the update claims again.
//! - Either way a note is left, for the orders that Terraform does not promise.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;

use super::notes::{Note, Notes};
use crate::framework::{Diagnostic, Result};
use crate::remote::Sha512;

/// The wait needs a limit, because Terraform never plans some objects, such as a tainted one.
const MAX_WAIT: Duration = Duration::from_secs(10);

pub(crate) struct Claims {
    by_url: watch::Sender<HashMap<String, Entry>>,
    notes: Arc<Notes>,
    /// The URLs of the trees that learn their files only at apply, each with a final slash.
    open_folders: Mutex<Vec<String>>,
}

/// What a resource puts at a URL.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Claim {
    /// No other resource may have the URL.
    Exclusive,
    /// Another may, if it has the same content, which this digest stands for.
    Shared(Sha512),
    /// No other resource may have the URL, but the tree that has this number may claim it again.
    Owned(u64),
}

#[derive(Default)]
struct Entry {
    claim: Option<Claim>,
    is_stored: bool,
    /// The SHA-256 of what a tree has written here.
    tree_digest: Option<String>,
    is_released: bool,
    /// An earlier run has noted that the URL is wanted.
    is_noted: bool,
    /// How many objects are refreshed, and not yet planned.
    unplanned: usize,
}

impl Claims {
    pub(crate) fn new(notes: &Arc<Notes>) -> Self {
        Self {
            by_url: watch::Sender::default(),
            notes: Arc::clone(notes),
            open_folders: Mutex::default(),
        }
    }

    /// A refresh calls this for each file that its object still has. Returns whether another
    /// stored object has claimed it.
    ///
    /// Only a plan refreshes, so the notes of earlier plans are outdated now.
    pub(super) fn refreshed(&self, url: &str) -> bool {
        self.notes.take(url, |_| true);
        self.change(url, |entry| {
            entry.unplanned += 1;
            // A destroy starts with an ordinary plan, and never makes what that plan creates.
            std::mem::replace(&mut entry.is_stored, true) && entry.claim.is_some()
        })
    }

    /// A plan calls this for each file that its resource keeps or creates. The second plan of a
    /// replacement must not call it again.
    pub(super) fn claim(&self, url: &str, claim: Claim) -> Result<()> {
        let is_released = self.change(url, |entry| {
            let is_owned = matches!(claim, Claim::Owned(_));
            if is_owned && entry.claim == Some(claim) {
                return Ok(false);
            }
            entry.unplanned = entry.unplanned.saturating_sub(1);
            match entry.claim.replace(claim) {
                Some(other) if other != claim || claim == Claim::Exclusive => Err(conflict(url)),
                _ => Ok(entry.is_released || is_owned && entry.unplanned > 0),
            }
        })?;
        if self
            .open_folders
            .lock()
            .iter()
            .any(|it| url.starts_with(it))
        {
            self.note_file(url, claim);
        }
        if is_released {
            self.note_wanted(url);
        }
        Ok(())
    }

    /// A plan calls this for each file that its object gives up. Returns whether another object
    /// has claimed it.
    ///
    /// It takes an earlier run's note, which thus counts only if this run is the apply.
    pub(super) fn release(&self, url: &str) -> bool {
        self.take_note(url);
        let is_claimed = self.change(url, |entry| {
            entry.unplanned = entry.unplanned.saturating_sub(1);
            entry.is_released = true;
            entry.claim.is_some()
        });
        if is_claimed {
            self.note_wanted(url);
        }
        is_claimed
    }

    /// Whether another object gives this claimed file up. If so, the claimant must plan an update.
    pub(super) async fn is_released(&self, url: &str) -> bool {
        let mut changes = self.by_url.subscribe();
        let all_planned = changes.wait_for(|all| all.get(url).is_none_or(|it| it.unplanned == 0));
        drop(tokio::time::timeout(MAX_WAIT, all_planned).await);
        // One that is never planned, such as a tainted tree, releases nothing and still deletes.
        let is_released = self.is_contested(url);
        if is_released {
            self.note_wanted(url);
        }
        is_released
    }

    /// An apply asks this before it deletes a file. It uses the note up.
    pub(super) fn is_wanted(&self, url: &str) -> bool {
        self.take_note(url);
        let is_wanted = self.change(url, |entry| entry.is_noted || entry.claim.is_some());
        if is_wanted {
            self.notes.remove(url, &Note::Wanted);
        }
        is_wanted
    }

    /// Whether an object has this file that has not claimed it. Nobody may share a tree's file, so
    /// the tree need not wait for that object's plan: it gives the file up, or it fails.
    pub(super) fn is_contested(&self, url: &str) -> bool {
        let all = self.by_url.borrow();
        all.get(url)
            .is_some_and(|it| it.is_released || it.unplanned > 0)
    }

    /// Takes back a tree's claim of a file that its source turns out not to have.
    pub(super) fn withdraw(&self, url: &str, owner: u64) {
        self.change(url, |entry| {
            entry.claim.take_if(|claim| *claim == Claim::Owned(owner));
        });
    }

    /// The plan of a tree calls this if only the apply will know its files. That apply does not see
    /// an unchanged `remotefs_file` in the tree's directory, so each leaves a note.
    pub(super) fn expect_files_in(&self, folder_url: &str) {
        let start = format!("{folder_url}/");
        self.open_folders.lock().push(start.clone());
        for (url, entry) in self.by_url.borrow().iter() {
            if let Some(claim) = entry.claim.filter(|_| url.starts_with(&start)) {
                self.note_file(url, claim);
            }
        }
    }

    /// The apply of a tree calls this for each file that it adds. It uses the note up.
    pub(super) fn check_unexpected(&self, url: &str) -> Result<()> {
        let noted = self.notes.take(url, |note| matches!(note, Note::Claimed));
        if noted.is_empty() {
            return Ok(());
        }
        Err(conflict(url))
    }

    /// A tree's refresh calls this for each of its files, which a pinned file may then take over.
    pub(super) fn set_tree_digest(&self, url: &str, sha256: &str) {
        self.change(url, |entry| entry.tree_digest = Some(sha256.to_owned()));
    }

    /// Whether the plan passes this file from one resource to another.
    pub(super) fn is_handed_on(&self, url: &str) -> bool {
        self.take_note(url);
        self.change(url, |entry| entry.is_noted || entry.is_released)
    }

    fn note_wanted(&self, url: &str) {
        self.notes.leave(url, Note::Wanted);
        let given = self.change(url, |entry| match entry.claim {
            Some(Claim::Exclusive) => entry.tree_digest.clone(),
            _ => None,
        });
        if let Some(sha256) = given {
            self.notes.leave(url, Note::Given(sha256));
        }
    }

    fn note_file(&self, url: &str, claim: Claim) {
        if !matches!(claim, Claim::Owned(_)) {
            self.notes.leave(url, Note::Claimed);
        }
    }

    fn take_note(&self, url: &str) {
        let noted = self.notes.take(url, |note| matches!(note, Note::Wanted));
        if !noted.is_empty() {
            self.change(url, |entry| entry.is_noted = true);
        }
    }

    fn change<T>(&self, url: &str, change: impl FnOnce(&mut Entry) -> T) -> T {
        let mut outcome = None;
        self.by_url.send_modify(|all| {
            outcome = Some(change(all.entry(url.to_owned()).or_default()));
        });
        outcome.expect("send_modify has called the closure")
    }
}

fn conflict(url: &str) -> Diagnostic {
    Diagnostic::error(
        format!("two resources write {url}"),
        "One would overwrite the other. Remove one of them or give it another path. If one is a \
         remotefs_tree, add the file to its exclude.",
    )
    .with_way_to_destroy()
}
