use std::path::PathBuf;

use clap::{ArgAction, Parser};

const AFTER_HELP: &str = "\
Without a secret, and with --secrets-in, it reports each sensitive value in each state and plan.

It sees through common encodings and archives, but not a secret that is encrypted or cut into pieces.

Leaks go to standard output. What was searched and skipped goes to standard error. \
A secret is never printed.

Exit status:
  0  clean
  1  a leak
  2  an error; or no leak, but nothing was searched or something could not be

Examples:
  davkeep-leaks . --secret-file /run/secrets/db-password
  terraform state pull | davkeep-leaks -";

/// Search Terraform's state, backups, saved plans and logs for secrets.
#[derive(Parser)]
#[command(name = "davkeep-leaks", version, after_help = AFTER_HELP)]
pub(crate) struct Arguments {
    /// A file, a pipe, or a folder with all that is below it; - is standard input
    #[arg(value_name = "PATH", required = true)]
    pub(crate) paths: Vec<PathBuf>,
    /// A file that holds a secret; give it again for more. The file itself is not searched
    #[arg(long, value_name = "FILE")]
    pub(crate) secret_file: Vec<PathBuf>,
    /// An environment variable that holds a secret; give it again for more
    #[arg(long, value_name = "NAME")]
    pub(crate) secret_env: Vec<String>,
    /// A folder in which every file, at any depth, holds a secret. Those files are not searched
    #[arg(long, value_name = "DIR")]
    pub(crate) secrets_in: Vec<PathBuf>,
    /// Leave out files and folders with this name or path. ? is any character, and * is any text, /
    /// included
    #[arg(long, value_name = "GLOB")]
    pub(crate) exclude: Vec<String>,
    /// An attribute that is stored on purpose, such as remotefs_boot_link.*.token; * is any text
    #[arg(long, value_name = "ADDRESS")]
    pub(crate) allow: Vec<String>,
    /// Whether a secret's unsalted MD5, SHA-1, SHA-256 or SHA-512 is a leak too
    #[arg(long, value_name = "BOOL", action = ArgAction::Set, default_value = "true", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    pub(crate) digests: bool,
}
