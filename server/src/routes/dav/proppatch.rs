//! PROPPATCH: all of its edits are made, or none.

use std::collections::BTreeSet;
use std::sync::Arc;

use http::StatusCode;
use roxmltree::Node;

use super::propfind::is_live;
use super::request::DavRequest;
use super::xml::{self, DAV, Name};
use crate::config::Limits;
use crate::files::{Change, FileError, PropertyEdit};
use crate::http::reply::{self, XML};
use crate::http::{Refusal, RequestBody, Response};
use crate::store::Property;

const NO_ROOM: &str = "507 Insufficient Storage";

/// The body of the request.
#[derive(Default)]
struct Update {
    edits: Vec<PropertyEdit>,
    /// Every property that it sets or removes.
    names: BTreeSet<Name>,
    /// The size of all the values that it sets.
    size: u64,
}

pub(super) async fn proppatch(
    request: Arc<DavRequest>,
    body: RequestBody,
) -> Result<Response, Refusal> {
    let body = request.read_xml(body).await?;
    let file_request = request.file_request()?;
    let to_check = Arc::clone(&file_request);
    // An update that cannot be made gets the same checks as any other, so they are made first.
    let prepare = move |request: &DavRequest| {
        let update = Update::parse(&body, request.limits())?;
        let no_edits = Change::EditProperties(Vec::new());
        Ok((update, request.files().check(&to_check, &no_edits)?))
    };
    let (update, found) = request.blocking(prepare).await?;
    if update.names.is_empty() {
        let reason = "the propertyupdate sets and removes nothing";
        return Err(Refusal::bad_request(reason));
    }

    let (protected, others): (Vec<Name>, Vec<Name>) = update.names.into_iter().partition(is_live);
    let status = if !protected.is_empty() {
        "424 Failed Dependency"
    } else if update.size > request.limits().property_size.0 {
        NO_ROOM
    } else {
        let change = Change::EditProperties(update.edits);
        match request.files().change(file_request, change).await {
            Ok(_) => "200 OK",
            Err(FileError::TooManyProperties) => NO_ROOM,
            Err(error) => return Err(error.into()),
        }
    };

    let href = request.path.href(found.is_folder());
    let mut out = [xml::PROLOGUE, xml::MULTISTATUS].concat();
    out.extend(["<D:response><D:href>", &href, "</D:href>"]);
    for (status, names) in [("403 Forbidden", protected), (status, others)] {
        let elements: String = names.iter().map(Name::empty_element).collect();
        xml::propstat(&mut out, status, &elements);
    }
    out.extend(["</D:response>\n", xml::END]);
    Ok(reply::whole(StatusCode::MULTI_STATUS, XML, out))
}

impl Update {
    fn parse(body: &str, limits: &Limits) -> Result<Self, Refusal> {
        let document = xml::parse(body, "propertyupdate", limits.xml_depth)?;
        let mut update = Self::default();
        for instruction in xml::elements(document.root_element()) {
            let Some(prop) = xml::child(instruction, "prop") else {
                continue;
            };
            for element in xml::elements(prop) {
                if instruction.has_tag_name((DAV, "set")) {
                    update.set(element, limits);
                } else if instruction.has_tag_name((DAV, "remove")) {
                    update.remove(element);
                }
            }
        }
        Ok(update)
    }

    fn set(&mut self, element: Node, limits: &Limits) {
        let name = Name::of(element);
        // Each value gets a copy of its namespaces, so a small body can make large properties.
        // Past the limit the update is refused anyway, and no more copies are made.
        if self.size <= limits.property_size.0 {
            let xml = xml::detach(element);
            self.size += xml.len() as u64;
            self.edits.push(PropertyEdit::Set(Property {
                namespace: name.namespace.clone(),
                name: name.local.clone(),
                xml,
            }));
        }
        self.names.insert(name);
    }

    fn remove(&mut self, element: Node) {
        let name = Name::of(element);
        self.edits.push(PropertyEdit::Remove {
            namespace: name.namespace.clone(),
            name: name.local.clone(),
        });
        self.names.insert(name);
    }
}
