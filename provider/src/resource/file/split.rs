//! Refuses a plan that would split one secret in two.
//!
//! A generated value is new at each run. If a pinned file keeps its old one while another file is
//! written, the two differ from then on.

use std::collections::HashMap;
use std::sync::Arc;

use memchr::memmem;
use parking_lot::Mutex;
use sha2::Digest as _;

use super::model::FileModel;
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

If you supply the value yourself, change the version of each pinned file that has it."#;

/// The inline content that this run offers to each pinned or written file, by the file's name.
#[derive(Default)]
pub(super) struct SplitGuard(Mutex<HashMap<String, Arc<Offer>>>);

struct Offer {
    name: String,
    value: Vec<u8>,
    is_pinned: bool,
    /// What the file keeps. `None` if the value is written to it.
    kept: Option<PrivateState>,
}

impl SplitGuard {
    pub(super) async fn add_written(&self, file: &FileModel, value: Vec<u8>) -> Result<()> {
        self.add(file, value, None).await
    }

    pub(super) async fn add_kept(
        &self,
        file: &FileModel,
        value: Vec<u8>,
        kept: &PrivateState,
    ) -> Result<()> {
        self.add(file, value, Some(kept.clone())).await
    }

    async fn add(
        &self,
        file: &FileModel,
        value: Vec<u8>,
        kept: Option<PrivateState>,
    ) -> Result<()> {
        if value.trim_ascii().len() < MIN_LENGTH {
            return Ok(());
        }
        let offer = Arc::new(Offer {
            name: file.planned_name(),
            value,
            is_pinned: file.is_pinned(),
            kept,
        });
        let others: Vec<Arc<Offer>> = {
            let mut offers = self.0.lock();
            offers.insert(offer.name.clone(), Arc::clone(&offer));
            let is_opposite = |other: &&Arc<Offer>| other.kept.is_some() != offer.kept.is_some();
            offers.values().filter(is_opposite).cloned().collect()
        };
        for other in &others {
            for (kept, written) in [(&offer, other), (other, &offer)] {
                if kept.kept.is_some()
                    && written.shares_with(kept)
                    && kept.keeps_other_content().await
                {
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
    /// A tracked file that is only a part of a pinned one is most likely no secret, such as a CA.
    fn shares_with(&self, kept: &Self) -> bool {
        let (written, kept) = (self.value.trim_ascii(), kept.value.trim_ascii());
        let holds = |text: &[u8], part: &[u8]| memmem::find(text, part).is_some();
        holds(written, kept) || (self.is_pinned && holds(kept, written))
    }

    async fn keeps_other_content(&self) -> bool {
        let Some(kept) = &self.kept else {
            return false;
        };
        let sha512 = sha2::Sha512::digest(&self.value).into();
        !kept.secret_matches(&sha512).await
    }
}
