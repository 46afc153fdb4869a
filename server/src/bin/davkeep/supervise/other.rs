//! Other systems cannot adopt a command's orphans, so it runs directly.

use std::ffi::OsString;
use std::process::{Command, ExitCode};

use anyhow::{Result, bail};

use crate::arguments::SuperviseFlags;

pub(crate) fn command(line: &[OsString]) -> Result<(Command, ())> {
    let mut command = Command::new(&line[0]);
    command.args(&line[1..]);
    Ok((command, ()))
}

pub(crate) fn supervise(_: &SuperviseFlags) -> Result<ExitCode> {
    bail!("this needs Linux")
}
