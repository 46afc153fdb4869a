//! The WebDAV requests of a pull.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use davkeep_client::listing::Listing;
use http::header::{
    ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_TYPE, DATE, ETAG, IF_NONE_MATCH, LAST_MODIFIED,
};
use http::{HeaderName, StatusCode};
use parking_lot::Mutex;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::Response;

use super::directory::is_safe_name;
use super::environment::{self, Access};
use crate::identity::Identity;
use crate::reply::{self, ConnectionError, Refusal};

const TIMEOUT: Duration = Duration::from_secs(30);
/// This is also how long it can take to notice a local edit.
const HOLD: Duration = Duration::from_secs(60);
const MAX_LISTING_BYTES: usize = 32 << 20;
const MAX_MEMBERS: usize = 100_000;
const MAX_DEPTH: usize = 64;
/// Other servers make an ETag from a time in whole seconds. Until a file is this old, its next
/// version may get the same one.
const ETAG_SETTLES: Duration = Duration::from_secs(2);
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
    Other(Mutex<Access>),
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
            None => Self::Other(Mutex::new(environment::access()?)),
        })
    }

    /// Asks for a file, or for a listing if `path` ends in a slash.
    pub(super) async fn open(&self, path: &str) -> Result<Response> {
        let method = if path.ends_with('/') {
            "PROPFIND"
        } else {
            "GET"
        };
        self.send(method, path, None, Duration::ZERO).await
    }

    /// Checks that a reply of [`open`](Self::open) carries the whole file, as it is stored.
    pub(super) async fn file(&self, path: &str, response: Response) -> Result<Response> {
        if response.status() != StatusCode::OK {
            return Err(refusal(response).await);
        }
        ensure!(
            header(&response, CONTENT_ENCODING).is_none_or(|name| name == "identity"),
            "the server sent it with a Content-Encoding; turn that off for this file"
        );
        // Servers answer a GET of a folder with a web page.
        if header(&response, CONTENT_TYPE).is_some_and(|name| name.starts_with("text/html")) {
            let probe = self.send("PROPFIND", path, None, Duration::ZERO).await?;
            ensure!(
                !listing(probe).await.is_ok_and(|found| found.is_directory),
                "it is a folder; end the remote path with / to pull a folder"
            );
        }
        Ok(response)
    }

    /// Lists all that is below `folder`. `top` is the reply of [`open`](Self::open) for it.
    pub(super) async fn tree(&self, folder: &str, top: Response) -> Result<Tree> {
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
    ) -> Result<Response> {
        let Access { connection, login } = match self {
            Self::Enrolled(identity) => Access {
                connection: identity.connection()?,
                login: None,
            },
            Self::Other(access) => access.lock().clone(),
        };
        let url = format!("{}{}", connection.url, utf8_percent_encode(path, ESCAPED));
        let mut request = connection
            .client
            .request(method.parse()?, url)
            .header(ACCEPT_ENCODING, "identity")
            .header("prefer", format!("wait={}", wait.as_secs()));
        if let Some((username, password)) = login {
            request = request.basic_auth(username, Some(password));
        }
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
        match tokio::time::timeout(wait + TIMEOUT, request.send()).await {
            Ok(Ok(response)) => Ok(response),
            Ok(Err(error)) => Err(self.after_failure(reply::explain(error)).into()),
            Err(_) => Err(ConnectionError::timed_out().into()),
        }
    }

    fn after_failure(&self, mut error: ConnectionError) -> ConnectionError {
        if let Self::Other(access) = self {
            error.advice = "check the server and the REMOTEFS_* variables";
            // The files of the certificate or the CA may have been renewed.
            if let Ok(renewed) = environment::access() {
                *access.lock() = renewed;
            }
        }
        error
    }
}

/// What to [`hold`](Remote::hold) on. `None` if the server does not hold requests for this path.
pub(super) fn version(response: &Response) -> Option<String> {
    response.headers().get("preference-applied")?;
    header(response, ETAG).map(str::to_owned)
}

/// The ETag of a file, if every later version is sure to have another.
pub(super) fn reliable_etag(response: &Response) -> Option<String> {
    version(response).or_else(|| {
        let date = |name| httpdate::parse_http_date(header(response, name)?).ok();
        let age = date(DATE)?.duration_since(date(LAST_MODIFIED)?).ok()?;
        let etag = header(response, ETAG)?;
        (age >= ETAG_SETTLES).then(|| etag.to_owned())
    })
}

async fn listing(response: Response) -> Result<Listing> {
    if response.status() != StatusCode::MULTI_STATUS {
        return Err(refusal(response).await);
    }
    let xml = reply::body(response, MAX_LISTING_BYTES).await?;
    let listing = Listing::parse(&xml)?.context("the server has no such folder")?;
    // What is left out would be taken for deleted.
    ensure!(listing.is_complete, "the server has cut its listing short");
    Ok(listing)
}

async fn refusal(response: Response) -> anyhow::Error {
    let refusal = Refusal::read(response).await;
    if refusal.status.is_redirection() {
        return anyhow!("{refusal}; if it is a folder, end the remote path with /");
    }
    refusal.into()
}

fn header(response: &Response, name: HeaderName) -> Option<&str> {
    response.headers().get(name)?.to_str().ok()
}
