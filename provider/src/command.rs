//! The command line: a plugin when Terraform starts it, and an installer when a person does.

use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use clap::Parser;

use crate::arguments::Command;
use crate::{install, plugin, provider, remote};

/// The whole program.
pub fn main() -> ExitCode {
    // A provisioner's command line may inherit Terraform's environment.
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
    let host = Arc::new(provider::host());
    let outcome = runtime.block_on(plugin::serve(Arc::clone(&host)));
    remote::CLEAN_UPS.close();
    runtime.block_on(async {
        let clean_up = async { tokio::join!(host.close_leases(), remote::CLEAN_UPS.wait()) };
        // The CLI kills a plugin that takes two seconds to end.
        let _ = tokio::time::timeout(Duration::from_millis(1400), clean_up).await;
    });
    runtime.shutdown_background();
    outcome
}
