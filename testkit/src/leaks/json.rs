//! Searches each string of a JSON document, and names it as the configuration would.
//!
//! The document is never held as a tree, which takes up to ninety times the memory of its text.

use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

use super::decoder::Decoder;

/// The keys that say which resource, or which instance of it, an object is.
const NAMING_KEYS: [&str; 6] = ["address", "index_key", "mode", "module", "name", "type"];

/// The attribute and the form of each hit in the JSON documents that `bytes` start with.
pub(super) fn search(decoder: &mut Decoder, bytes: &[u8]) -> Vec<(String, String)> {
    let mut parser = serde_json::Deserializer::from_slice(bytes);
    let mut found = Vec::new();
    while let Ok(node) = (Walk {
        decoder,
        keeps_value: false,
    })
    .deserialize(&mut parser)
    {
        found.extend(node.hits.into_iter().map(|hit| (hit.attribute(), hit.form)));
    }
    found
}

struct Walk<'a, 'forms> {
    decoder: &'a mut Decoder<'forms>,
    keeps_value: bool,
}

#[derive(Default)]
struct Node {
    hits: Vec<Hit>,
    /// A string or a number that was asked for, or an object's `index_key`.
    value: Option<Value>,
}

struct Hit {
    form: String,
    /// From the string outwards.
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
    fn below(mut self, step: Step) -> Self {
        if self.resource.is_none() {
            self.steps.push(step);
        }
        self
    }

    fn attribute(&self) -> String {
        let mut name = self.resource.clone().unwrap_or_default();
        let mut steps = &self.steps[..];
        // State and plans wrap a resource's attributes in keys that its configuration does not have.
        while self.resource.is_some() {
            match steps {
                [inner @ .., Step::Item { index_key, .. }, Step::Key(key)]
                    if key == "instances" =>
                {
                    name.extend(index_key.iter().map(|key| format!("[{key}]")));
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

impl<'de> DeserializeSeed<'de> for Walk<'_, '_> {
    type Value = Node;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Node, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Walk<'_, '_> {
    type Value = Node;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("any JSON")
    }

    fn visit_str<E>(self, text: &str) -> Result<Node, E> {
        let hit = self.decoder.find(text.as_bytes());
        let hits = hit
            .iter()
            .map(|hit| Hit {
                form: hit.form(),
                steps: Vec::new(),
                resource: None,
            })
            .collect();
        Ok(Node {
            hits,
            value: self.keeps_value.then(|| text.into()),
        })
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Node, A::Error> {
        let mut hits = Vec::new();
        let mut index = 0;
        while let Some(item) = items.next_element_seed(Walk {
            decoder: self.decoder,
            keeps_value: false,
        })? {
            hits.extend(item.hits.into_iter().map(|it| {
                it.below(Step::Item {
                    index,
                    index_key: item.value.clone(),
                })
            }));
            index += 1;
        }
        Ok(Node { hits, value: None })
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Node, A::Error> {
        let mut by_key = Vec::new();
        let mut names = Map::new();
        while let Some(key) = entries.next_key::<String>()? {
            let keeps_value = NAMING_KEYS.contains(&key.as_str());
            let entry = entries.next_value_seed(Walk {
                decoder: self.decoder,
                keeps_value,
            })?;
            by_key.extend(entry.hits.into_iter().map(|hit| (key.clone(), hit)));
            names.extend(
                entry
                    .value
                    .filter(|_| keeps_value)
                    .map(|value| (key, value)),
            );
        }
        if by_key.is_empty() {
            return Ok(Node::default());
        }
        by_key.sort_by(|(one, _), (other, _)| one.cmp(other));

        let names = Value::Object(names);
        let address = names["address"]
            .as_str()
            .map(str::to_owned)
            .or_else(|| crate::state::address(&names));
        let address = address.filter(|_| names.get("mode").is_some());
        let hits = by_key.into_iter().map(|(key, hit)| {
            let hit = hit.below(Step::Key(key));
            Hit {
                resource: hit.resource.or_else(|| address.clone()),
                ..hit
            }
        });
        Ok(Node {
            hits: hits.collect(),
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
