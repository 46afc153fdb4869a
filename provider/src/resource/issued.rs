//! The private state of a link or an identity. The field names are part of the stored format.

use std::ops::Not;

use davkeep_disk::versioned;
use serde::{Deserialize, Serialize};

use super::stored;
use crate::endpoint::ConnectedPlace;
use crate::framework::Result;

const FORMAT: u32 = 1;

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
        stored::read(private, FORMAT)
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        versioned::write(self, FORMAT).into()
    }
}
