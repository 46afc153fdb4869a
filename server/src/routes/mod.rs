//! Each route turns a request into calls of the layers below, and their errors into a status.

mod api;
mod arrival;
mod audited;
mod authentication;
mod boot;
mod context;
mod dav;
mod est;
mod good_configs;
mod held;
mod intercepted;
mod peer;
mod refusals;
mod router;
mod status;

pub(crate) use arrival::respond;
pub(crate) use context::{Context, Settings};
pub(crate) use good_configs::GoodConfigs;
pub(crate) use intercepted::HangUp;
pub(crate) use peer::{ListenerKind, Peer};
pub(crate) use status::Status;
