//! `resource "remotefs_tree"`.

mod apply;
mod changes;
mod claimant;
mod exclude;
mod manifest;
mod model;
mod obstacles;
mod plan;
mod refresh;
mod resource;
mod source;
mod sync;

pub(crate) use resource::Tree;

/// How many files are transferred at once.
const AT_ONCE: usize = 16;
