//! PROPFIND. The answer is written a slice at a time, so a long listing takes little memory.

use std::fmt::Write;
use std::io;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::StatusCode;

use super::xml::{self, DAV, Name};
use super::{Call, Depth};
use crate::http::download::media_type;
use crate::http::reply::{self, Body, Refusal, Response, XML};
use crate::store::{Entry, Property, Sidecars, StorePath};

const SLICE: usize = 256 << 10;
/// The properties that the server computes, and nobody can set.
const LIVE: [&str; 7] = [
    "resourcetype",
    "getcontentlength",
    "getcontenttype",
    "getetag",
    "getlastmodified",
    "lockdiscovery",
    "supportedlock",
];
const SUPPORTED_LOCKS: &str = "<D:lockentry><D:lockscope><D:exclusive/></D:lockscope><D:locktype><D:write/></D:locktype></D:lockentry>\
    <D:lockentry><D:lockscope><D:shared/></D:lockscope><D:locktype><D:write/></D:locktype></D:lockentry>";

enum Query {
    All,
    Names,
    Some(Vec<Name>),
}

/// The properties of one resource, as XML, by the status that they get.
#[derive(Default)]
struct Described {
    found: String,
    missing: String,
    unreadable: String,
}

struct Writer {
    call: Arc<Call>,
    query: Query,
    /// Where the members' dead properties are, if they have any that are asked for.
    sidecars: io::Result<Option<Sidecars>>,
    resources: std::vec::IntoIter<(StorePath, Entry)>,
}

pub(crate) async fn propfind(call: Arc<Call>, body: String) -> Result<Response, Refusal> {
    let shared = Arc::clone(&call);
    let first = call.on_disk(move |call| {
        let (query, depth) = (Query::parse(&body, call.limits().xml_depth)?, call.depth()?);
        let entry = call.visible_entry()?;
        call.check_change(Some(&entry), &[])?;
        let mut resources = vec![(call.path.clone(), entry)];
        let mut sidecars = Ok(None);
        match depth {
            Depth::Infinity if entry.is_folder => return Ok(None),
            Depth::One if entry.is_folder => {
                resources.extend(call.visible_members()?);
                if query.wants_dead() {
                    sidecars = call.site.store.sidecars(&call.path);
                }
            }
            _ => {}
        }
        let writer = Writer {
            call: shared,
            query,
            sidecars,
            resources: resources.into_iter(),
        };
        Ok(Some(
            writer.slice([xml::PROLOGUE, xml::MULTISTATUS].concat()),
        ))
    });
    let Some((first, rest)) = first.await? else {
        let error = "<D:error xmlns:D=\"DAV:\"><D:propfind-finite-depth/><!-- Send Depth: 0 or Depth: 1. --></D:error>\n";
        return Ok(reply::whole(
            StatusCode::FORBIDDEN,
            XML,
            [xml::PROLOGUE, error].concat(),
        ));
    };
    let mut response = reply::whole(StatusCode::MULTI_STATUS, XML, first.clone());
    if rest.is_some() {
        let rest = stream::try_unfold(rest, async |writer: Option<Writer>| match writer {
            Some(writer) => {
                let slice = move || writer.slice(String::with_capacity(SLICE + SLICE / 8));
                Ok(Some(tokio::task::spawn_blocking(slice).await?))
            }
            None => Ok(None),
        });
        *response.body_mut() = Body::streamed(stream::iter([Ok(first)]).chain(rest));
    }
    Ok(response)
}

impl Query {
    fn parse(body: &str, deepest: usize) -> Result<Self, Refusal> {
        if body.trim_ascii().is_empty() {
            return Ok(Self::All);
        }
        let document = xml::parse(body, "propfind", deepest)?;
        match ["allprop", "propname", "prop"].map(|name| xml::child(document.root_element(), name))
        {
            [Some(_), None, None] => Ok(Self::All),
            [None, Some(_), None] => Ok(Self::Names),
            [None, None, Some(prop)] => {
                let names: std::collections::BTreeSet<Name> =
                    xml::elements(prop).map(Name::of).collect();
                Ok(Self::Some(names.into_iter().collect()))
            }
            _ => Err(Refusal::bad_request(
                "a propfind holds exactly one of allprop, propname and prop",
            )),
        }
    }

    fn wants_dead(&self) -> bool {
        !matches!(self, Self::Some(names) if names.iter().all(is_live))
    }
}

impl Writer {
    /// The next part of the answer, and the writer again if more is to come.
    fn slice(mut self, mut out: String) -> (Bytes, Option<Self>) {
        let mut described = Described::default();
        while out.len() < SLICE {
            let Some((path, entry)) = self.resources.next() else {
                return ((out + xml::END).into(), None);
            };
            self.describe(&path, &entry, &mut described);
            let Described {
                found,
                missing,
                unreadable,
            } = &mut described;
            // A response must hold a propstat, even to an empty request.
            if found.is_empty() && missing.is_empty() && unreadable.is_empty() {
                found.push(' ');
            }
            out.extend([
                "<D:response><D:href>",
                &path.href(entry.is_folder),
                "</D:href>",
            ]);
            for (status, properties) in [
                ("200 OK", found),
                ("404 Not Found", missing),
                ("500 Internal Server Error", unreadable),
            ] {
                xml::propstat(&mut out, status, properties);
                properties.clear();
            }
            out.push_str("</D:response>\n");
        }
        (out.into(), Some(self))
    }

    /// `None` if they cannot be read, which is logged.
    fn dead(&self, path: &StorePath, entry: &Entry) -> Option<Vec<Property>> {
        let read = match &self.sidecars {
            _ if *path == self.call.path => self.call.site.store.properties(path, entry),
            Ok(Some(sidecars)) => sidecars.properties(path.name(), entry),
            Ok(None) => Ok(Vec::new()),
            Err(error) => Err(error.kind().into()),
        };
        read.inspect_err(|error| tracing::error!("cannot read the properties of {path}: {error}"))
            .ok()
    }

    fn describe(&self, path: &StorePath, entry: &Entry, described: &mut Described) {
        let Described {
            found,
            missing,
            unreadable,
        } = described;
        // Of a folder that is only on the way, the caller learns that it is a folder.
        let is_readable = self.call.rights.may_read(path);
        let dead = if is_readable && self.query.wants_dead() {
            self.dead(path, entry)
        } else {
            Some(Vec::new())
        };
        let is_damaged = dead.is_none();
        let dead = dead.unwrap_or_default();
        if is_damaged && !matches!(self.query, Query::Some(_)) {
            // Their names are unknown.
            unreadable.push(' ');
        }
        let live = |name: &str, out: &mut String| {
            (is_readable || name == "resourcetype") && self.live(name, path, entry, out)
        };
        match &self.query {
            Query::All => {
                LIVE.iter().for_each(|name| _ = live(name, found));
                found.extend(dead.iter().map(|property| property.xml.as_str()));
            }
            Query::Names => {
                found.extend(
                    LIVE.iter()
                        .filter(|name| live(name, &mut String::new()))
                        .map(|name| format!("<D:{name}/>")),
                );
                found.extend(dead.into_iter().map(|it| {
                    Name {
                        namespace: it.namespace,
                        local: it.name,
                    }
                    .empty_element()
                }));
            }
            Query::Some(names) => {
                for name in names
                    .iter()
                    .filter(|name| name.namespace != DAV || !live(&name.local, found))
                    .collect::<Vec<_>>()
                {
                    match dead.iter().find(|property| name.is(property)) {
                        Some(property) => found.push_str(&property.xml),
                        None if is_damaged && !is_live(name) => {
                            unreadable.push_str(&name.empty_element())
                        }
                        None => missing.push_str(&name.empty_element()),
                    }
                }
            }
        }
    }

    /// Appends a live property, if the resource has one of that name.
    fn live(&self, name: &str, path: &StorePath, entry: &Entry, out: &mut String) -> bool {
        let start = out.len();
        out.extend(["<D:", name, ">"]);
        match name {
            "resourcetype" => out.push_str(if entry.is_folder {
                "<D:collection/>"
            } else {
                ""
            }),
            "getcontentlength" if !entry.is_folder => _ = write!(out, "{}", entry.len),
            "getcontenttype" if !entry.is_folder => out.push_str(media_type(path)),
            "getetag" => out.push_str(&entry.etag()),
            "getlastmodified" => _ = write!(out, "{}", httpdate::HttpDate::from(entry.modified)),
            "lockdiscovery" => out.extend(
                self.call
                    .site
                    .locks
                    .covering(path)
                    .iter()
                    .map(|lock| lock.xml()),
            ),
            "supportedlock" => out.push_str(SUPPORTED_LOCKS),
            _ => {
                out.truncate(start);
                return false;
            }
        }
        out.extend(["</D:", name, ">"]);
        true
    }
}

pub(crate) fn is_live(name: &Name) -> bool {
    name.namespace == DAV && LIVE.contains(&&*name.local)
}
