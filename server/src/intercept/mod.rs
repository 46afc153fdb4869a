//! Faults, and the record of requests. Test mode and the testkit both use them.

mod fault;
mod interceptor;

pub use fault::Fault;
pub(crate) use fault::{Cut, Effect, cut_reply};
pub use interceptor::{Interceptor, RecordedRequest};
