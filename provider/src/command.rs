//! The command line: a plugin when Terraform starts it, and an installer when a person does.

use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use clap::Parser;

use crate::arguments::Command;
use crate::remote::CLEANUP_TASKS;
use crate::{install, plugin, provider};

/// The CLI kills a plugin that takes two seconds to end.
const CLEANUP_TIMEOUT: Duration = Duration::from_millis(1400);

/// The whole program.
pub fn main() -> ExitCode {
    // A provisioner inherits Terraform's environment, so the arguments have to count too.
    let outcome = if plugin::is_launched() && std::env::args_os().len() == 1 {
        serve()
    } else {
        let Command::Install { dir, force } = Command::parse();
        install::install(dir, force)
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("terraform-provider-remotefs: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn serve() -> Result<()> {
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .enable_all()
        .build()?;
    let dispatcher = Arc::new(provider::dispatcher());
    let outcome = runtime.block_on(plugin::serve(Arc::clone(&dispatcher)));
    CLEANUP_TASKS.close();
    runtime.block_on(async {
        let cleanup = async { tokio::join!(dispatcher.close_leases(), CLEANUP_TASKS.wait()) };
        let _ = tokio::time::timeout(CLEANUP_TIMEOUT, cleanup).await;
    });
    runtime.shutdown_background();
    outcome
}
