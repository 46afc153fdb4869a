//! PROPFIND. The answer is written a slice at a time, so a long listing takes little memory.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::io;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::StatusCode;
use http::header::ETAG;

use super::lock::active_lock;
use super::request::DavRequest;
use super::xml::{self, DAV, Name};
use crate::files::{Depth, Files};
use crate::http::download::media_type;
use crate::http::reply::{self, XML};
use crate::http::{Body, Refusal, RequestBody, Response, file_mode};
use crate::routes::context::blocking;
use crate::store::{Entry, Property, Sidecars, StorePath};

const SLICE_SIZE: usize = 256 << 10;
const INFINITE_DEPTH: &str = "<D:error xmlns:D=\"DAV:\"><D:propfind-finite-depth/>\
    <!-- Send Depth: 0 or Depth: 1. --></D:error>\n";
pub(super) const NAMES: [&str; 7] = [
    "resourcetype",
    "getcontentlength",
    "getcontenttype",
    "getetag",
    "getlastmodified",
    "lockdiscovery",
    "supportedlock",
];
const SUPPORTED_LOCKS: &str = "\
    <D:lockentry><D:lockscope><D:exclusive/></D:lockscope>\
    <D:locktype><D:write/></D:locktype></D:lockentry>\
    <D:lockentry><D:lockscope><D:shared/></D:lockscope>\
    <D:locktype><D:write/></D:locktype></D:lockentry>";

/// Which properties the client asks for.
enum Query {
    All,
    OnlyNames,
    Listed(BTreeSet<Name>),
}

/// The properties of one resource, as XML, by the status that they get.
#[derive(Default)]
struct Propstats {
    found: String,
    missing: String,
    unreadable: String,
}

/// The part of the answer that is still to be written.
struct Listing {
    request: Arc<DavRequest>,
    query: Query,
    is_deep: bool,
    /// Where the members' dead properties are, if they have any that are asked for.
    sidecars: io::Result<Option<Sidecars>>,
    resources: std::vec::IntoIter<(StorePath, Entry)>,
}

pub(super) async fn propfind(
    request: Arc<DavRequest>,
    body: RequestBody,
) -> Result<Response, Refusal> {
    let body = request.read_xml(body).await?;
    blocking(move || respond(request, &body)).await
}

/// Writes the first slice. Blocks.
fn respond(request: Arc<DavRequest>, body: &str) -> Result<Response, Refusal> {
    let query = Query::parse(body, request.limits().xml_depth)?;
    let depth = request.depth()?;
    let entry = request.visible_entry()?;
    let files = request.files();
    files.check_preconditions(&*request.file_request()?, Some(&entry))?;
    let is_deep = entry.is_folder && depth == Depth::Infinity;
    if is_deep && !request.settings.config.is_test {
        let body = [xml::PROLOGUE, INFINITE_DEPTH].concat();
        return Ok(reply::whole(StatusCode::FORBIDDEN, XML, body));
    }

    let etag = request.rights.may_read(&request.path).then(|| entry.etag());
    let mut resources = vec![(request.path.clone(), entry)];
    let mut sidecars = Ok(None);
    if entry.is_folder && depth == Depth::One {
        resources.extend(request.visible_members()?);
        if query.wants_dead_properties() {
            sidecars = files.store().sidecars(&request.path);
        }
    }
    if is_deep {
        add_all_below(&request, &mut resources)?;
    }
    let listing = Listing {
        is_deep,
        request,
        query,
        sidecars,
        resources: resources.into_iter(),
    };
    let (first, rest) = listing.write_slice([xml::PROLOGUE, xml::MULTISTATUS].concat());
    let mut response = reply::whole(StatusCode::MULTI_STATUS, XML, first.clone());
    if let Some(etag) = etag {
        let headers = response.headers_mut();
        headers.insert(ETAG, reply::header(etag));
        if !entry.is_folder {
            headers.insert(file_mode::NAME, file_mode::value(entry.mode));
        }
    }
    if rest.is_some() {
        let rest = stream::try_unfold(rest, next_slice);
        *response.body_mut() = Body::streamed(stream::iter([Ok(first)]).chain(rest));
    }
    Ok(response)
}

/// Only test mode allows this, because one request could cost any amount of work.
fn add_all_below(request: &DavRequest, resources: &mut Vec<(StorePath, Entry)>) -> io::Result<()> {
    let mut folders = vec![request.path.clone()];
    while let Some(folder) = folders.pop() {
        for (path, entry) in request.files().store().list(&folder)? {
            if !request.rights.may_see(&path, entry.is_folder) {
                continue;
            }
            if entry.is_folder {
                folders.push(path.clone());
            }
            resources.push((path, entry));
        }
    }
    Ok(())
}

async fn next_slice(listing: Option<Listing>) -> io::Result<Option<(Bytes, Option<Listing>)>> {
    let Some(listing) = listing else {
        return Ok(None);
    };
    let write = move || listing.write_slice(String::with_capacity(SLICE_SIZE + SLICE_SIZE / 8));
    Ok(Some(tokio::task::spawn_blocking(write).await?))
}

impl Query {
    fn parse(body: &str, depth_limit: usize) -> Result<Self, Refusal> {
        if body.trim_ascii().is_empty() {
            return Ok(Self::All);
        }
        let document = xml::parse(body, "propfind", depth_limit)?;
        let child = |name: &str| xml::child(document.root_element(), name);
        match (child("allprop"), child("propname"), child("prop")) {
            (Some(_), None, None) => Ok(Self::All),
            (None, Some(_), None) => Ok(Self::OnlyNames),
            (None, None, Some(prop)) => {
                Ok(Self::Listed(xml::elements(prop).map(Name::of).collect()))
            }
            _ => Err(Refusal::bad_request(
                "a propfind holds exactly one of allprop, propname and prop",
            )),
        }
    }

    fn wants_dead_properties(&self) -> bool {
        match self {
            Self::All | Self::OnlyNames => true,
            Self::Listed(names) => !names.iter().all(is_live),
        }
    }
}

impl Listing {
    /// Returns the next part of the answer, and the listing again if more is to come.
    fn write_slice(mut self, mut out: String) -> (Bytes, Option<Self>) {
        let mut propstats = Propstats::default();
        while out.len() < SLICE_SIZE {
            let Some((path, entry)) = self.resources.next() else {
                out.push_str(xml::END);
                return (out.into(), None);
            };
            self.describe(&path, &entry, &mut propstats);
            out.push_str("<D:response><D:href>");
            path.append_href(entry.is_folder, &mut out);
            out.push_str("</D:href>");
            propstats.drain_into(&mut out);
            out.push_str("</D:response>\n");
        }
        (out.into(), Some(self))
    }

    fn describe(&self, path: &StorePath, entry: &Entry, out: &mut Propstats) {
        let live = LiveProperties {
            files: self.request.files(),
            path,
            entry,
            is_readable: self.request.rights.may_read(path),
        };
        let mut dead = Vec::new();
        let mut is_damaged = false;
        if live.is_readable && self.query.wants_dead_properties() {
            match self.dead_properties(path, entry) {
                Ok(properties) => dead = properties,
                Err(error) => {
                    tracing::error!("cannot read the properties of {path}: {error}");
                    is_damaged = true;
                }
            }
        }

        let live_names = NAMES.into_iter();
        let live_names = live_names.filter(|name| live.has(name));
        match &self.query {
            Query::All => {
                live_names.for_each(|name| live.write(name, &mut out.found));
                let values = dead.iter().map(|property| property.xml.as_str());
                out.found.extend(values);
            }
            Query::OnlyNames => {
                out.found
                    .extend(live_names.map(|name| format!("<D:{name}/>")));
                let names = dead.into_iter().map(Name::from);
                out.found.extend(names.map(|name| name.empty_element()));
            }
            Query::Listed(names) => {
                for name in names {
                    if name.namespace == DAV && live.has(&name.local) {
                        live.write(&name.local, &mut out.found);
                    } else if let Some(property) = dead.iter().find(|dead| name.is(dead)) {
                        out.found.push_str(&property.xml);
                    } else if is_damaged && !is_live(name) {
                        out.unreadable.push_str(&name.empty_element());
                    } else {
                        out.missing.push_str(&name.empty_element());
                    }
                }
            }
        }
        // The names of the unreadable properties are unknown, so their propstat is blank.
        if is_damaged && !matches!(self.query, Query::Listed(_)) {
            out.unreadable.push(' ');
        }
    }

    fn dead_properties(&self, path: &StorePath, entry: &Entry) -> io::Result<Vec<Property>> {
        if self.is_deep || *path == self.request.path {
            return self.request.files().store().properties(path, entry);
        }
        match &self.sidecars {
            Ok(Some(sidecars)) => sidecars.properties(path.name(), entry),
            Ok(None) => Ok(Vec::new()),
            Err(error) => Err(error.kind().into()),
        }
    }
}

impl Propstats {
    /// Keeps its memory for the next resource.
    fn drain_into(&mut self, out: &mut String) {
        // A response must hold a propstat, even for a request that names no property.
        if self.found.is_empty() && self.missing.is_empty() && self.unreadable.is_empty() {
            self.found.push(' ');
        }
        for (status, properties) in [
            ("200 OK", &mut self.found),
            ("404 Not Found", &mut self.missing),
            ("500 Internal Server Error", &mut self.unreadable),
        ] {
            xml::propstat(out, status, properties);
            properties.clear();
        }
    }
}

/// The live properties of one resource.
pub(super) struct LiveProperties<'a> {
    pub(super) files: &'a Files,
    pub(super) path: &'a StorePath,
    pub(super) entry: &'a Entry,
    /// False for a folder that only leads to something readable. It shows only that it is a folder.
    pub(super) is_readable: bool,
}

impl LiveProperties<'_> {
    pub(super) fn has(&self, name: &str) -> bool {
        match name {
            "resourcetype" => true,
            "getcontentlength" | "getcontenttype" => self.is_readable && !self.entry.is_folder,
            _ => self.is_readable && NAMES.contains(&name),
        }
    }

    /// Appends a property that the resource [has](Self::has).
    pub(super) fn write(&self, name: &str, out: &mut String) {
        let entry = self.entry;
        out.extend(["<D:", name, ">"]);
        match name {
            "resourcetype" if entry.is_folder => out.push_str("<D:collection/>"),
            "getcontentlength" => _ = write!(out, "{}", entry.len),
            "getcontenttype" => out.push_str(media_type(self.path)),
            "getetag" => out.push_str(&entry.etag()),
            "getlastmodified" => _ = write!(out, "{}", httpdate::HttpDate::from(entry.modified)),
            "lockdiscovery" => {
                for lock in self.files.locks_covering(self.path) {
                    out.push_str(&active_lock(&lock));
                }
            }
            "supportedlock" => out.push_str(SUPPORTED_LOCKS),
            _ => {}
        }
        out.extend(["</D:", name, ">"]);
    }
}

pub(super) fn is_live(name: &Name) -> bool {
    name.namespace == DAV && NAMES.contains(&name.local.as_str())
}
