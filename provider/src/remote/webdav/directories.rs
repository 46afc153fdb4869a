//! Creating a directory and its parents, and renaming one. Each function makes one attempt.

use super::server::{Request, Server, directory_url};
use super::{explain, propfind};
use crate::remote::error::{Error, Result};
use crate::remote::path::RemotePath;

/// What to do about a directory that the server does not let us look at.
#[derive(Clone, Copy, PartialEq)]
enum IfForbidden {
    Fail,
    AssumeItExists,
}

pub(super) async fn create(server: &Server, path: &RemotePath) -> Result<()> {
    create_missing(server, path, IfForbidden::Fail).await
}

/// A client may be allowed to write below a directory that it may not look at.
pub(super) async fn create_for_upload(server: &Server, path: &RemotePath) -> Result<()> {
    create_missing(server, path, IfForbidden::AssumeItExists).await
}

pub(super) async fn rename(server: &Server, from: &RemotePath, to: &RemotePath) -> Result<()> {
    let request = Request::new("MOVE", directory_url(from))
        .header(
            "destination",
            &format!("{}{}", server.https.url(), directory_url(to)),
        )
        .header("overwrite", "F");
    let reply = server.send(&request).await?;
    // After a lost reply, the directory has gone already.
    if matches!(reply.status().as_u16(), 201 | 204) || propfind::stat(server, from).await?.is_none()
    {
        return Ok(());
    }
    Err(explain::status(reply).await)
}

async fn create_missing(
    server: &Server,
    path: &RemotePath,
    if_forbidden: IfForbidden,
) -> Result<()> {
    let mut known = server.known_directories.lock().await;
    if path.is_root() || known.contains(path) {
        return Ok(());
    }
    let mut missing = Vec::new();
    for ancestor in path.ancestors() {
        if ancestor.is_root() {
            break;
        }
        match propfind::stat(server, &ancestor).await {
            Ok(Some(stat)) if stat.is_directory => break,
            Ok(Some(_)) => return Err(Error::is_file()),
            Ok(None) => missing.push(ancestor),
            Err(error) if error.is_forbidden() && if_forbidden == IfForbidden::AssumeItExists => {
                break;
            }
            Err(error) => return Err(error),
        }
    }
    for directory in missing.iter().rev() {
        mkcol(server, directory).await?;
    }
    known.insert(path.clone());
    Ok(())
}

async fn mkcol(server: &Server, path: &RemotePath) -> Result<()> {
    let request = Request::new("MKCOL", directory_url(path));
    let reply = server.send(&request).await?;
    if reply.status().is_success() {
        return Ok(());
    }
    // Another process may have created it first.
    match propfind::stat(server, path).await? {
        Some(stat) if stat.is_directory => Ok(()),
        _ => Err(explain::status(reply).await),
    }
}
