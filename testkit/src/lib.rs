//! Drives the real Terraform and OpenTofu against a real mTLS WebDAV server, in throwaway folders.

mod bed;
mod builder;
mod cli;
mod error;
mod leaks;
mod outcome;
mod plan;
mod runner;
mod server;
mod state;
mod step;
mod wire;

pub use bed::Bed;
pub use builder::Builder;
pub use cli::Cli;
pub use error::{Error, Result};
pub use leaks::{Leak, Secret};
pub use outcome::{Action, Diagnostic, Outcome};
pub use plan::{Change, Plan};
pub use runner::Running;
pub use server::TestServer;
pub use state::{Resource, State};
pub use step::Step;
pub use wire::{Fault, Request, Wire};
