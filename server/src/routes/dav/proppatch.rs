//! PROPPATCH: all of its changes are made, or none.

use std::collections::BTreeSet;

use http::StatusCode;

use super::Call;
use super::propfind::is_live;
use super::xml::{self, DAV, Name};
use crate::http::reply::{self, Refusal, Response, XML};
use crate::locks::manager::Reach;
use crate::store::Property;

pub(crate) fn proppatch(call: &Call, body: &str) -> Result<Response, Refusal> {
    let (store, limits) = (&call.site.store, call.limits());
    let document = xml::parse(body, "propertyupdate", limits.xml_depth)?;
    let entry = call.visible_entry()?;
    call.check_change(Some(&entry), &[(&call.path, Reach::Itself)])?;

    let (mut properties, mut named, mut written) =
        (store.properties(&call.path, &entry)?, BTreeSet::new(), 0);
    for instruction in xml::elements(document.root_element()) {
        let sets = instruction.has_tag_name((DAV, "set"));
        let prop = xml::child(instruction, "prop")
            .filter(|_| sets || instruction.has_tag_name((DAV, "remove")));
        for element in prop.into_iter().flat_map(xml::elements) {
            let name = Name::of(element);
            properties.retain(|property| !name.is(property));
            // Each copy takes its namespaces along, so a small body can make large properties.
            if sets && written <= limits.property_size.0 {
                let xml = xml::detach(element);
                written += xml.len() as u64;
                properties.push(Property {
                    namespace: name.namespace.clone(),
                    name: name.local.clone(),
                    xml,
                });
            }
            named.insert(name);
        }
    }
    if named.is_empty() {
        return Err(Refusal::bad_request(
            "the propertyupdate sets and removes nothing",
        ));
    }

    let size = written.max(
        properties
            .iter()
            .map(|property| property.xml.len() as u64)
            .sum(),
    );
    let is_too_much = written > 0
        && (properties.len() > limits.properties_per_resource || size > limits.property_size.0);
    let (protected, others): (Vec<&Name>, Vec<&Name>) =
        named.iter().partition(|name| is_live(name));
    let status = match (protected.is_empty(), is_too_much) {
        (false, _) => "424 Failed Dependency",
        (true, true) => "507 Insufficient Storage",
        (true, false) => store
            .set_properties(&call.path, properties)
            .map(|()| "200 OK")?,
    };

    let mut out = [
        xml::PROLOGUE,
        xml::MULTISTATUS,
        "<D:response><D:href>",
        &call.path.href(entry.is_folder),
        "</D:href>",
    ]
    .concat();
    for (status, names) in [("403 Forbidden", protected), (status, others)] {
        xml::propstat(
            &mut out,
            status,
            &names
                .into_iter()
                .map(Name::empty_element)
                .collect::<String>(),
        );
    }
    Ok(reply::whole(
        StatusCode::MULTI_STATUS,
        XML,
        out + "</D:response>\n" + xml::END,
    ))
}
