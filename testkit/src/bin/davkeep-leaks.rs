//! The leak scan, for any Terraform folder.

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use davkeep_testkit::{Leak, Secret};

const MORE: &str = "\
Exits with 0 when clean, 1 on a leak and 2 on an error. The secret is never printed.

Example:
  davkeep-leaks . --secret-file /run/secrets/db-password --digests";

/// Search a Terraform folder's state, backups, saved plans and logs for a secret, however it is encoded.
#[derive(Parser)]
#[command(name = "davkeep-leaks", version, after_help = MORE)]
struct Arguments {
    /// The folder to search, with all that is below it
    dir: PathBuf,
    /// A file that holds the secret; give it again for more. It may be in DIR, and is no leak itself
    #[arg(long, value_name = "FILE", required = true)]
    secret_file: Vec<PathBuf>,
    /// Also look for its unsalted MD5, SHA-1, SHA-256 and SHA-512
    #[arg(long)]
    digests: bool,
}

fn main() -> ExitCode {
    match search(&Arguments::parse()) {
        Ok(leaks) if leaks.is_empty() => ExitCode::SUCCESS,
        Ok(leaks) => {
            // A closed pipe changes nothing about the verdict.
            let _ = leaks.iter().try_for_each(|leak| writeln!(std::io::stdout(), "{leak}"));
            ExitCode::from(1)
        }
        Err(error) => {
            eprintln!("davkeep-leaks: {error}");
            ExitCode::from(2)
        }
    }
}

fn search(arguments: &Arguments) -> davkeep_testkit::Result<Vec<Leak>> {
    let mut leaks = Vec::new();
    for path in &arguments.secret_file {
        let secret = Secret::from_file(path)?;
        leaks.extend(if arguments.digests { secret.with_digests() } else { secret }.search(&arguments.dir)?);
    }
    Ok(leaks)
}
