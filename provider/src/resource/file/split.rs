//! Refuses a plan that would split one secret in two.
//!
//! A generated value is new at each run. If two pinned files take it, and only one of them is
//! written, they differ from then on, and no later plan shows it.

use std::collections::HashMap;
use std::sync::Arc;

use memchr::memmem;
use parking_lot::Mutex;
use sha2::Digest as _;

use super::private_state::PrivateState;
use crate::framework::{Diagnostic, Result};

/// Shorter values are too likely to be in another text by chance.
const MIN_LENGTH: usize = 16;

const ADVICE: &str = r#"They would hold different secrets. Write a generated value to one pinned file, and let every other file read it from there, with no content_version or keepers of its own:

  ephemeral "remotefs_file" "origin" {
    path     = remotefs_file.origin.path
    revision = remotefs_file.origin.revision
  }

  inline_content = ephemeral.remotefs_file.origin.content

If you supply the value yourself, change the version of both files."#;

/// The inline content that this run offers to each pinned file, by the file's name.
#[derive(Default)]
pub(super) struct SplitGuard(Mutex<HashMap<String, Arc<Offer>>>);

struct Offer {
    name: String,
    value: Vec<u8>,
    /// What the file keeps. `None` if the value is written to it.
    kept: Option<PrivateState>,
}

impl SplitGuard {
    pub(super) async fn add_written(&self, name: &str, value: Vec<u8>) -> Result<()> {
        self.add(name, value, None).await
    }

    pub(super) async fn add_kept(
        &self,
        name: &str,
        value: Vec<u8>,
        kept: &PrivateState,
    ) -> Result<()> {
        self.add(name, value, Some(kept.clone())).await
    }

    async fn add(&self, name: &str, value: Vec<u8>, kept: Option<PrivateState>) -> Result<()> {
        if value.trim_ascii().len() < MIN_LENGTH {
            return Ok(());
        }
        let name = name.to_owned();
        let offer = Arc::new(Offer { name, value, kept });
        let others: Vec<Arc<Offer>> = {
            let mut offers = self.0.lock();
            offers.insert(offer.name.clone(), Arc::clone(&offer));
            let is_opposite = |other: &&Arc<Offer>| other.kept.is_some() != offer.kept.is_some();
            offers.values().filter(is_opposite).cloned().collect()
        };
        for other in others.iter().filter(|other| other.overlaps(&offer)) {
            for (kept, written) in [(&offer, other), (other, &offer)] {
                if kept.keeps_other_content().await {
                    let summary = format!(
                        "{} would get a new secret, while {} keeps its old one",
                        written.name, kept.name
                    );
                    return Err(Diagnostic::error(summary, ADVICE));
                }
            }
        }
        Ok(())
    }
}

impl Offer {
    /// Whether one value holds the other.
    fn overlaps(&self, other: &Self) -> bool {
        let (one, other) = (self.value.trim_ascii(), other.value.trim_ascii());
        memmem::find(one, other).is_some() || memmem::find(other, one).is_some()
    }

    async fn keeps_other_content(&self) -> bool {
        let Some(kept) = &self.kept else {
            return false;
        };
        let sha512 = sha2::Sha512::digest(&self.value).into();
        !kept.secret_matches(&sha512).await
    }
}
