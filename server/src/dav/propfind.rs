//! PROPFIND. The answer is written a slice at a time, so a long listing takes little memory.

use std::fmt::Write;
use std::io;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::StatusCode;

use super::locks::Lock;
use super::xml::{self, DAV, Name};
use super::{Call, Depth};
use crate::download::media_type;
use crate::reply::{self, Body, Refusal, Response, XML};
use crate::store::{Entry, Property, StorePath};

const SLICE: usize = 256 << 10;
/// The properties that the server computes, and nobody can set.
pub(super) const LIVE: [&str; 7] = [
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

struct Writer {
    call: Arc<Call>,
    query: Query,
    locks: Vec<Lock>,
    members_have_properties: bool,
    resources: std::vec::IntoIter<(StorePath, Entry)>,
}

pub(super) async fn propfind(call: Arc<Call>, body: String) -> Result<Response, Refusal> {
    let shared = Arc::clone(&call);
    let first = call.on_disk(move |call| {
        let (query, depth) = (Query::parse(&body, call.limits().xml_depth)?, call.depth()?);
        let entry = call.visible_entry()?;
        call.check_change(Some(&entry), &[])?;
        let (mut resources, mut members_have_properties) = (vec![(call.path.clone(), entry)], false);
        match depth {
            Depth::Infinity if entry.is_folder => return Ok(None),
            Depth::One if entry.is_folder => {
                resources.extend(call.visible_members()?);
                members_have_properties = call.site.store.members_have_properties(&call.path)?;
            }
            _ => {}
        }
        let locks = call.site.locks.overlapping(&call.path);
        let writer = Writer { call: shared, query, locks, members_have_properties, resources: resources.into_iter() };
        Ok(Some(writer.slice([xml::PROLOGUE, xml::MULTISTATUS].concat())?))
    });
    let Some((first, rest)) = first.await? else {
        let error =
            "<D:error xmlns:D=\"DAV:\"><D:propfind-finite-depth/><!-- Send Depth: 0 or Depth: 1. --></D:error>\n";
        return Ok(reply::whole(StatusCode::FORBIDDEN, XML, [xml::PROLOGUE, error].concat()));
    };
    let mut response = reply::whole(StatusCode::MULTI_STATUS, XML, first.clone());
    if rest.is_some() {
        let rest = stream::try_unfold(rest, async |writer: Option<Writer>| match writer {
            Some(writer) => tokio::task::spawn_blocking(move || writer.slice(String::with_capacity(SLICE + SLICE / 8)))
                .await?
                .map(Some),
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
        match ["allprop", "propname", "prop"].map(|name| xml::child(document.root_element(), name)) {
            [Some(_), None, None] => Ok(Self::All),
            [None, Some(_), None] => Ok(Self::Names),
            [None, None, Some(prop)] => {
                let names: std::collections::BTreeSet<Name> = xml::elements(prop).map(Name::of).collect();
                Ok(Self::Some(names.into_iter().collect()))
            }
            _ => Err(Refusal::bad_request("a propfind holds exactly one of allprop, propname and prop")),
        }
    }
}

impl Writer {
    /// The next part of the answer, and the writer again if more is to come.
    fn slice(mut self, mut out: String) -> io::Result<(Bytes, Option<Self>)> {
        let (mut found, mut missing) = (String::new(), String::new());
        while out.len() < SLICE {
            let Some((path, entry)) = self.resources.next() else { return Ok(((out + xml::END).into(), None)) };
            found.clear();
            missing.clear();
            self.describe(&path, &entry, &mut found, &mut missing)?;
            out.extend(["<D:response><D:href>", &path.href(entry.is_folder), "</D:href>"]);
            // A response must hold a propstat, even to an empty request.
            xml::propstat(&mut out, "200 OK", if found.is_empty() && missing.is_empty() { " " } else { &found });
            xml::propstat(&mut out, "404 Not Found", &missing);
            out.push_str("</D:response>\n");
        }
        Ok((out.into(), Some(self)))
    }

    fn describe(&self, path: &StorePath, entry: &Entry, found: &mut String, missing: &mut String) -> io::Result<()> {
        // Of a folder that is only on the way, the caller learns that it is a folder.
        let is_readable = self.call.rights.may_read(path);
        let has_own = is_readable && (self.members_have_properties || *path == self.call.path);
        let dead: Vec<Property> = if has_own { self.call.site.store.properties(path)? } else { Vec::new() };
        let live =
            |name: &str, out: &mut String| (is_readable || name == "resourcetype") && self.live(name, path, entry, out);
        match &self.query {
            Query::All => {
                LIVE.iter().for_each(|name| _ = live(name, found));
                found.extend(dead.iter().map(|property| property.xml.as_str()));
            }
            Query::Names => {
                found.extend(
                    LIVE.iter().filter(|name| live(name, &mut String::new())).map(|name| format!("<D:{name}/>")),
                );
                found.extend(
                    dead.into_iter().map(|it| Name { namespace: it.namespace, local: it.name }.empty_element()),
                );
            }
            Query::Some(names) => {
                for name in
                    names.iter().filter(|name| name.namespace != DAV || !live(&name.local, found)).collect::<Vec<_>>()
                {
                    match dead.iter().find(|property| name.is(property)) {
                        Some(property) => found.push_str(&property.xml),
                        None => missing.push_str(&name.empty_element()),
                    }
                }
            }
        }
        Ok(())
    }

    /// Appends a live property, if the resource has one of that name.
    fn live(&self, name: &str, path: &StorePath, entry: &Entry, out: &mut String) -> bool {
        let start = out.len();
        out.extend(["<D:", name, ">"]);
        match name {
            "resourcetype" => out.push_str(if entry.is_folder { "<D:collection/>" } else { "" }),
            "getcontentlength" if !entry.is_folder => _ = write!(out, "{}", entry.len),
            "getcontenttype" if !entry.is_folder => out.push_str(media_type(path)),
            "getetag" => out.push_str(&entry.etag()),
            "getlastmodified" => _ = write!(out, "{}", httpdate::HttpDate::from(entry.modified)),
            "lockdiscovery" => out.extend(self.locks.iter().filter(|lock| lock.covers(path)).map(Lock::xml)),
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
