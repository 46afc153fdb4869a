//! Looking at a path with PROPFIND. Each function makes one attempt.

use davkeep_client::Reply;
use davkeep_client::listing::{self, Listing, ListingError};

use super::explain;
use super::server::{Request, Server, directory_url, is_directory_redirect};
use crate::remote::backend::{Member, Ownership, Stat};
use crate::remote::content::Content;
use crate::remote::error::{Error, Result};
use crate::remote::path::RemotePath;

const QUERY: &str = concat!(
    r#"<?xml version="1.0" encoding="utf-8"?>"#,
    r#"<propfind xmlns="DAV:"><prop><resourcetype/><getcontentlength/></prop></propfind>"#,
);
const ETAG_QUERY: &str = concat!(
    r#"<?xml version="1.0" encoding="utf-8"?>"#,
    r#"<propfind xmlns="DAV:"><prop><resourcetype/><getetag/></prop></propfind>"#,
);
const MAX_LISTING_SIZE: usize = 128 << 20;

/// The answer to a PROPFIND.
pub(super) enum Answer {
    Absent,
    /// The server has no PROPFIND there, like nginx without dav-ext.
    Unsupported {
        from_apache: bool,
    },
    Listing {
        listing: Listing,
        from_davkeep: bool,
        /// Only davkeep tells it, and only of a file.
        mode: Option<u32>,
    },
}

pub(super) async fn stat(server: &Server, path: &RemotePath) -> Result<Option<Stat>> {
    let mut ownership = Ownership::default();
    let is_directory = match send(server, path, "0").await? {
        Answer::Absent => return Ok(None),
        Answer::Listing { listing, mode, .. } => {
            ownership.mode = mode;
            listing.is_directory
        }
        Answer::Unsupported { .. } if path.is_root() => true,
        Answer::Unsupported { .. } => {
            let reply = server.send(&Request::new("HEAD", path.to_url())).await?;
            match reply.status().as_u16() {
                404 | 410 => return Ok(None),
                200 => false,
                _ if is_directory_redirect(&reply) => true,
                _ => return Err(explain::status(reply).await),
            }
        }
    };
    Ok(Some(Stat {
        is_directory,
        ownership,
    }))
}

pub(super) async fn list(server: &Server, path: &RemotePath) -> Result<Option<Vec<Member>>> {
    match send(server, path, "1").await? {
        Answer::Absent => Ok(None),
        Answer::Listing { listing, .. } if !listing.is_complete => Err(Error::new(
            "the server has cut its listing short (507)",
            "List a smaller directory, or raise the server's limit.",
        )),
        Answer::Listing { listing, .. } if listing.is_directory => {
            Ok(Some(listing.members.into_iter().map(member).collect()))
        }
        Answer::Listing { .. } => Err(Error::is_file()),
        Answer::Unsupported { from_apache } => {
            let advice = if from_apache {
                "Apache needs `Dav On` there. \
                 If the directory holds an index.html, it also needs `DirectoryIndex disabled`."
            } else {
                "For listings, nginx needs its dav-ext module. \
                 Apache needs `DirectoryIndex disabled`."
            };
            Err(Error::new(
                "the server does not support PROPFIND there",
                advice,
            ))
        }
    }
}

/// A server that will not list the directory has none to give.
pub(super) async fn etags(server: &Server, path: &RemotePath) -> Result<Vec<(String, String)>> {
    let members = match ask(server, path, "1", ETAG_QUERY).await {
        Ok(Answer::Listing { listing, .. }) => listing.members,
        Err(error) if error.is_temporary() => return Err(error),
        Ok(_) | Err(_) => Vec::new(),
    };
    Ok(members
        .into_iter()
        .filter_map(|member| Some((member.name, member.etag?)))
        .collect())
}

pub(super) async fn send(server: &Server, path: &RemotePath, depth: &str) -> Result<Answer> {
    ask(server, path, depth, QUERY).await
}

async fn ask(server: &Server, path: &RemotePath, depth: &str, query: &str) -> Result<Answer> {
    let query = Content::from(query.as_bytes().to_vec());
    let request = |url: String| {
        Request::new("PROPFIND", url)
            .header("depth", depth)
            .header("content-type", "application/xml")
            .body(&query)
    };
    let mut reply = server.send(&request(path.to_url())).await?;
    if is_directory_redirect(&reply) {
        reply = server.send(&request(directory_url(path))).await?;
    }
    match reply.status().as_u16() {
        207 => read_listing(reply).await,
        404 | 410 => Ok(Answer::Absent),
        405 | 501 => Ok(Answer::Unsupported {
            from_apache: explain::is_from_apache(reply.headers()),
        }),
        _ => Err(explain::status(reply).await),
    }
}

async fn read_listing(mut reply: Reply) -> Result<Answer> {
    let xml = reply.body(MAX_LISTING_SIZE).await?;
    let Some(listing) = Listing::parse(&xml).map_err(unusable)? else {
        return Ok(Answer::Absent);
    };
    Ok(Answer::Listing {
        listing,
        from_davkeep: reply.is_from_davkeep(),
        mode: reply.mode(),
    })
}

fn member(listed: listing::Member) -> Member {
    Member {
        name: listed.name,
        is_directory: listed.is_directory,
        size: listed.size,
    }
}

fn unusable(error: ListingError) -> Error {
    let advice = match error {
        ListingError::Malformed => "Check that base_url is a WebDAV folder.",
        ListingError::Status(_) => "Look at the server's log.",
    };
    Error::new(error.to_string(), advice)
}
