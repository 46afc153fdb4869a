//! The XML that clients send.

use quick_xml::events::Event;
use roxmltree::{Document, Node};

use crate::http::Refusal;
use crate::store::Property;

pub(super) const DAV: &str = "DAV:";
pub(super) const PROLOGUE: &str = "<?xml version=\"1.0\" encoding=\"utf-8\"?>\n";
pub(super) const MULTISTATUS: &str = "<D:multistatus xmlns:D=\"DAV:\">\n";
pub(super) const END: &str = "</D:multistatus>\n";
/// Each element carries all that are in scope, so their number multiplies the work.
const MOST_NAMESPACES: usize = 64;

/// An element's namespace and local name.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Name {
    pub(super) namespace: String,
    pub(super) local: String,
}

/// Parses a body whose root must be `DAV:<root>`.
pub(super) fn parse<'a>(
    text: &'a str,
    root: &str,
    depth_limit: usize,
) -> Result<Document<'a>, Refusal> {
    check_outline(text, depth_limit)?;
    let document = Document::parse(text).map_err(malformed)?;
    for node in document.descendants() {
        check_namespaces(node)?;
    }
    if !document.root_element().has_tag_name((DAV, root)) {
        return Err(Refusal::bad_request(format!(
            "the XML's root must be {root} in the namespace DAV:"
        )));
    }
    Ok(document)
}

/// Refuses a DTD and deep nesting, before a parser that recurses sees them.
fn check_outline(text: &str, depth_limit: usize) -> Result<(), Refusal> {
    let mut reader = quick_xml::Reader::from_str(text);
    let mut depth = 0usize;
    loop {
        match reader.read_event().map_err(malformed)? {
            Event::Start(_) | Event::Empty(_) if depth >= depth_limit => {
                return Err(Refusal::bad_request(format!(
                    "the XML is nested deeper than the server's limit of {depth_limit}"
                )));
            }
            Event::Start(_) => depth += 1,
            Event::End(_) => depth = depth.saturating_sub(1),
            Event::DocType(_) => {
                return Err(Refusal::bad_request("the XML may not have a DOCTYPE"));
            }
            Event::Eof => return Ok(()),
            _ => {}
        }
    }
}

fn check_namespaces(node: Node) -> Result<(), Refusal> {
    if node.namespaces().len() > MOST_NAMESPACES {
        return Err(Refusal::bad_request(format!(
            "the XML has more than {MOST_NAMESPACES} namespaces in scope"
        )));
    }
    for namespace in node.namespaces() {
        if namespace.name().is_some() && namespace.uri().is_empty() {
            let reason = "the XML binds a prefix to an empty namespace";
            return Err(Refusal::bad_request(reason));
        }
    }
    Ok(())
}

fn malformed(error: impl std::error::Error) -> Refusal {
    Refusal::bad_request(format!("the XML is malformed: {error}"))
}

pub(super) fn elements<'a, 'text>(node: Node<'a, 'text>) -> impl Iterator<Item = Node<'a, 'text>> {
    node.children().filter(Node::is_element)
}

pub(super) fn child<'a, 'text>(node: Node<'a, 'text>, name: &str) -> Option<Node<'a, 'text>> {
    elements(node).find(|child| child.has_tag_name((DAV, name)))
}

/// An element as the client wrote it, made to stand alone. The namespaces and the language that
/// it inherited become its own attributes.
pub(super) fn detach(element: Node) -> String {
    let text = &element.document().input_text()[element.range()];
    let Ok(Event::Start(tag) | Event::Empty(tag)) = quick_xml::Reader::from_str(text).read_event()
    else {
        return Name::of(element).empty_element();
    };
    let language = element
        .ancestors()
        .find_map(|node| node.attribute((roxmltree::NS_XML_URI, "lang")));
    let mut inherited = Vec::new();
    for namespace in element.namespaces() {
        let name = match namespace.name() {
            Some(prefix) => format!("xmlns:{prefix}"),
            None => "xmlns".to_owned(),
        };
        inherited.push((name, namespace.uri()));
    }
    if let Some(language) = language {
        inherited.push(("xml:lang".to_owned(), language));
    }
    let mut additions = String::new();
    for (name, value) in inherited {
        if matches!(tag.try_get_attribute(name.as_str()), Ok(None)) {
            additions += &format!(" {name}=\"{}\"", attribute_value(value));
        }
    }
    let (start, rest) = text.split_at(1 + tag.name().as_ref().len());
    [start, &additions, rest].concat()
}

/// A parser would read a bare tab or line break as a space.
fn attribute_value(text: &str) -> String {
    quick_xml::escape::escape(text)
        .replace('\t', "&#9;")
        .replace('\n', "&#10;")
        .replace('\r', "&#13;")
}

/// Appends a `propstat`, unless it would be empty.
pub(super) fn propstat(out: &mut String, status: &str, properties: &str) {
    if !properties.is_empty() {
        out.extend([
            "<D:propstat><D:prop>",
            properties,
            "</D:prop><D:status>HTTP/1.1 ",
            status,
            "</D:status></D:propstat>",
        ]);
    }
}

impl Name {
    pub(super) fn of(element: Node) -> Self {
        let name = element.tag_name();
        Self {
            namespace: name.namespace().unwrap_or_default().to_owned(),
            local: name.name().to_owned(),
        }
    }

    pub(super) fn is(&self, property: &Property) -> bool {
        self.namespace == property.namespace && self.local == property.name
    }

    pub(super) fn empty_element(&self) -> String {
        match self.namespace.as_str() {
            DAV => format!("<D:{}/>", self.local),
            roxmltree::NS_XML_URI => format!("<xml:{}/>", self.local),
            other => format!("<{} xmlns=\"{}\"/>", self.local, attribute_value(other)),
        }
    }
}

impl From<Property> for Name {
    fn from(property: Property) -> Self {
        Self {
            namespace: property.namespace,
            local: property.name,
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn element() -> impl Strategy<Value = String> {
        let text = r"(a|é| |&amp;|&#10;|<!--c-->|<!\[CDATA\[<x>\]\]>){0,3}";
        let wrap = |inner: BoxedStrategy<String>| {
            let attributes = concat!(
                r#"( xmlns="urn:own"| xmlns="")?( xmlns:p='urn:near')?"#,
                r#"( q:k="v&lt;")?( xml:lang="de")?"#
            );
            (
                "(p:|q:|D:)?(a|é)",
                attributes,
                prop::collection::vec(inner, 0..3),
            )
                .prop_map(|(name, attributes, inner)| {
                    format!("<{name}{attributes}>{}</{name}>", inner.concat())
                })
        };
        wrap(text.prop_recursive(3, 12, 3, wrap).boxed())
    }

    /// What each node means, whatever its prefixes.
    fn meaning(element: Node) -> Vec<String> {
        let language = element
            .ancestors()
            .find_map(|node| node.attribute((roxmltree::NS_XML_URI, "lang")));
        let describe = |node: Node| {
            let name = Name::of(node);
            let attributes = node
                .attributes()
                .filter(|attribute| attribute.name() != "lang");
            let attributes: Vec<_> = attributes
                .map(|attribute| (attribute.namespace(), attribute.name(), attribute.value()))
                .collect();
            format!(
                "{} {} {attributes:?} {:?} {language:?}",
                name.namespace,
                name.local,
                node.text()
            )
        };
        element.descendants().map(describe).collect()
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..Default::default()
        })]

        #[test]
        fn a_stored_element_means_what_it_meant_in_the_request(
            element in element(),
            namespace in "urn:(x|&amp;|&quot;|&#9;|&#10;|é){1,3}",
            outer in r#"( xmlns="urn:far")?( xml:lang="fr")?"#,
        ) {
            let namespaces = format!(r#"xmlns:D="DAV:" xmlns:p="{namespace}" xmlns:q="urn:q""#);
            let body = format!("<D:prop {namespaces}{outer}>{element}</D:prop>");
            let request = parse(&body, "prop", 32).unwrap();
            let sent = elements(request.root_element()).next().unwrap();
            let name_alone = Name::of(sent).empty_element();
            let answer = format!("{MULTISTATUS}{}{name_alone}{END}", detach(sent));
            let answer = Document::parse(&answer).unwrap();
            let found: Vec<Node> = elements(answer.root_element()).collect();
            prop_assert_eq!(meaning(found[0]), meaning(sent));
            prop_assert!(Name::of(found[1]) == Name::of(sent));
        }

        #[test]
        fn what_passes_is_within_the_depth_limit(
            inner in r"(<a>|</a>|<a/>|<!--|-->|<!\[CDATA\[|\]\]>|<\?p |\?>|<a b='>'>){0,10}",
        ) {
            let body = format!(r#"<prop xmlns="DAV:">{inner}</prop>"#);
            if let Ok(document) = parse(&body, "prop", 2) {
                for node in document.descendants() {
                    prop_assert!(node.ancestors().filter(Node::is_element).count() <= 2);
                }
            }
        }
    }
}
