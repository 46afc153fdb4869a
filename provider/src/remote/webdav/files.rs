//! Reading, writing and deleting a file. Each function makes one attempt.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use davkeep_client::Reply;
use davkeep_client::routes::{DIGEST_KEY, OPAQUE_ETAG_START};
use headers::{CacheControl, IfNoneMatch};

use super::server::{Request, Server};
use super::{directories, explain, mode, propfind};
use crate::remote::backend::{Probe, Read, WriteOptions};
use crate::remote::content::{Content, Hasher, Sink};
use crate::remote::error::{Error, Result};
use crate::remote::path::RemotePath;

pub(super) async fn read(
    server: &Server,
    path: &RemotePath,
    known_etag: Option<&str>,
    sink: &mut dyn Sink,
) -> Result<(Read, Probe)> {
    let mut request = fresh_request("GET", path);
    if let Some(etag) = known_etag {
        // It goes back exactly as it came, because some servers' ETags are not well formed.
        request = request.header("if-none-match", etag);
    }
    let mut reply = server.send(&request).await?;
    match reply.status().as_u16() {
        200 => {
            sink.restart();
            while let Some(chunk) = reply.chunk().await? {
                sink.write(&chunk).map_err(|cause| Error::new(cause, ""))?;
            }
            Ok((Read::Downloaded(reliable_etag(&reply)), probe_of(&reply)))
        }
        304 if known_etag.is_some() => Ok((Read::Unchanged, probe_of(&reply))),
        404 | 410 => Ok((Read::Absent, Probe::default())),
        _ => Err(explain_failure(server, path, reply).await),
    }
}

pub(super) async fn probe(server: &Server, path: &RemotePath) -> Result<Probe> {
    let reply = server.send(&fresh_request("HEAD", path)).await?;
    match reply.status().as_u16() {
        200 => Ok(probe_of(&reply)),
        404 | 410 => Ok(Probe::default()),
        _ => Err(explain::status(reply).await),
    }
}

/// Returns the new ETag, if the server gives a strong one.
pub(super) async fn write(
    server: &Server,
    path: &RemotePath,
    content: &Content,
    options: &WriteOptions,
) -> Result<Option<String>> {
    let sha256 = content.sha256().await.map_err(Error::local)?;
    let digest = format!("sha-256=:{}:", STANDARD.encode(sha256));
    let request = Request::new("PUT", path.to_url())
        .header("content-digest", &digest)
        .body(content);
    let mut request = mode::ask_for(request, options);
    if options.create_only {
        request = request.typed_header(IfNoneMatch::any());
    }

    // The parent comes first, because SeaweedFS would turn a file in the way into a directory.
    let parent = path.parent().unwrap_or_default();
    let parent_was_known = server.known_directories.lock().await.contains(&parent);
    if !parent_was_known {
        directories::create_for_upload(server, &parent).await?;
    }
    let mut reply = server.send(&request).await?;
    // The parent may have been removed since we saw it. The standard's status for that is 409, but
    // rclone answers 404 and nginx answers 500.
    if parent_was_known && matches!(reply.status().as_u16(), 404 | 409 | 500) {
        server.known_directories.lock().await.clear();
        directories::create_for_upload(server, &parent).await?;
        reply = server.send(&request).await?;
    }
    mode::check_refusal(&reply)?;

    match reply.status().as_u16() {
        200 => {
            confirm_write(server, path, content).await?;
            Ok(strong_etag(&reply))
        }
        201 | 204 => Ok(strong_etag(&reply)),
        412 if options.create_only => Err(Error::exists()),
        _ => Err(explain_failure(server, path, reply).await),
    }
}

/// Whether the file exists and holds exactly `content`.
pub(super) async fn has_content(
    server: &Server,
    path: &RemotePath,
    content: &Content,
) -> Result<bool> {
    let mut hasher = Hasher::default();
    if read(server, path, None, &mut hasher).await?.0 == Read::Absent {
        return Ok(false);
    }
    hasher.matches(content).await
}

/// Deletes whatever is at `url`. If that is a directory, everything in it goes too.
pub(super) async fn delete(server: &Server, url: String) -> Result<()> {
    let reply = server.send(&Request::new("DELETE", url)).await?;
    match reply.status().as_u16() {
        200 | 202 | 204 | 404 | 410 => Ok(()),
        _ => Err(explain::status(reply).await),
    }
}

/// A few servers answer a PUT with 200. So does a sign-in page, or a site that has no WebDAV.
async fn confirm_write(server: &Server, path: &RemotePath, content: &Content) -> Result<()> {
    if has_content(server, path, content).await? {
        return Ok(());
    }
    Err(Error::new(
        "the server answered 200 OK, but does not have the file",
        "Something else may have answered, such as a sign-in page. \
         Check base_url and the credentials.",
    ))
}

/// Servers have many ways to say that a file's path is a directory, so this looks at the path.
async fn explain_failure(server: &Server, path: &RemotePath, reply: Reply) -> Error {
    let may_be_directory = matches!(reply.status().as_u16(), 404 | 405 | 409);
    let error = explain::status(reply).await;
    if may_be_directory
        && !error.is_temporary()
        && let Ok(Some(stat)) = propfind::stat(server, path).await
        && stat.is_directory
    {
        return Error::is_directory();
    }
    error
}

fn fresh_request(method: &str, path: &RemotePath) -> Request<'static> {
    Request::new(method, path.to_url())
        .typed_header(CacheControl::new().with_no_cache())
        .header(DIGEST_KEY, "?1")
}

fn probe_of(reply: &Reply) -> Probe {
    let key = reply.header(DIGEST_KEY);
    let tag = reply.header("etag");
    Probe {
        tag: tag.map(|tag| tag.trim_start_matches("W/").to_owned()),
        modified: reply.header("last-modified").map(str::to_owned),
        digest_key: key.and_then(|key| hex::decode(key).ok()?.try_into().ok()),
    }
}

fn strong_etag(reply: &Reply) -> Option<String> {
    let etag = reply.header("etag")?;
    etag.starts_with('"').then(|| etag.to_owned())
}

/// The ETag, if the next version of the file is sure to have a different one.
fn reliable_etag(reply: &Reply) -> Option<String> {
    if reply.header("etag")?.starts_with(OPAQUE_ETAG_START) {
        return strong_etag(reply);
    }
    strong_etag(reply).filter(|_| reply.has_settled_etag())
}
