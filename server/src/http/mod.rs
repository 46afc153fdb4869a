//! The parts of HTTP that every route needs: bodies, replies, headers and downloads.

mod access_log;
mod body;
pub(crate) mod conditions;
pub(crate) mod content_digest;
pub(crate) mod credentials;
pub(crate) mod download;
pub(crate) mod file_mode;
pub(crate) mod prefer;
pub(crate) mod reply;

pub(crate) use access_log::{LogLine, LoggedBody};
pub(crate) use body::{LimitedBody, Request, RequestBody, Tap};
pub(crate) use reply::{Body, Refusal, Response};
