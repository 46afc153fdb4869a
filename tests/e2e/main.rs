//! Every end-to-end scenario, in one test binary.

mod provider;
mod server;
mod tools;
