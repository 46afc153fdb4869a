//! Faults, and the record of requests. Test mode and the testkit both use them.

mod cut;
mod fault;
mod interceptor;
mod record;

pub(crate) use cut::cut_reply;
pub use fault::{Cut, Effect, Fault};
pub use interceptor::Interceptor;
pub use record::RecordedRequest;
