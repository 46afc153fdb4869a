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
use crate::store::{Entry, Property, Sidecars, StorePath, Tree};

const SLICE_SIZE: usize = 256 << 10;
/// The properties that the server computes, and nobody can set.
const NAMES: [&str; 7] = [
    "resourcetype",
    "getcontentlength",
    "getcontenttype",
    "getetag",
    "getlastmodified",
    "lockdiscovery",
    "supportedlock",
];
/// These are computed too, unless a client has set them.
const SETTABLE: [&str; 2] = ["creationdate", "displayname"];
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
    /// The folder of the last resource, and where its members' dead properties are.
    sidecars: Option<(StorePath, io::Result<Option<Sidecars>>)>,
    /// The folders whose members are missing, because the server may not list them.
    closed: BTreeSet<StorePath>,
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
    let etag = request.rights.may_read(&request.path).then(|| entry.etag());
    let mut below = Tree::default();
    if entry.is_folder && depth == Depth::One {
        below.members = request.visible_members()?;
    } else if entry.is_folder && depth == Depth::Infinity {
        let limit = request.limits().listing_members;
        let may_see =
            |path: &StorePath, entry: &Entry| request.rights.may_see(path, entry.is_folder);
        match files.store().tree(&request.path, limit, may_see)? {
            Some(tree) => below = tree,
            None => return Ok(too_many_members(limit)),
        }
    }
    below.members.insert(0, (request.path.clone(), entry));
    let listing = Listing {
        request,
        query,
        sidecars: None,
        resources: below.members.into_iter(),
        closed: below.closed,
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

fn too_many_members(limit: usize) -> Response {
    let body = format!(
        "{}<D:error xmlns:D=\"DAV:\"><D:propfind-finite-depth/><!-- The folder has more than \
         {limit} members below it (listing_members). Send Depth: 1. --></D:error>\n",
        xml::PROLOGUE
    );
    reply::whole(StatusCode::FORBIDDEN, XML, body)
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
            out.push_str("<D:response><D:href>");
            path.append_href(entry.is_folder, &mut out);
            out.push_str("</D:href>");
            if self.closed.contains(&path) {
                out.push_str("<D:status>HTTP/1.1 403 Forbidden</D:status>");
            } else {
                let dead = self.dead_properties(&path, &entry);
                self.describe(&path, &entry, dead, &mut propstats);
                propstats.drain_into(&mut out);
            }
            out.push_str("</D:response>\n");
        }
        (out.into(), Some(self))
    }

    fn describe(
        &self,
        path: &StorePath,
        entry: &Entry,
        dead: io::Result<Vec<Property>>,
        out: &mut Propstats,
    ) {
        let live = LiveProperties {
            files: self.request.files(),
            path,
            entry,
            is_readable: self.request.rights.may_read(path),
        };
        let is_damaged = dead.is_err();
        let dead = dead.unwrap_or_else(|error| {
            tracing::error!("cannot read the properties of {path}: {error}");
            Vec::new()
        });
        let is_computed = |name: &str| {
            live.has(name)
                && !dead
                    .iter()
                    .any(|set| set.namespace == DAV && set.name == name)
        };
        let live_names = NAMES
            .into_iter()
            .chain(SETTABLE)
            .filter(|name| is_computed(name));
        match &self.query {
            Query::All => {
                live_names.for_each(|name| live.write(name, &mut out.found));
                let values = dead.iter().map(|property| property.xml.as_str());
                out.found.extend(values);
            }
            Query::OnlyNames => {
                out.found
                    .extend(live_names.map(|name| format!("<D:{name}/>")));
                let names = dead.iter().cloned().map(Name::from);
                out.found.extend(names.map(|name| name.empty_element()));
            }
            Query::Listed(names) => {
                for name in names {
                    if name.namespace == DAV && is_computed(&name.local) {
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

    fn dead_properties(&mut self, path: &StorePath, entry: &Entry) -> io::Result<Vec<Property>> {
        if !self.query.wants_dead_properties() || !self.request.rights.may_read(path) {
            return Ok(Vec::new());
        }
        let store = self.request.files().store();
        let Some((folder, name)) = path.split() else {
            return store.properties(path, entry);
        };
        self.sidecars.take_if(|(last, _)| *last != folder);
        match &self
            .sidecars
            .get_or_insert_with(|| (folder.clone(), store.sidecars(&folder)))
            .1
        {
            Ok(Some(sidecars)) => sidecars.properties(name, entry),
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
            _ => self.is_readable && (NAMES.contains(&name) || SETTABLE.contains(&name)),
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
            // Each write makes a new file, so that is when this one was created.
            "creationdate" => {
                let created = entry.modified.min(entry.changed);
                _ = write!(out, "{}", humantime::format_rfc3339_seconds(created));
            }
            "displayname" => {
                let name = String::from_utf8_lossy(self.path.name());
                let is_no_xml = |it: char| it.is_control() || matches!(it, '\u{fffe}' | '\u{ffff}');
                out.push_str(&quick_xml::escape::escape(
                    name.replace(is_no_xml, "\u{fffd}"),
                ));
            }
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
