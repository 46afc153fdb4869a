//! Reads the answer to a PROPFIND.

use percent_encoding::percent_decode_str;
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::remote::{Error, Member, Result};

pub(super) const QUERY: &str = r#"<?xml version="1.0" encoding="utf-8"?><propfind xmlns="DAV:"><prop><resourcetype/><getcontentlength/></prop></propfind>"#;

/// The target of a PROPFIND, and its members sorted by name.
pub(super) struct Listing {
    pub(super) is_directory: bool,
    pub(super) members: Vec<Member>,
}

#[derive(Deserialize)]
struct Multistatus {
    #[serde(default)]
    response: Vec<Response>,
}

#[derive(Deserialize)]
struct Response {
    href: String,
    #[serde(default)]
    propstat: Vec<Propstat>,
}

#[derive(Deserialize)]
struct Propstat {
    prop: Prop,
}

#[derive(Deserialize)]
struct Prop {
    resourcetype: Option<ResourceType>,
    getcontentlength: Option<String>,
}

#[derive(Deserialize)]
struct ResourceType {
    collection: Option<IgnoredAny>,
}

impl Listing {
    pub(super) fn parse(xml: &[u8]) -> Result<Self> {
        let malformed = || Error::new("the server's listing is not WebDAV", "Check that base_url is a WebDAV folder.");
        let parsed: Multistatus = quick_xml::de::from_reader(xml).map_err(|_| malformed())?;
        let mut entries: Vec<(usize, Member)> = parsed.response.iter().map(Response::entry).collect();
        // A proxy may change the start of each path, so the target is known by being the shortest.
        entries.sort_by(|(depth, one), (other_depth, other)| (depth, &one.name).cmp(&(other_depth, &other.name)));
        let mut entries = entries.into_iter().map(|(_, member)| member);
        Ok(Self { is_directory: entries.next().ok_or_else(malformed)?.is_directory, members: entries.collect() })
    }
}

impl Response {
    /// How deep it lies, and what it is. An `href` is a path or a whole URL.
    fn entry(&self) -> (usize, Member) {
        let href = self.href.trim();
        let path = match href.split_once("://").filter(|_| !href.starts_with('/')) {
            Some((_, rest)) => rest.split_once('/').unwrap_or_default().1,
            None => href,
        };
        let names: Vec<&str> = path.split('/').filter(|name| !name.is_empty()).collect();
        let props = || self.propstat.iter().map(|propstat| &propstat.prop);
        let is_directory = props().any(|prop| prop.resourcetype.as_ref().is_some_and(|it| it.collection.is_some()));
        let size =
            props().find_map(|prop| prop.getcontentlength.as_ref()?.trim().parse().ok()).filter(|_| !is_directory);
        let name = percent_decode_str(names.last().unwrap_or(&"")).decode_utf8_lossy().into_owned();
        (names.len(), Member { name, is_directory, size })
    }
}
