//! The properties that the server computes, and nobody can set.

use std::fmt::Write;

use super::lock_xml;
use super::xml::{DAV, Name};
use crate::files::Files;
use crate::http::download::media_type;
use crate::store::{Entry, StorePath};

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
                    out.push_str(&lock_xml::active_lock(&lock));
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
