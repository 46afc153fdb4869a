//! What runs on a host: it enrols, renews its certificate, and pulls files.
//!
//! It serves the `davkeep` binary, which names its exact version. It promises nothing to anyone
//! else.

mod failure;
pub mod identity;
pub mod pull;
