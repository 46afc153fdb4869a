use std::path::PathBuf;

use clap::Parser;

const MORE: &str = "\
Exits with 0 when clean, 1 on a leak and 2 on an error. The secret is never printed.

Example:
  davkeep-leaks . --secret-file /run/secrets/db-password --digests";

/// Search a Terraform folder's state, backups, saved plans and logs for a secret, however it is encoded.
#[derive(Parser)]
#[command(name = "davkeep-leaks", version, after_help = MORE)]
pub(crate) struct Arguments {
    /// The folder to search, with all that is below it
    pub(crate) dir: PathBuf,
    /// A file that holds the secret; give it again for more. It may be in DIR, and is no leak itself
    #[arg(long, value_name = "FILE", required = true)]
    pub(crate) secret_file: Vec<PathBuf>,
    /// Also look for its unsalted MD5, SHA-1, SHA-256 and SHA-512
    #[arg(long)]
    pub(crate) digests: bool,
}
