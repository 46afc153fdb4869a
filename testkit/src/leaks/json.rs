//! Searches each string of a JSON document, and names it as the configuration would.
//!
//! The document is never held as a tree, because a tree takes up to ninety times the memory of its
//! text.

use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

use super::decoder::{self, Decoder};
use crate::state::resource_address;

/// The keys that say which resource, or which instance of it, an object is.
const NAMING_KEYS: [&str; 6] = ["address", "index_key", "mode", "module", "name", "type"];

/// Each hit with its attribute, in the JSON documents that `bytes` start with.
pub(super) fn search(decoder: &mut Decoder, bytes: &[u8]) -> Vec<(String, decoder::Hit)> {
    let mut parser = serde_json::Deserializer::from_slice(bytes);
    let mut found = Vec::new();
    while let Ok(node) = ValueSearch::new(decoder).deserialize(&mut parser) {
        found.extend(
            node.hits
                .into_iter()
                .map(|hit| (hit.attribute(), hit.found)),
        );
    }
    found
}

/// Searches one JSON value while it is parsed.
struct ValueSearch<'a, 'forms> {
    decoder: &'a mut Decoder<'forms>,
    /// Whether the caller needs the value itself, if it is a string.
    keep_value: bool,
}

impl<'a, 'forms> ValueSearch<'a, 'forms> {
    fn new(decoder: &'a mut Decoder<'forms>) -> Self {
        Self {
            decoder,
            keep_value: false,
        }
    }
}

/// The result of searching one value.
#[derive(Default)]
struct Node {
    hits: Vec<Hit>,
    /// A string or a number that was asked for, or an object's `index_key`.
    value: Option<Value>,
}

struct Hit {
    found: decoder::Hit,
    /// The path to the string, from the string outwards.
    steps: Vec<Step>,
    /// The address of the resource at which the steps end.
    resource: Option<String>,
}

enum Step {
    Key(String),
    Item {
        index: usize,
        index_key: Option<Value>,
    },
}

impl Hit {
    /// Adds the next step outwards, unless the path has reached its resource.
    fn below(mut self, step: Step) -> Self {
        if self.resource.is_none() {
            self.steps.push(step);
        }
        self
    }

    fn attribute(&self) -> String {
        let mut name = self.resource.clone().unwrap_or_default();
        let mut steps = &self.steps[..];
        // State and plans wrap a resource's attributes in keys that its configuration does not
        // have.
        while self.resource.is_some() {
            match steps {
                [inner @ .., Step::Item { index_key, .. }, Step::Key(key)]
                    if key == "instances" =>
                {
                    if let Some(index_key) = index_key {
                        name += &format!("[{index_key}]");
                    }
                    steps = inner;
                }
                [inner @ .., Step::Key(key)] if key == "change" => steps = inner,
                [inner @ .., Step::Key(key)]
                    if ["attributes", "values", "before", "after"].contains(&key.as_str()) =>
                {
                    steps = inner;
                    break;
                }
                _ => break,
            }
        }
        for step in steps.iter().rev() {
            name += &match step {
                Step::Key(key) if name.is_empty() => key.clone(),
                Step::Key(key) => format!(".{key}"),
                Step::Item { index, .. } => format!("[{index}]"),
            };
        }
        name
    }
}

impl<'de> DeserializeSeed<'de> for ValueSearch<'_, '_> {
    type Value = Node;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Node, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for ValueSearch<'_, '_> {
    type Value = Node;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("any JSON")
    }

    fn visit_str<E>(self, text: &str) -> Result<Node, E> {
        let mut hits = Vec::new();
        if let Some(hit) = self.decoder.find(text.as_bytes()) {
            hits.push(Hit {
                found: hit,
                steps: Vec::new(),
                resource: None,
            });
        }
        Ok(Node {
            hits,
            value: self.keep_value.then(|| text.into()),
        })
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Node, A::Error> {
        let mut hits = Vec::new();
        let mut index = 0;
        while let Some(item) = items.next_element_seed(ValueSearch::new(self.decoder))? {
            for hit in item.hits {
                let index_key = item.value.clone();
                hits.push(hit.below(Step::Item { index, index_key }));
            }
            index += 1;
        }
        Ok(Node { hits, value: None })
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Node, A::Error> {
        let mut hits_by_key = Vec::new();
        let mut names = Map::new();
        while let Some(key) = entries.next_key::<String>()? {
            let keep_value = NAMING_KEYS.contains(&key.as_str());
            let entry = entries.next_value_seed(ValueSearch {
                decoder: self.decoder,
                keep_value,
            })?;
            hits_by_key.extend(entry.hits.into_iter().map(|hit| (key.clone(), hit)));
            if keep_value && let Some(value) = entry.value {
                names.insert(key, value);
            }
        }
        if hits_by_key.is_empty() {
            return Ok(Node::default());
        }
        hits_by_key.sort_by(|(one, _), (other, _)| one.cmp(other));

        let names = Value::Object(names);
        let address = address(&names);
        let mut hits = Vec::new();
        for (key, hit) in hits_by_key {
            let mut hit = hit.below(Step::Key(key));
            if hit.resource.is_none() {
                hit.resource = address.clone();
            }
            hits.push(hit);
        }
        Ok(Node {
            hits,
            value: names.get("index_key").cloned(),
        })
    }

    fn visit_u64<E>(self, number: u64) -> Result<Node, E> {
        Ok(Node {
            hits: Vec::new(),
            value: Some(number.into()),
        })
    }

    fn visit_i64<E>(self, _: i64) -> Result<Node, E> {
        Ok(Node::default())
    }

    fn visit_f64<E>(self, _: f64) -> Result<Node, E> {
        Ok(Node::default())
    }

    fn visit_bool<E>(self, _: bool) -> Result<Node, E> {
        Ok(Node::default())
    }

    fn visit_unit<E>(self) -> Result<Node, E> {
        Ok(Node::default())
    }
}

/// The address of the resource that an object describes. `names` holds its [`NAMING_KEYS`].
fn address(names: &Value) -> Option<String> {
    // An object without a mode is not a resource, even if it has an address.
    names.get("mode")?;
    match names["address"].as_str() {
        Some(address) => Some(address.to_owned()),
        None => resource_address(names),
    }
}
