//! The insides of `terraform-provider-remotefs`. Its interface is the binary and its schema.
//!
//! Nothing here is promised to other crates. The public items exist for the binary and for the
//! conformance suite.

#![doc(hidden)]

mod arguments;
mod command;
mod digest;
mod endpoint;
mod framework;
mod plugin;
mod provider;
#[cfg(test)]
mod reference;
pub mod remote;
mod resource;

pub use command::main;
pub use provider::connect;
