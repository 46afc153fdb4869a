//! The modes of files, which only davkeep has. Other servers ignore the header.

use davkeep_client::Reply;
use davkeep_client::routes::{MODE, PRIVATE_MODE};

use super::server::{Request, Server};
use super::{explain, propfind};
use crate::remote::backend::WriteOptions;
use crate::remote::error::{Error, Result};
use crate::remote::path::RemotePath;

/// Adds to a PUT what `options` say about the mode.
pub(super) fn ask_for<'a>(put: Request<'a>, options: &WriteOptions) -> Request<'a> {
    match options.ownership.mode {
        Some(mode) => put.header(MODE, &format!("{mode:04o}")),
        None if options.is_secret => put.header(MODE, PRIVATE_MODE),
        None => put,
    }
}

/// Fails if a PUT was refused because of the mode that the file would have.
pub(super) fn check_refusal(reply: &Reply) -> Result<()> {
    match reply.mode() {
        Some(mode) if reply.status() == 409 => Err(Error::new(
            format!("the file would be open to others: its mode on the server is {mode:04o}"),
            format!(
                "Nothing was written. Set permissions to the mode that it should have: \
                 \"{mode:04o}\" keeps this one, and \"0600\" shuts others out, \
                 if the server's file system has modes."
            ),
        )),
        _ => Ok(()),
    }
}

/// Makes one attempt.
pub(super) async fn set(server: &Server, path: &RemotePath, mode: u32) -> Result<()> {
    let stat = propfind::stat(server, path).await?;
    let found = stat.and_then(|stat| stat.ownership.mode);
    if found.is_none_or(|found| found == mode) {
        return Ok(());
    }
    let request = Request::new("PATCH", path.to_url()).header(MODE, &format!("{mode:04o}"));
    let reply = server.send(&request).await?;
    match reply.status().as_u16() {
        204 => Ok(()),
        _ => Err(explain::status(reply).await),
    }
}
