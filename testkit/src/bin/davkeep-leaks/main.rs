//! The leak scan, for any Terraform folder.

mod arguments;

use std::io::Write;
use std::process::ExitCode;

use clap::Parser;
use davkeep_testkit::{Leak, Secret};

use crate::arguments::Arguments;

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
