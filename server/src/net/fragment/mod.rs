//! Refuses a request whose target has a `#`.
//!
//! hyper silently drops the fragment, so a careless client's `DELETE /d/#x` would delete `/d/`.
//! The fragment can be seen only in the raw bytes of the connection.

mod filter;
mod http1;
mod http2;

pub(super) use filter::FragmentFilter;
