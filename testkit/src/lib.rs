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

#![cfg_attr(not(unix), allow(dead_code, reason = "Windows has only the leak scan"))]

mod error;
mod leaks;
mod module;
mod state;

pub use error::{Error, Result, Skipped};
pub use leaks::{Leak, LeakKind, Report, Scan, Secret};
pub use state::{Resource, State};

#[cfg(unix)]
mod bed;
#[cfg(unix)]
mod builder;
#[cfg(unix)]
mod cli;
#[cfg(unix)]
mod group;
#[cfg(unix)]
mod instance;
#[cfg(unix)]
mod listen;
#[cfg(unix)]
#[doc(hidden)]
pub mod module_test;
#[cfg(unix)]
mod outcome;
#[cfg(unix)]
mod plan;
#[cfg(unix)]
mod runner;
#[cfg(unix)]
mod server;
#[cfg(unix)]
mod step;
#[cfg(unix)]
mod wire;

/// The server on its own, for tests that need no Terraform.
#[cfg(unix)]
pub use davkeep::{Connection, Server, intercept::Fault};
#[cfg(unix)]
pub use {
    bed::Bed,
    builder::Builder,
    cli::Cli,
    outcome::{Action, Diagnostic, Outcome, Request},
    plan::{Change, Plan},
    runner::Running,
    server::TestServer,
    step::Step,
    wire::Wire,
};
