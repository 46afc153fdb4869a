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
    /// In place of properties, for a resource that the server cannot describe.
    status: Option<String>,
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
    /// `None` if the answer says that the target is not there.
    pub(super) fn parse(xml: &[u8]) -> Result<Option<Self>> {
        let malformed = || Error::new("the server's listing is not WebDAV", "Check that base_url is a WebDAV folder.");
        let parsed: Multistatus = quick_xml::de::from_reader(xml).map_err(|_| malformed())?;
        let mut entries: Vec<_> = parsed.response.iter().map(|it| (it.entry(), it.status())).collect();
        // A proxy may change the start of each path, so the target is known by being the shortest.
        entries.sort_by(|((depth, one), _), ((other_depth, other), _)| {
            (depth, &one.name).cmp(&(other_depth, &other.name))
        });
        let mut entries = entries.into_iter().map(|((_, member), status)| (member, status));
        let is_directory = match entries.next().ok_or_else(malformed)? {
            (target, 200..300) => target.is_directory,
            (_, 404 | 410) => return Ok(None),
            (_, status) => {
                return Err(Error::new(
                    format!("the server's listing reports {status} for it"),
                    "Look at the server's log.",
                ));
            }
        };
        let members = entries.filter(|(_, status)| !matches!(status, 404 | 410)).map(|(member, _)| member).collect();
        Ok(Some(Self { is_directory, members }))
    }
}

impl Response {
    fn status(&self) -> u16 {
        self.status.as_ref().and_then(|line| line.split_whitespace().nth(1)?.parse().ok()).unwrap_or(200)
    }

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

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(responses: &[(&str, u16)]) -> Result<Option<Vec<String>>> {
        let response = |(href, status): &(&str, u16)| match status {
            200 => format!("<response><href>{href}</href><propstat><prop/></propstat></response>"),
            _ => format!("<response><href>{href}</href><status>HTTP/1.1 {status} Reason</status></response>"),
        };
        let xml = format!(
            r#"<multistatus xmlns="DAV:">{}</multistatus>"#,
            responses.iter().map(response).collect::<String>()
        );
        Ok(Listing::parse(xml.as_bytes())?.map(|listing| listing.members.into_iter().map(|it| it.name).collect()))
    }

    #[test]
    fn a_status_in_place_of_properties_is_heeded() {
        assert_eq!(parse(&[("/d", 404)]).unwrap(), None);
        assert!(parse(&[("/d", 403)]).unwrap_err().cause.contains("403"));
        assert_eq!(parse(&[("/d", 200), ("/d/gone", 404), ("/d/hidden", 403)]).unwrap().unwrap(), ["hidden"]);
    }
}
