//! Refuses an HTTP/1.1 request whose target has a `#`.
//!
//! hyper silently drops the fragment, so a careless client's `DELETE /d/#x` would delete `/d/`.
//! The fragment can be seen only in the raw bytes of the connection. Over HTTP/2 that would
//! take a second HPACK decoder, and its clients strip a fragment before they send.

mod filter;
mod http1;

pub(super) use filter::FragmentFilter;
