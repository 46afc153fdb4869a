//! Reads the versioned JSON that Terraform stores for us.

use davkeep_disk::versioned::{self, Unreadable};
use serde::de::{DeserializeOwned, IgnoredAny};

use crate::framework::{Diagnostic, Result};

/// Terraform drops the private state of a tainted object, so `json` may be empty.
pub(super) fn read<T: Default + DeserializeOwned>(json: &[u8], known: u32) -> Result<T> {
    if json.is_empty() {
        return Ok(T::default());
    }
    versioned::read(json, known).map_err(explain)
}

/// For JSON of which nothing else is needed.
pub(super) fn refuse_newer(json: &[u8], known: u32) -> Result<()> {
    match versioned::read::<IgnoredAny>(json, known) {
        Err(error @ Unreadable::Newer { .. }) => Err(explain(error)),
        _ => Ok(()),
    }
}

fn explain(error: Unreadable) -> Diagnostic {
    let advice = match error {
        Unreadable::Newer { .. } => "The state was left as it is. Upgrade the provider.",
        Unreadable::Damaged(_) => {
            "Remove the resource with `terraform state rm`, and import or create it again."
        }
    };
    Diagnostic::error(format!("this resource's state {error}"), advice)
}
