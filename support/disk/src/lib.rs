//! Small files for davkeep: written so that they survive a crash, and read as editors save them.
//!
//! It serves davkeep's other packages, which name its exact version. It promises nothing to anyone
//! else.

pub mod durable;
mod error;
pub mod lock;
pub mod text;
pub mod versioned;

pub use error::{Error, Result};
