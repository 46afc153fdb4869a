//! `/.davkeep/` on the mTLS listener.

mod call;
mod dispatch;
mod health;
mod identities;
mod links;
mod restore;
mod test_mode;

pub(super) use dispatch::handle;
