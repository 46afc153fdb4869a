//! How the end of a command becomes the exit code of `davkeep run`.

use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitCode, ExitStatus};

/// The exit codes are those that a shell uses.
const EXIT_CANNOT_EXECUTE: u8 = 126;
const EXIT_NOT_FOUND: u8 = 127;
const EXIT_SIGNAL_BASE: i32 = 128;

pub(crate) fn report_spawn_failure(program: &OsStr, error: &io::Error) -> ExitCode {
    let program = program.display();
    if error.kind() == ErrorKind::NotFound {
        eprintln!("davkeep: cannot run {program}: it is not installed, or not on PATH");
        ExitCode::from(EXIT_NOT_FOUND)
    } else {
        eprintln!("davkeep: cannot run {program}: {error}");
        ExitCode::from(EXIT_CANNOT_EXECUTE)
    }
}

pub(crate) fn exit_code(status: ExitStatus) -> ExitCode {
    let code = match (status.code(), status.signal()) {
        (Some(code), _) => code,
        (None, Some(signal)) => EXIT_SIGNAL_BASE + signal,
        (None, None) => return ExitCode::FAILURE,
    };
    u8::try_from(code).map_or(ExitCode::FAILURE, ExitCode::from)
}
