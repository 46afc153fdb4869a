//! Stands between the CLI and each provider, and learns the secrets of a run by itself.

mod calls;
mod relay;
mod rules;
mod schema;

pub(crate) use relay::{Launch, REATTACH, Relay};
pub(crate) use rules::Secrets;
