//! The rules that the attributes of all endpoint blocks follow.

use crate::framework::{Attr, BlockKind, Declaration, Model, optional};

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

/// Declares an attribute that people write when they mean `$right`, so that it is refused. The CLI
/// would silently drop a key that is not in the schema.
macro_rules! misspelling_of {
    ($right:literal) => {
        $crate::framework::optional(concat!("Always an error. Use `", $right, "`."))
            .checked::<()>(|_| Err(concat!("This attribute is called ", $right, ".").to_owned()))
    };
}
pub(super) use misspelling_of;

/// Declares a secret. It is refused in the kinds of block that Terraform stores.
pub(super) fn secret(block: BlockKind, description: &'static str) -> Declaration<String> {
    let refused = optional(
        "Always an error here. Put it in the provider's `credentials`, and name that entry.",
    )
    .checked::<()>(|_| Err(USE_CREDENTIALS.to_owned()));
    match block {
        BlockKind::Provider | BlockKind::Ephemeral => optional(description).sensitive(),
        BlockKind::Resource => refused.write_only(),
        BlockKind::DataSource => refused.sensitive(),
    }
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
