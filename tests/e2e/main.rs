//! Every end-to-end scenario, in one test binary.

mod conformance;
mod docs;
mod embedding;
mod formats;
mod hosts;
mod interop;
mod provider;
mod remote_host;
mod scripts;
mod server;
mod testkit;
