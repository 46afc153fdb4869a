//! The requests of a pull.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, anyhow, ensure};
use davkeep_client::folder::{Absent, FolderState, MEDIA_TYPE};
use davkeep_client::listing::Listing;
use davkeep_client::{Https, Reply, environment};
use http::StatusCode;
use parking_lot::Mutex;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::directory::{is_own_name, is_safe_name};
use super::job::Job;
use crate::failure::{self, ConnectionError};
use crate::identity::{Identity, with_http2};

const MAX_LISTING_BYTES: usize = 32 << 20;
const MAX_MEMBERS: usize = 100_000;
const MAX_DEPTH: usize = 64;
/// The server takes a body of 64 KiB, and JSON may double a path.
const MAX_QUESTION_BYTES: usize = 24 << 10;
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

/// What the server has for one job, at one moment.
pub(super) struct State {
    /// What to wait on. Only davkeep gives one.
    pub(super) version: Option<String>,
    /// By their paths from the job's folder: the ETags, where they are known.
    pub(super) files: BTreeMap<String, Option<String>>,
    /// Why davkeep has no such folder for this host.
    pub(super) refusal: Option<String>,
    /// The subfolders that another server has refused to list, each with a final slash.
    pub(super) closed: Vec<String>,
    /// By the server's clock.
    pub(super) time: SystemTime,
}

/// The parts of a request that differ.
#[derive(Default)]
struct Request<'a> {
    headers: Vec<(&'static str, &'a str)>,
    body: Option<String>,
    /// How long the server may hold it.
    wait: Duration,
}

impl Remote {
    pub(super) fn new(identity: Option<Identity>) -> Result<Self> {
        Ok(match identity {
            Some(identity) => Self::Enrolled(identity),
            None => Self::Other(Mutex::new(from_environment()?)),
        })
    }

    pub(super) fn identity(&self) -> Option<&Identity> {
        match self {
            Self::Enrolled(identity) => Some(identity),
            Self::Other(_) => None,
        }
    }

    /// A single file needs no listing: its download tells the version.
    pub(super) async fn list(&self, job: &Job) -> Result<State> {
        match &job.file_name {
            Some(name) => Ok(State::of_file(name, None)),
            None => {
                let request = Request::propfind("1").header("accept", MEDIA_TYPE);
                self.folder(job, self.send("PROPFIND", &job.remote, request).await?)
                    .await
            }
        }
    }

    /// The next state after the version `known`. `None` if there is none within `wait`.
    pub(super) async fn next(
        &self,
        job: &Job,
        known: &str,
        wait: Duration,
    ) -> Result<Option<State>> {
        let (method, request) = match job.file_name {
            Some(_) => ("HEAD", Request::default()),
            None => (
                "PROPFIND",
                Request::propfind("1").header("accept", MEDIA_TYPE),
            ),
        };
        let request = Request {
            wait,
            ..request.header("if-none-match", known)
        };
        let reply = self.send(method, &job.remote, request).await?;
        let version = version(&reply);
        if version.as_deref() == Some(known) {
            return Ok(None);
        }
        match &job.file_name {
            Some(name) => Ok(Some(State::of_file(name, version))),
            None => self.folder(job, reply).await.map(Some),
        }
    }

    /// Those of `paths` that someone has taken away on purpose, as davkeep tells.
    pub(super) async fn meant(&self, job: &Job, mut paths: &[String]) -> Result<BTreeSet<String>> {
        let mut meant = BTreeSet::new();
        while !paths.is_empty() {
            let mut size = 0;
            let fits = |path: &&String| {
                size += path.len() + 3;
                size < MAX_QUESTION_BYTES
            };
            let (asked, rest) = paths.split_at(paths.iter().take_while(fits).count().max(1));
            paths = rest;
            let mut request = Request::default()
                .header("accept", MEDIA_TYPE)
                .header("content-type", MEDIA_TYPE);
            request.body = Some(serde_json::to_string(&Absent {
                absent: asked.to_vec(),
            })?);
            let reply = self.send("PROPFIND", &job.remote, request).await?;
            if reply.status() != StatusCode::OK {
                return Err(self.refusal(reply).await);
            }
            meant.extend(serde_json::from_slice::<Absent>(&self.body(reply).await?)?.absent);
        }
        Ok(meant)
    }

    /// Asks for a file, on a condition such as `("if-match", ETAG)`.
    pub(super) async fn get(
        &self,
        method: &str,
        path: &str,
        condition: Option<(&'static str, &str)>,
    ) -> Result<Reply> {
        let headers = Vec::from_iter(condition);
        self.send(
            method,
            path,
            Request {
                headers,
                ..Request::default()
            },
        )
        .await
    }

    /// Checks that a reply carries the whole file.
    pub(super) async fn check_file(&self, path: &str, reply: Reply) -> Result<Reply> {
        if reply.status() != StatusCode::OK {
            return Err(self.refusal(reply).await);
        }
        // Servers answer a GET of a folder with a web page.
        if reply
            .header("content-type")
            .is_some_and(|name| name.starts_with("text/html"))
        {
            let probe = self.send("PROPFIND", path, Request::propfind("0")).await?;
            ensure!(
                !self
                    .listing(probe)
                    .await
                    .is_ok_and(|found| found.is_directory),
                "it is a folder; end the remote path with / to pull a folder"
            );
        }
        Ok(reply)
    }

    pub(super) fn explain(&self, error: davkeep_client::Error) -> anyhow::Error {
        let https = match self {
            Self::Enrolled(identity) => return identity.explain(error),
            Self::Other(https) => https,
        };
        let mut error = failure::explain(error);
        if let Some(failure) = error.downcast_mut::<ConnectionError>() {
            failure.advice = "check the server, REMOTEFS_BASE_URL, and the variables of the CA and the certificate";
            // The connection may be dead, and the files of the certificate may have been renewed.
            if let Ok(renewed) = from_environment() {
                *https.lock() = renewed;
            }
        }
        error
    }

    async fn folder(&self, job: &Job, reply: Reply) -> Result<State> {
        let mut state = State {
            version: None,
            files: BTreeMap::new(),
            refusal: None,
            closed: Vec::new(),
            time: reply.time(),
        };
        if reply.header("content-type") != Some(MEDIA_TYPE) {
            self.walk(job, reply, &mut state).await?;
            return Ok(state);
        }
        state.version = version(&reply);
        let status = reply.status();
        let listed: FolderState = serde_json::from_slice(&self.body(reply).await?)?;
        state.refusal = listed
            .reason
            .map(|reason| format!("the server answered {status}: {reason}"));
        for (path, etag) in listed.files {
            ensure!(
                path.split('/')
                    .all(|name| is_safe_name(name) && !is_own_name(name)),
                "the server lists {path:?}, which is no safe name for a file"
            );
            state.files.insert(path, Some(etag));
        }
        Ok(state)
    }

    /// Lists a folder of any WebDAV server, one subfolder at a time.
    async fn walk(&self, job: &Job, top: Reply, state: &mut State) -> Result<()> {
        let mut count = 0;
        let mut waiting = vec![(String::new(), Some(top))];
        while let Some((prefix, reply)) = waiting.pop() {
            let reply = match reply {
                Some(top) => top,
                None => {
                    let path = format!("{}{prefix}", job.remote);
                    let reply = self.send("PROPFIND", &path, Request::propfind("1")).await?;
                    if matches!(reply.status().as_u16(), 403 | 404) {
                        state.closed.push(prefix);
                        continue;
                    }
                    reply
                }
            };
            let found = self
                .listing(reply)
                .await
                .map_err(|error| match prefix.as_str() {
                    "" => error,
                    _ => error.context(format!("cannot list {prefix:?}")),
                })?;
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
                ensure!(
                    is_safe_name(&member.name),
                    "the server lists {path:?}, which is no safe name for a file"
                );
                // The reader of listings puts this character for bytes that are not UTF-8.
                if is_own_name(&member.name) || member.name.contains('\u{fffd}') {
                    continue;
                }
                if member.is_directory {
                    waiting.push((path + "/", None));
                } else {
                    state.files.insert(path, member.etag);
                }
            }
        }
        Ok(())
    }

    async fn listing(&self, reply: Reply) -> Result<Listing> {
        if reply.status() != StatusCode::MULTI_STATUS {
            return Err(self.refusal(reply).await);
        }
        let listing =
            Listing::parse(&self.body(reply).await?)?.context("the server has no such folder")?;
        // What is left out would be taken for deleted.
        ensure!(listing.is_complete, "the server has cut its listing short");
        Ok(listing)
    }

    async fn body(&self, mut reply: Reply) -> Result<Vec<u8>> {
        reply
            .body(MAX_LISTING_BYTES)
            .await
            .map_err(|error| self.explain(error))
    }

    async fn refusal(&self, reply: Reply) -> anyhow::Error {
        let is_redirect = reply.status().is_redirection();
        let refusal = self.explain(reply.into_error().await);
        if is_redirect {
            return anyhow!("{refusal}; if it is a folder, end the remote path with /");
        }
        refusal
    }

    async fn send(&self, method: &str, path: &str, parts: Request<'_>) -> Result<Reply> {
        let https = match self {
            Self::Enrolled(identity) => identity.connection()?,
            Self::Other(https) => https.lock().clone(),
        };
        let path = utf8_percent_encode(path, ESCAPED).to_string();
        let mut request = https
            .request(method.parse()?, &path)
            .header("prefer", format!("wait={}", parts.wait.as_secs()));
        for (name, value) in parts.headers {
            request = request.header(name, value);
        }
        if let Some(body) = parts.body {
            request = request.body(body);
        }
        https
            .send(request, parts.wait)
            .await
            .map_err(|error| self.explain(error))
    }
}

impl State {
    fn of_file(name: &str, version: Option<String>) -> Self {
        Self {
            files: BTreeMap::from([(name.to_owned(), version.clone())]),
            version,
            refusal: None,
            closed: Vec::new(),
            time: SystemTime::now(),
        }
    }
}

impl<'a> Request<'a> {
    fn propfind(depth: &'a str) -> Self {
        let request = Self {
            body: Some(QUERY.to_owned()),
            ..Self::default()
        };
        request
            .header("depth", depth)
            .header("content-type", "application/xml")
    }

    fn header(mut self, name: &'static str, value: &'a str) -> Self {
        self.headers.push((name, value));
        self
    }
}

/// What to wait on. `None` if the server does not hold requests for this path.
pub(super) fn version(reply: &Reply) -> Option<String> {
    reply.header("preference-applied")?;
    reply.header("etag").map(str::to_owned)
}

/// The ETag of a file, if every later version is sure to have another.
pub(super) fn reliable_etag(reply: &Reply) -> Option<String> {
    let etag = reply.header("etag").filter(|_| reply.has_settled_etag());
    version(reply).or(etag.map(str::to_owned))
}

fn from_environment() -> Result<Https> {
    let (url, options) = environment::server()?
        .context("give --identity, or set REMOTEFS_BASE_URL to name a WebDAV server")?;
    Ok(Https::new(url.as_str(), with_http2(options))?)
}
