//! Old versions of served files, as plain files in the state folder.
//!
//! Those of `/a/b` are in `history/a/b/`. Their names start like the store's own, so no served
//! file's folder can be in their way.

mod keeping;
mod versions;

pub(crate) use keeping::Kept;
pub(crate) use versions::History;
pub use versions::Version;
