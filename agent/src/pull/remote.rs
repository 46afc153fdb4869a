//! The WebDAV requests of a pull.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use davkeep_client::listing::Listing;
use davkeep_client::{Https, Reply, environment};
use http::StatusCode;
use http::header::{CONTENT_TYPE, ETAG, IF_NONE_MATCH};
use parking_lot::Mutex;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::directory::is_safe_name;
use crate::failure::{ConnectionError, explain};
use crate::identity::{Identity, with_http2};

/// This is also how long it can take to notice a local edit.
const HOLD: Duration = Duration::from_secs(60);
const MAX_LISTING_BYTES: usize = 32 << 20;
const MAX_MEMBERS: usize = 100_000;
const MAX_DEPTH: usize = 64;
const QUERY: &str = r#"<propfind xmlns="DAV:"><prop><resourcetype/><getetag/></prop></propfind>"#;
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'/')
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~');

/// The server.
pub(super) enum Remote {
    Enrolled(Identity),
    Other(Mutex<Https>),
}

/// The files below a folder.
#[derive(Default)]
pub(super) struct Tree {
    /// Each file's path from that folder, and its ETag.
    pub(super) files: BTreeMap<String, Option<String>>,
    /// Names that no file here can have, such as `..`.
    pub(super) bad_names: Vec<String>,
}

impl Remote {
    pub(super) fn new(identity: Option<Identity>) -> Result<Self> {
        Ok(match identity {
            Some(identity) => Self::Enrolled(identity),
            None => Self::Other(Mutex::new(from_environment()?)),
        })
    }

    /// Asks for a file, or for a listing if `path` ends in a slash.
    pub(super) async fn open(&self, path: &str) -> Result<Reply> {
        let method = if path.ends_with('/') {
            "PROPFIND"
        } else {
            "GET"
        };
        self.send(method, path, None, Duration::ZERO).await
    }

    /// Checks that a reply of [`open`](Self::open) carries the whole file, as it is stored.
    pub(super) async fn file(&self, path: &str, response: Reply) -> Result<Reply> {
        if response.status() != StatusCode::OK {
            return Err(refusal(response).await);
        }
        // Servers answer a GET of a folder with a web page.
        if response
            .header(CONTENT_TYPE.as_str())
            .is_some_and(|name| name.starts_with("text/html"))
        {
            let probe = self.send("PROPFIND", path, None, Duration::ZERO).await?;
            ensure!(
                !listing(probe).await.is_ok_and(|found| found.is_directory),
                "it is a folder; end the remote path with / to pull a folder"
            );
        }
        Ok(response)
    }

    /// Lists all that is below `folder`. `top` is the reply of [`open`](Self::open) for it.
    pub(super) async fn tree(&self, folder: &str, top: Reply) -> Result<Tree> {
        let mut tree = Tree::default();
        let mut count = 0;
        let mut subfolders = Vec::new();
        let mut prefix = String::new();
        let mut found = listing(top).await?;
        loop {
            ensure!(
                found.is_directory,
                "it is a file; take the final / off the remote path"
            );
            count += found.members.len();
            ensure!(
                count <= MAX_MEMBERS && prefix.matches('/').count() <= MAX_DEPTH,
                "it has more than {MAX_MEMBERS} members, or more than {MAX_DEPTH} levels"
            );
            for member in found.members {
                let path = format!("{prefix}{}", member.name);
                if !is_safe_name(&member.name) {
                    tree.bad_names.push(path);
                } else if member.is_directory {
                    subfolders.push(path + "/");
                } else {
                    tree.files.insert(path, member.etag);
                }
            }
            let Some(next) = subfolders.pop() else {
                return Ok(tree);
            };
            prefix = next;
            let response = self.open(&format!("{folder}{prefix}")).await?;
            found = listing(response)
                .await
                .with_context(|| format!("cannot list {prefix:?}"))?;
        }
    }

    /// Whether a file still has this ETag.
    pub(super) async fn is_unchanged(&self, path: &str, etag: &str) -> Result<bool> {
        let response = self.send("HEAD", path, Some(etag), Duration::ZERO).await?;
        Ok(response.status() == StatusCode::NOT_MODIFIED)
    }

    /// Waits for a while, or until `path` no longer has this [`version`]. Returns whether it has.
    pub(super) async fn hold(&self, path: &str, known: &str) -> Result<bool> {
        let method = if path.ends_with('/') {
            "PROPFIND"
        } else {
            "HEAD"
        };
        let held = async {
            let response = self.send(method, path, Some(known), HOLD).await?;
            Ok(version(&response).is_some_and(|version| version == known))
        };
        let Self::Enrolled(identity) = self else {
            return held.await;
        };
        let mut changes = identity.changes();
        // A renewal waits until the old certificate is no longer in use.
        tokio::select! {
            outcome = held => outcome,
            _ = changes.changed() => Ok(true),
        }
    }

    async fn send(
        &self,
        method: &str,
        path: &str,
        known_etag: Option<&str>,
        wait: Duration,
    ) -> Result<Reply> {
        let https = match self {
            Self::Enrolled(identity) => identity.connection()?,
            Self::Other(https) => https.lock().clone(),
        };
        let mut request = https
            .request(
                method.parse()?,
                &utf8_percent_encode(path, ESCAPED).to_string(),
            )
            .header("prefer", format!("wait={}", wait.as_secs()));
        if let Some(etag) = known_etag {
            request = request.header(IF_NONE_MATCH, etag);
        }
        if method == "PROPFIND" {
            let wants_members = path.ends_with('/') && wait.is_zero();
            request = request
                .header("depth", u16::from(wants_members))
                .header(CONTENT_TYPE, "application/xml")
                .body(QUERY);
        }
        https
            .send(request, wait)
            .await
            .map_err(|error| self.after_failure(explain(error)))
    }

    fn after_failure(&self, mut error: anyhow::Error) -> anyhow::Error {
        if let (Self::Other(https), Some(failure)) = (self, error.downcast_mut::<ConnectionError>())
        {
            failure.advice = "check the server and the REMOTEFS_* variables";
            // The files of the certificate or the CA may have been renewed.
            if let Ok(renewed) = from_environment() {
                *https.lock() = renewed;
            }
        }
        error
    }
}

fn from_environment() -> Result<Https> {
    let (url, options) = environment::server()?
        .context("give --identity, or set REMOTEFS_BASE_URL to name a WebDAV server")?;
    Ok(Https::new(url.as_str(), with_http2(options))?)
}

/// What to [`hold`](Remote::hold) on. `None` if the server does not hold requests for this path.
pub(super) fn version(response: &Reply) -> Option<String> {
    response.headers().get("preference-applied")?;
    response.header(ETAG.as_str()).map(str::to_owned)
}

/// The ETag of a file, if every later version is sure to have another.
pub(super) fn reliable_etag(response: &Reply) -> Option<String> {
    let etag = response
        .header("etag")
        .filter(|_| response.has_settled_etag());
    version(response).or(etag.map(str::to_owned))
}

async fn listing(mut response: Reply) -> Result<Listing> {
    if response.status() != StatusCode::MULTI_STATUS {
        return Err(refusal(response).await);
    }
    let xml = response.body(MAX_LISTING_BYTES).await.map_err(explain)?;
    let listing = Listing::parse(&xml)?.context("the server has no such folder")?;
    // What is left out would be taken for deleted.
    ensure!(listing.is_complete, "the server has cut its listing short");
    Ok(listing)
}

async fn refusal(response: Reply) -> anyhow::Error {
    let is_redirect = response.status().is_redirection();
    let refusal = explain(response.into_error().await);
    if is_redirect {
        return anyhow!("{refusal}; if it is a folder, end the remote path with /");
    }
    refusal
}
