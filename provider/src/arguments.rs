use std::path::PathBuf;

use clap::Parser;

/// The remotefs provider for Terraform and OpenTofu. They start it themselves, once it is
/// installed.
#[derive(Parser)]
#[command(
    name = "terraform-provider-remotefs",
    version,
    after_help = "Example:\n  terraform-provider-remotefs install"
)]
pub(crate) enum Command {
    /// Copy this binary to where `terraform init` and `tofu init` find it
    Install {
        /// The filesystem mirror [default: ~/.terraform.d/plugins, which both search unasked]
        #[arg(long, value_name = "MIRROR")]
        dir: Option<PathBuf>,
        /// Replace another build of the same version, which breaks the lock files that name it
        #[arg(long)]
        force: bool,
    },
}
