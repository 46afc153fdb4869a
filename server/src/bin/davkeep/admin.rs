//! The client with which commands call the running server, and `davkeep health` and `env`.

use std::io::{Write, stdout};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::Result;
use davkeep::Connection;
use davkeep_certs::{pem, tls};
use davkeep_client::{Api, Https, Options};
use serde::Serialize;

use crate::arguments::STATE_VARIABLE;

pub(crate) fn connect(state: &Path) -> Result<Api> {
    let server = Connection::to_running(state)?;
    let identity = pem::read_certified_key(&server.client_cert, &server.client_key)?;
    let tls = tls::client_of_own_ca(pem::read_certificates(&server.ca)?, Some(identity));
    // The server is on this machine.
    let https = Https::with(&server.url, Options::new(tls), |builder| builder.no_proxy())?;
    Ok(Api::new(https))
}

pub(crate) fn print_json(output: &impl Serialize) -> Result<()> {
    // A `Value` sorts its keys, so the output does not depend on the order of a struct's fields.
    let json = serde_json::to_value(output)?;
    writeln!(stdout(), "{json:#}")?;
    Ok(())
}

/// A degraded server still serves, and a restart would not mend it. So that is no failure.
#[tokio::main(flavor = "current_thread")]
pub(crate) async fn health(state: &Path) -> Result<()> {
    print_json(&connect(state)?.health().await?)
}

pub(crate) fn env(state: &Path) -> Result<()> {
    let server = Connection::to_running(state)?;
    let mut variables = [server.env(), server.local_env()].concat();
    variables.push((STATE_VARIABLE, state.canonicalize()?.into()));
    for (name, value) in variables {
        // The line is built from bytes, because a path need not be UTF-8.
        let value = shlex::bytes::try_quote(value.as_bytes())?;
        let line = [b"export ", name.as_bytes(), b"=", &value, b"\n"].concat();
        stdout().write_all(&line)?;
    }
    Ok(())
}
