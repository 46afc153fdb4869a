//! What one tree says to the table of claims, and asks of it.

use std::collections::BTreeSet;

use super::manifest::Manifest;
use crate::framework::Result;
use crate::remote::RemotePath;
use crate::resource::claims::{Claim, Claims};

pub(super) struct Claimant<'a> {
    pub(super) claims: &'a Claims,
    /// The tree's own.
    pub(super) url: &'a str,
}

impl Claimant<'_> {
    /// Marks the files that another resource has claimed. Returns whether another object has any
    /// of them, claimed or not.
    pub(super) fn refreshed(&self, manifest: &mut Manifest) -> bool {
        let mut is_contested = false;
        let mut shared = BTreeSet::new();
        for path in manifest.paths() {
            let url = self.url_of(path);
            is_contested |= self.claims.is_contested(&url);
            if let Some(sha256) = manifest.files.get(path) {
                self.claims.set_tree_digest(&url, sha256);
            }
            if self.claims.refreshed(&url) {
                shared.insert(path.clone());
            }
        }
        manifest.shared = shared;
        is_contested
    }

    /// Returns whether another object has any of these files, and so may delete it.
    pub(super) fn claim<'p>(
        &self,
        paths: impl IntoIterator<Item = &'p RemotePath>,
        owner: u64,
    ) -> Result<bool> {
        let mut is_contested = false;
        for path in paths {
            let url = self.url_of(path);
            self.claims.claim(&url, Claim::Owned(owner))?;
            is_contested |= self.claims.is_contested(&url);
        }
        Ok(is_contested)
    }

    /// Returns those that another resource has claimed.
    pub(super) fn release<'p>(
        &self,
        paths: impl IntoIterator<Item = &'p RemotePath>,
    ) -> BTreeSet<RemotePath> {
        let paths = paths.into_iter();
        let claimed = paths.filter(|path| self.claims.release(&self.url_of(path)));
        claimed.cloned().collect()
    }

    pub(super) fn url_of(&self, path: &RemotePath) -> String {
        format!("{}{}", self.url, path.to_url())
    }
}
