//! `resource "remotefs_tree"`.

mod changes;
mod manifest;
mod model;
mod refresh;
mod resource;
mod source;
mod sync;

pub(crate) use resource::Tree;

/// How many files are transferred at once.
const AT_ONCE: usize = 16;
