//! The versioned JSON that Terraform stores for us.

use std::ops::Not;

use davkeep_disk::versioned::{self, Unreadable};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};

use crate::endpoint::ConnectedPlace;
use crate::framework::{Diagnostic, Result};

const ISSUED_FORMAT: u32 = 1;

/// The private state of a link or an identity. The field names are part of the stored format.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Issued {
    /// The origin of the server that made it, and so can revoke it.
    pub(super) server: Option<String>,
    /// Set from the import of an identity until its first update.
    #[serde(skip_serializing_if = "Not::not")]
    pub(super) imported: bool,
    /// A refresh has found the identity revoked. A restore can make the server forget that.
    #[serde(skip_serializing_if = "Not::not")]
    pub(super) revoked: bool,
}

impl Issued {
    pub(super) fn by(place: &ConnectedPlace) -> Self {
        Self {
            server: Some(place.origin.clone()),
            ..Self::default()
        }
    }

    pub(super) fn decode(private: &[u8]) -> Result<Self> {
        read(private, ISSUED_FORMAT)
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        versioned::write(self, ISSUED_FORMAT).into()
    }
}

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
