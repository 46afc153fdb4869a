//! One WebDAV request, and what its methods need to read from it.

use std::collections::{HashMap, hash_map};
use std::sync::Arc;

use davkeep_disk::text;
use http::Uri;
use http::header::HOST;
use http::request::Parts;

use super::if_header;
use crate::access::Rights;
use crate::audit::AuditEntry;
use crate::config::Limits;
use crate::files::{ConditionList, Depth, FileRequest, Files, Preconditions};
use crate::http::conditions::Conditions;
use crate::http::{LimitedBody, Refusal, RequestBody, content_digest};
use crate::routes::context::{Context, Settings, blocking};
use crate::store::{Entry, StorePath};

pub(super) struct DavRequest {
    pub(super) context: Arc<Context>,
    pub(super) settings: Arc<Settings>,
    pub(super) rights: Arc<Rights>,
    pub(super) audit: AuditEntry,
    pub(super) head: Parts,
    pub(super) path: StorePath,
}

impl DavRequest {
    pub(super) fn method(&self) -> &str {
        self.head.method.as_str()
    }

    pub(super) fn files(&self) -> &Arc<Files> {
        &self.context.files
    }

    pub(super) fn limits(&self) -> &Limits {
        &self.settings.config.limits
    }

    /// Whether the address ends with a slash, as only a folder's does.
    pub(super) fn names_folder(&self) -> bool {
        StorePath::names_folder(self.head.uri.path())
    }

    pub(super) fn header(&self, name: &str) -> Option<&[u8]> {
        self.head.headers.get(name).map(|value| value.as_bytes())
    }

    pub(super) fn depth(&self) -> Result<Depth, Refusal> {
        match self.header("depth") {
            Some(b"0") => Ok(Depth::Zero),
            Some(b"1") => Ok(Depth::One),
            Some(depth) if depth.eq_ignore_ascii_case(b"infinity") => Ok(Depth::Infinity),
            None => Ok(Depth::Infinity),
            Some(_) => Err(Refusal::bad_request("Depth must be 0, 1 or infinity")),
        }
    }

    /// The request as `files` sees it, with no HTTP in it.
    pub(super) fn file_request(&self) -> Result<Arc<FileRequest>, Refusal> {
        let lists = self.condition_lists()?;
        let version = Box::new(Conditions::of(&self.head.headers));
        Ok(Arc::new(FileRequest {
            rights: Arc::clone(&self.rights),
            path: self.path.clone(),
            names_folder: self.names_folder(),
            preconditions: Preconditions { version, lists },
            limits: self.limits().clone(),
            checks_ignition: self.context.checks_ignition(&self.settings),
            history: self.settings.config.history.clone(),
            audit: self.audit.clone(),
        }))
    }

    /// A header can hold thousands of lists for one long path, so they share it.
    fn condition_lists(&self) -> Result<Vec<ConditionList>, Refusal> {
        let mut paths = HashMap::new();
        let mut lists = Vec::new();
        for list in if_header::parse(&self.head.headers)? {
            let path = match paths.entry(list.resource) {
                hash_map::Entry::Occupied(known) => known.into_mut(),
                hash_map::Entry::Vacant(unknown) => {
                    let path = match list.resource {
                        Some(url) => self.resolve(url.as_bytes())?,
                        None => Some(self.path.clone()),
                    };
                    unknown.insert(path.map(Arc::new))
                }
            };
            lists.push(ConditionList {
                path: path.clone(),
                conditions: list.conditions,
            });
        }
        Ok(lists)
    }

    /// The path that a URL in a header names, or `None` if it is on another host.
    ///
    /// Ports are not compared, because they may differ behind a forwarder.
    pub(super) fn resolve(&self, url: &[u8]) -> Result<Option<StorePath>, Refusal> {
        let url = match Uri::try_from(url) {
            Ok(parsed) if !url.contains(&b'#') => parsed,
            _ => return Err(Refusal::bad_request("a header holds a malformed URL")),
        };
        let host_header = self.header(HOST.as_str());
        let host_header = host_header.and_then(|host| Uri::try_from(host).ok());
        let own_host = self.head.uri.host();
        let own_host = own_host.or(host_header.as_ref().and_then(Uri::host));
        // A proxy in front may send a `Host` of its own.
        let public = Uri::try_from(&self.context.url).ok();
        let mut our_hosts = own_host
            .into_iter()
            .chain(public.as_ref().and_then(Uri::host));
        if let (Some(theirs), Some(_)) = (url.host(), own_host)
            && !our_hosts.any(|ours| theirs.eq_ignore_ascii_case(ours))
        {
            return Ok(None);
        }
        self.settings.parse_path(url.path()).map(Some)
    }

    /// Reads the whole body of a method other than PUT, and verifies its digests.
    pub(super) async fn read_xml(&self, body: RequestBody) -> Result<String, Refusal> {
        let digests = content_digest::announced(&self.head.headers)?;
        let mut body = LimitedBody::xml(body, self.limits())?;
        let bytes = body.collect().await?;
        digests.verify_all(&bytes[..])?;
        content_digest::announced(body.trailers())?.verify_all(&bytes[..])?;
        match text::decode(&bytes) {
            Some(text) => Ok(text.into_owned()),
            None => Err(Refusal::bad_request("the body must be UTF-8 or UTF-16")),
        }
    }

    /// Runs `work` on a thread that may wait for the disk.
    pub(super) async fn blocking<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> Result<T, Refusal> + Send + 'static,
    ) -> Result<T, Refusal> {
        let request = Arc::clone(self);
        blocking(move || work(&request)).await
    }

    /// What is at the request's path, if the caller may know of it. Blocks.
    pub(super) fn visible_entry(&self) -> Result<Entry, Refusal> {
        let entry = self.files().store().entry(&self.path)?;
        let entry = entry.ok_or_else(Refusal::not_found)?;
        let has_wrong_slash = self.names_folder() && !entry.is_folder;
        if has_wrong_slash || !self.rights.may_see(&self.path, entry.is_folder) {
            return Err(Refusal::not_found());
        }
        Ok(entry)
    }

    /// Blocks.
    pub(super) fn visible_members(&self) -> Result<Vec<(StorePath, Entry)>, Refusal> {
        let mut members = self.files().store().list(&self.path)?;
        members.retain(|(path, entry)| self.rights.may_see(path, entry.is_folder));
        Ok(members)
    }
}
