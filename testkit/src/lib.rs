//! Drives the real Terraform and OpenTofu against a real mTLS WebDAV server, in throwaway folders.
//!
//! A scenario is a folder of `.tf` files, and a test is a list of steps. This one needs the
//! provider and a CLI on `PATH`; the guide is `docs/testkit.md`.
//!
//! ```no_run
//! use davkeep_testkit::{Bed, Fault};
//!
//! let bed = Bed::builder("keepers").intercept().start()?;
//! bed.apply([("round", "1")])?;
//! let first = bed.server().read("/secret")?;
//!
//! bed.wire().inject(Fault::lost_reply().on("PUT"));
//! bed.apply([("round", "2")])?.assert_replaces("remotefs_file.secret");
//!
//! bed.assert_nowhere_stored(&first);
//! # Ok::<(), davkeep_testkit::Error>(())
//! ```

mod bed;
mod builder;
mod cli;
mod error;
mod instance;
mod leaks;
mod mirror;
mod outcome;
mod plan;
mod request;
mod runner;
mod scenario;
mod server;
mod skipped;
mod state;
mod step;
mod wire;

pub use bed::Bed;
pub use builder::Builder;
pub use cli::Cli;
/// The server on its own, for tests that need no Terraform.
pub use davkeep::{Connection, Server};
pub use error::{Error, Result};
pub use leaks::{Leak, Report, Scan, Secret};
pub use outcome::{Action, Diagnostic, Outcome};
pub use plan::{Change, Plan};
pub use request::Request;
pub use runner::Running;
pub use server::TestServer;
pub use skipped::Skipped;
pub use state::{Resource, State};
pub use step::Step;
pub use wire::{Fault, Wire};
