//! Every end-to-end scenario, in one test binary.

mod conformance;
mod docs;

mod formats;
mod hosts;
mod interop;
mod provider;
mod release;
mod remote_host;
mod server;
mod testkit;
mod tools;
mod upgrades;
