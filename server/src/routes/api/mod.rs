//! `/.davkeep/` on the mTLS listener.

mod call;
mod dispatch;
mod health;
mod identities;
mod links;

pub(super) use dispatch::handle;
