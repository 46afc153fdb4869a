use std::path::PathBuf;

use clap::{ArgGroup, Parser};

const AFTER_HELP: &str = "\
It finds a secret that went through up to three of jsonencode, yamlencode, indent, \
base64encode, base64gzip, urlencode,
textencodebase64, and shell, YAML or XML quoting. It opens zip, gzip and tar. \
It does not find a secret that is
encrypted or cut into pieces.

Leaks go to standard output. What was searched and skipped goes to standard error. \
A secret is never printed.

Exit status:
  0  clean
  1  a leak
  2  an error; or no leak, but nothing was searched or something could not be

Examples:
  davkeep-leaks . --secret-file /run/secrets/db-password --digests
  terraform state pull | davkeep-leaks - --secret-env TF_VAR_token";

/// Search Terraform's state, backups, saved plans and logs for secrets.
#[derive(Parser)]
#[command(name = "davkeep-leaks", version, after_help = AFTER_HELP)]
#[command(group = ArgGroup::new("secrets").required(true).multiple(true))]
pub(crate) struct Arguments {
    /// A file, a pipe, or a folder with all that is below it; - is standard input
    #[arg(value_name = "PATH", required = true)]
    pub(crate) paths: Vec<PathBuf>,
    /// A file that holds a secret; give it again for more. The file itself is not searched
    #[arg(long, value_name = "FILE", group = "secrets")]
    pub(crate) secret_file: Vec<PathBuf>,
    /// An environment variable that holds a secret; give it again for more
    #[arg(long, value_name = "NAME", group = "secrets")]
    pub(crate) secret_env: Vec<String>,
    /// A folder in which every file, at any depth, holds a secret. Those files are not searched
    #[arg(long, value_name = "DIR", group = "secrets")]
    pub(crate) secrets_in: Vec<PathBuf>,
    /// Leave out files and folders with this name or path. ? is any character, and * is any text, /
    /// included
    #[arg(long, value_name = "GLOB")]
    pub(crate) exclude: Vec<String>,
    /// Also look for each value of 8 bytes or more in a secret that is JSON or KEY=value lines
    #[arg(long)]
    pub(crate) values: bool,
    /// Also look for each secret's unsalted MD5, SHA-1, SHA-256 and SHA-512
    #[arg(long)]
    pub(crate) digests: bool,
}
