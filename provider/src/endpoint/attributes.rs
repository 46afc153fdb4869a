//! The rules that the attributes of all endpoint blocks follow.

use crate::framework::{Attr, BlockKind, Declaration, Model, optional, refused};

const USE_CREDENTIALS: &str = concat!(
    "A secret cannot stand in this block: Terraform would have to store it to refresh or destroy. ",
    r#"Put it in the provider's credentials, and name the entry here:

  provider "remotefs" {
    credentials = {
      backup = { username = "deploy", password = var.password }
    }
  }

  webdav = { base_url = "https://backup.example.test", credentials = "backup" }"#
);

/// Declares `webdav`, `sftp` or `credentials`.
///
/// Terraform can hide only the whole of a dynamic attribute. It is hidden where it may hold a secret.
pub(super) fn endpoint_block<T>(block: BlockKind, description: &'static str) -> Declaration<T> {
    let declaration = optional(description).dynamic();
    if may_hold_secrets(block) {
        declaration.sensitive()
    } else {
        declaration
    }
}

pub(super) fn secret(block: BlockKind, description: &'static str) -> Declaration<String> {
    if may_hold_secrets(block) {
        optional(description).sensitive()
    } else {
        refused(USE_CREDENTIALS).sensitive()
    }
}

/// Declares the mark in a block that an import has made of its id, and that did not reach the host.
pub(super) fn unverified(block: BlockKind) -> Declaration<bool> {
    refused(
        "It marks an import that could not reach its host. \
         Remove it, and give the block what the host needs, such as host_key.",
    )
    .only_if(block == BlockKind::Resource)
}

/// Terraform stores the other kinds of block.
fn may_hold_secrets(block: BlockKind) -> bool {
    matches!(block, BlockKind::Provider | BlockKind::Ephemeral)
}

/// Whether an attribute is null, or every attribute of a group is.
pub(super) fn is_left_out<T: Default + PartialEq>(attributes: &T) -> bool {
    *attributes == T::default()
}

/// Fills in an attribute, or a whole group, if it is left out.
///
/// A group holds the ways to say one thing, such as a key's text and its path.
pub(super) fn inherit<T: Clone + Default + PartialEq>(attributes: &mut T, source: &T) {
    if is_left_out(attributes) {
        attributes.clone_from(source);
    }
}

/// The attributes of a block. If the block is null or unknown, so is each of them.
pub(super) fn fields_of<M: Model>(block: &Attr<M>) -> M {
    match block {
        Attr::Known(block) => block.clone(),
        Attr::Null => M::default(),
        Attr::Unknown => M::unknown(),
    }
}
