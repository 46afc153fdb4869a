//! Removing a directory. WebDAV's DELETE is recursive, so we must first show that it is empty.

use super::propfind::{self, Answer};
use super::server::{Request, Server, directory_url};
use super::{explain, files};
use crate::remote::backend::{Removal, WriteOptions};
use crate::remote::content::Content;
use crate::remote::error::{Error, Result};
use crate::remote::path::RemotePath;

/// The name of the file that shows whether a server lists dot files.
const PROBE: &str = ".remotefs-probe";

/// Each step has its own retries.
pub(super) async fn remove_if_empty(server: &Server, path: &RemotePath) -> Result<Removal> {
    let answer = server
        .with_retries(|| propfind::send(server, path, "1"))
        .await?;
    let (listing, from_davkeep) = match answer {
        Answer::Absent => return Ok(Removal::Gone),
        Answer::Unsupported { .. } => {
            return match server.with_retries(|| propfind::stat(server, path)).await? {
                None => Ok(Removal::Gone),
                Some(_) => Ok(Removal::Unverifiable),
            };
        }
        Answer::Listing {
            listing,
            from_davkeep,
            ..
        } => (listing, from_davkeep),
    };
    if !listing.is_directory {
        return Err(Error::is_file());
    }
    // An interrupted run may have left its probe, so that does not count.
    if listing.members.iter().any(|member| member.name != PROBE) {
        return Ok(Removal::NotEmpty);
    }
    if !listing.is_complete {
        return Ok(Removal::Unverifiable);
    }
    if from_davkeep {
        server
            .with_retries(|| remove_atomically(server, path))
            .await
    } else {
        remove_after_probe(server, path).await
    }
}

/// davkeep takes `Depth: 0` to mean "only if empty", so no file that arrives meanwhile is lost.
async fn remove_atomically(server: &Server, path: &RemotePath) -> Result<Removal> {
    let request = Request::new("DELETE", directory_url(path)).header("depth", "0");
    let reply = server.send(&request).await?;
    match reply.status().as_u16() {
        200 | 204 | 404 | 410 => Ok(Removal::Gone),
        409 => Ok(Removal::NotEmpty),
        _ => Err(explain::status(reply).await),
    }
}

/// nginx leaves dot files out of its listings. Writing one shows whether this server does.
async fn remove_after_probe(server: &Server, path: &RemotePath) -> Result<Removal> {
    let probe = path.child(PROBE);
    let content = Content::from(b"\n".to_vec());
    let options = WriteOptions::default();
    server
        .with_retries(|| files::write(server, &probe, &content, &options))
        .await?;
    // The probe is deleted even if the listing fails.
    let listed = server.with_retries(|| propfind::list(server, path)).await;
    server
        .with_retries(|| files::delete(server, probe.to_url()))
        .await?;
    match listed?.as_deref() {
        None => Ok(Removal::Gone),
        Some([]) => Ok(Removal::Unverifiable),
        Some([only]) if only.name == PROBE => delete_directory(server, path).await,
        Some(_) => Ok(Removal::NotEmpty),
    }
}

async fn delete_directory(server: &Server, path: &RemotePath) -> Result<Removal> {
    let deleted = server
        .with_retries(|| files::delete(server, directory_url(path)))
        .await;
    match deleted {
        Ok(()) => Ok(Removal::Gone),
        // Apache and rclone answer this if the directory holds something that they do not list.
        Err(error) if matches!(error.status, Some(207 | 405 | 409 | 424)) => Ok(Removal::Refused),
        Err(error) => Err(error),
    }
}
