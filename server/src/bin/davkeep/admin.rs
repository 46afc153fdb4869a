//! The client with which commands call the running server's API as `admin`.

use std::io::{Write, stdout};
use std::path::Path;

use anyhow::Result;
use davkeep::Connection;
use davkeep_certs::{pem, tls};
use davkeep_client::{Client, Https};
use serde::Serialize;

pub(crate) fn connect(state: &Path) -> Result<Client<Https>> {
    let server = Connection::to_running(state)?;
    let identity = pem::read_certified_key(&server.client_cert, &server.client_key)?;
    let tls = tls::client_of_own_ca(pem::read_certificates(&server.ca)?, Some(identity));
    Ok(Client::new(Https::new(&server.url, tls)?))
}

pub(crate) fn print_json(output: &impl Serialize) -> Result<()> {
    // A `Value` sorts its keys, so the output does not depend on the order of a struct's fields.
    let json = serde_json::to_value(output)?;
    writeln!(stdout(), "{json:#}")?;
    Ok(())
}
