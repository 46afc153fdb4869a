//! Faults, and the record of requests. Test mode and the testkit both use them.

mod fault;
mod interceptor;

pub(crate) use fault::cut_reply;
pub use fault::{Cut, Effect, Fault};
pub use interceptor::{Interceptor, RecordedRequest};
