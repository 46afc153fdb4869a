//! `davkeep env`.

use std::io::{Write, stdout};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::Result;
use davkeep::Connection;

use crate::arguments::STATE_VARIABLE;

pub(crate) fn env(state: &Path) -> Result<()> {
    let mut variables = Connection::to_running(state)?.env();
    variables.push((STATE_VARIABLE, state.canonicalize()?.into()));
    for (name, value) in variables {
        // The line is built from bytes, because a path need not be UTF-8.
        let value = shlex::bytes::try_quote(value.as_bytes())?;
        let line = [b"export ", name.as_bytes(), b"=", &value, b"\n"].concat();
        stdout().write_all(&line)?;
    }
    Ok(())
}
