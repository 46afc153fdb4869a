//! Reads the answer to a PROPFIND, from any WebDAV server.

use std::collections::BTreeMap;

use percent_encoding::percent_decode_str;
use roxmltree::{Document, Node};

/// The target of a PROPFIND, and its members sorted by name.
pub struct Listing {
    pub is_directory: bool,
    pub members: Vec<Member>,
    /// False if the server has left members out (RFC 6578, section 3.6).
    pub is_complete: bool,
}

pub struct Member {
    /// As the server gave it. It may be `..`, or hold a slash.
    pub name: String,
    pub is_directory: bool,
    /// `None` for a directory, and where the server does not say.
    pub size: Option<u64>,
    pub etag: Option<String>,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum ListingError {
    #[error("the server's listing is not WebDAV")]
    Malformed,
    #[error("the server's listing reports {0} for it")]
    Status(u16),
}

/// All that the responses say about one resource.
#[derive(Default)]
struct Entry {
    /// The status that the server gave in place of properties.
    failure: Option<u16>,
    /// The status with which it withheld `resourcetype`.
    type_failure: Option<u16>,
    is_directory: Option<bool>,
    ends_with_slash: bool,
    size: Option<u64>,
    etag: Option<String>,
}

impl Listing {
    /// `None` if the answer says that the target is not there.
    pub fn parse(xml: &[u8]) -> Result<Option<Self>, ListingError> {
        let text = String::from_utf8_lossy(xml);
        let document = Document::parse(text.trim_start()).map_err(|_| ListingError::Malformed)?;
        // A proxy may change the start of each path. So the entries are sorted by depth, and the
        // target is the first.
        let mut entries: BTreeMap<(usize, String), Entry> = BTreeMap::new();
        for response in children(document.root_element(), "response") {
            for href in children(response, "href").map(text_of) {
                entries
                    .entry(depth_and_name(&href))
                    .or_default()
                    .add(response, &href);
            }
        }

        let (_, target) = entries.pop_first().ok_or(ListingError::Malformed)?;
        if let Some(status) = target.failure
            && !target.is_truncated()
        {
            return match status {
                404 | 410 => Ok(None),
                _ => Err(ListingError::Status(status)),
            };
        }
        // Without its type or a final slash, we cannot tell a directory from a file.
        if let Some(status) = target.type_failure
            && status != 404
            && !target.ends_with_slash
        {
            return Err(ListingError::Status(status));
        }

        let mut members = Vec::new();
        for ((_, name), entry) in entries {
            if matches!(entry.failure, Some(404 | 410)) {
                continue;
            }
            let is_directory = entry.is_directory();
            members.push(Member {
                name,
                is_directory,
                size: if is_directory { None } else { entry.size },
                etag: entry.etag,
            });
        }
        Ok(Some(Self {
            is_directory: target.is_directory(),
            members,
            is_complete: !target.is_truncated(),
        }))
    }
}

impl Entry {
    fn add(&mut self, response: Node, href: &str) {
        self.ends_with_slash |= href.ends_with('/');
        self.failure = self.failure.or(failure(response));
        for propstat in children(response, "propstat") {
            let property =
                |name| children(propstat, "prop").find_map(|prop| children(prop, name).next());
            let resourcetype = property("resourcetype");
            if let Some(status) = failure(propstat) {
                if resourcetype.is_some() {
                    self.type_failure.get_or_insert(status);
                }
                continue;
            }
            if let Some(resourcetype) = resourcetype {
                let is_collection = children(resourcetype, "collection").next().is_some();
                self.is_directory.get_or_insert(is_collection);
            }
            if self.etag.is_none() {
                self.etag = property("getetag").map(text_of);
            }
            if self.size.is_none()
                && let Some(length) = property("getcontentlength")
            {
                self.size = text_of(length).parse().ok();
            }
        }
    }

    fn is_directory(&self) -> bool {
        self.is_directory.unwrap_or(self.ends_with_slash)
    }

    /// A server that has left members out gives the target both its properties and a 507.
    fn is_truncated(&self) -> bool {
        self.failure == Some(507) && self.is_directory.is_some()
    }
}

/// The children of that name in WebDAV's namespace. A few servers use no namespace.
fn children<'a, 'input>(
    parent: Node<'a, 'input>,
    name: &'static str,
) -> impl Iterator<Item = Node<'a, 'input>> {
    parent.children().filter(move |child| {
        child.tag_name().name() == name
            && child
                .tag_name()
                .namespace()
                .is_none_or(|namespace| namespace == "DAV:")
    })
}

fn text_of(element: Node) -> String {
    let text: String = element
        .children()
        .filter(Node::is_text)
        .filter_map(|piece| piece.text())
        .collect();
    text.trim().to_owned()
}

/// The status of a `response` or a `propstat`, unless it is a success.
fn failure(element: Node) -> Option<u16> {
    let line = text_of(children(element, "status").next()?);
    let status = line.split_whitespace().nth(1)?.parse().ok()?;
    match status {
        200..300 => None,
        _ => Some(status),
    }
}

/// An `href` is a path or a whole URL.
fn depth_and_name(href: &str) -> (usize, String) {
    let mut path = href;
    if !href.starts_with('/')
        && let Some((_scheme, rest)) = href.split_once("://")
    {
        (_, path) = rest.split_once('/').unwrap_or_default();
    }
    let names: Vec<&str> = path.split('/').filter(|name| !name.is_empty()).collect();
    let name = percent_decode_str(names.last().unwrap_or(&"")).decode_utf8_lossy();
    (names.len(), name.into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(responses: &[(&str, u16)]) -> Result<Option<Vec<String>>, ListingError> {
        let response = |(href, status): &(&str, u16)| match status {
            200 => format!("<response><href>{href}</href><propstat><prop/></propstat></response>"),
            _ => format!(
                "<response><href>{href}</href><status>HTTP/1.1 {status} Reason</status></response>"
            ),
        };
        let xml = format!(
            r#"<multistatus xmlns="DAV:">{}</multistatus>"#,
            responses.iter().map(response).collect::<String>()
        );
        Ok(Listing::parse(xml.as_bytes())?.map(|listing| {
            listing
                .members
                .into_iter()
                .map(|member| member.name)
                .collect()
        }))
    }

    #[test]
    fn a_status_in_place_of_properties_is_respected() {
        assert_eq!(parse(&[("/d", 404)]).unwrap(), None);
        assert_eq!(parse(&[("/d", 403)]), Err(ListingError::Status(403)));
        assert_eq!(
            parse(&[("/d", 200), ("/d/gone", 404), ("/d/hidden", 403)])
                .unwrap()
                .unwrap(),
            ["hidden"]
        );
    }
}
