//! The test bed, for any module.

mod arguments;

use std::process::ExitCode;

use clap::Parser;

use crate::arguments::Arguments;

fn main() -> ExitCode {
    ExitCode::from(test(Arguments::parse()).unwrap_or_else(|error| {
        eprintln!("davkeep-test: {error}");
        2
    }))
}

#[cfg(unix)]
fn test(arguments: Arguments) -> davkeep_testkit::Result<u8> {
    use davkeep_testkit::module_test::{Options, test_modules};
    let Arguments {
        folders,
        programs,
        junit,
        keep,
    } = arguments;
    test_modules(&Options {
        folders,
        programs,
        junit,
        keep,
    })
}

#[cfg(not(unix))]
fn test(_: Arguments) -> Result<u8, &'static str> {
    Err("it needs the server, which does not run on Windows; use WSL")
}
