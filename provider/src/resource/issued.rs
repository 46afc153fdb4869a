//! The private state of a link or an identity. The field names are part of the stored format.

use std::ops::Not;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::endpoint::Place;
use crate::framework::{Diagnostic, Result};

const FORMAT: u64 = 1;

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
    pub(super) fn by(place: &Place) -> Self {
        Self {
            server: Some(place.origin.clone()),
            ..Self::default()
        }
    }

    /// Terraform drops the private state of a tainted object, so `private` may be empty.
    pub(super) fn decode(private: &[u8]) -> Result<Self> {
        let stored: Value = serde_json::from_slice(private).unwrap_or_default();
        match stored["format"].as_u64() {
            Some(format) if format > FORMAT => Err(Diagnostic::error(
                format!("this resource's private state has format {format}"),
                format!("This provider knows format {FORMAT}, and left it as it is. Upgrade it."),
            )),
            _ => Ok(serde_json::from_value(stored).unwrap_or_default()),
        }
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        let mut stored = serde_json::to_value(self).expect("the private state is plain data");
        stored["format"] = FORMAT.into();
        stored.to_string().into()
    }
}
