//! What runs on a host, against the real server.

pub(crate) mod fleet;
