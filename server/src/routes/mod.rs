//! Each route turns a request into calls of the layers below, and their errors into a status.

mod api;
mod audited;
mod authentication;
mod boot;
mod context;
mod dav;
mod delivery;
mod est;
mod folder_state;
mod held;
mod intercepted;
mod local;
mod refusals;
mod router;
mod status;

pub(crate) use context::{Context, GoodConfigs, ListenerKind, Peer, Settings};
pub(crate) use intercepted::HangUp;
pub(crate) use router::respond;
pub(crate) use status::Status;
