//! A provider's schemas, as far as they tell which values are sensitive or write-only.

use std::collections::BTreeMap;

use prost::Message;
use rmpv::Value;

use crate::leaks::texts_of_msgpack;

/// Each schema is decoded only when it is needed, since a provider may have thousands.
#[derive(Message)]
pub(super) struct Schemas {
    #[prost(btree_map = "string, bytes", tag = "2")]
    pub(super) resources: BTreeMap<String, Vec<u8>>,
    #[prost(btree_map = "string, bytes", tag = "8")]
    pub(super) ephemerals: BTreeMap<String, Vec<u8>>,
}

/// One string or number of a resource.
pub(super) struct Leaf {
    pub(super) attribute: String,
    pub(super) text: String,
    pub(super) is_sensitive: bool,
    pub(super) is_write_only: bool,
}

#[derive(Message)]
struct Schema {
    #[prost(message, optional, tag = "2")]
    block: Option<Block>,
}

#[derive(Message)]
struct Block {
    #[prost(bytes, repeated, tag = "2")]
    attributes: Vec<Vec<u8>>,
    #[prost(message, repeated, tag = "3")]
    blocks: Vec<NestedBlock>,
}

#[derive(Message)]
struct NestedBlock {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(message, optional, tag = "2")]
    block: Option<Block>,
    #[prost(int32, tag = "3")]
    nesting: i32,
}

#[derive(Message)]
struct Attribute {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(bool, tag = "7")]
    is_sensitive: bool,
    #[prost(message, optional, tag = "10")]
    nested: Option<NestedType>,
    #[prost(bool, tag = "11")]
    is_write_only: bool,
}

/// Protocol 5 has no nested types, and uses their number for something else.
#[derive(Message)]
struct Attribute5 {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(bool, tag = "7")]
    is_sensitive: bool,
    #[prost(bool, tag = "10")]
    is_write_only: bool,
}

#[derive(Message)]
struct NestedType {
    #[prost(bytes, repeated, tag = "1")]
    attributes: Vec<Vec<u8>>,
    #[prost(int32, tag = "3")]
    nesting: i32,
}

const NESTING_MAP: i32 = 4;

struct Walk {
    protocol: u32,
    leaves: Vec<Leaf>,
}

/// `None` if the schema cannot be read.
pub(super) fn leaves(schema: &[u8], protocol: u32, value: &Value) -> Option<Vec<Leaf>> {
    let block = Schema::decode(schema).ok()?.block.unwrap_or_default();
    let mut walk = Walk {
        protocol,
        leaves: Vec::new(),
    };
    walk.object(&block.attributes, &block.blocks, value, "")?;
    Some(walk.leaves)
}

/// A dynamic value comes as a pair of its type and itself.
pub(super) fn unwrapped(value: &Value) -> &Value {
    match value.as_array().map(Vec::as_slice) {
        Some([Value::Binary(_), inner]) => inner,
        _ => value,
    }
}

impl Walk {
    fn object(
        &mut self,
        attributes: &[Vec<u8>],
        blocks: &[NestedBlock],
        value: &Value,
        prefix: &str,
    ) -> Option<()> {
        for bytes in attributes {
            let Attribute {
                name,
                is_sensitive,
                nested,
                is_write_only,
            } = self.attribute(bytes)?;
            let (path, value) = (format!("{prefix}{name}"), &value[&*name]);
            let first = self.leaves.len();
            match nested {
                Some(nested) => {
                    for member in members(value, nested.nesting) {
                        self.object(&nested.attributes, &[], member, &format!("{path}."))?;
                    }
                }
                None => self
                    .leaves
                    .extend(texts_of_msgpack(value).into_iter().map(|text| Leaf {
                        attribute: path.clone(),
                        text,
                        is_sensitive,
                        is_write_only,
                    })),
            }
            for leaf in &mut self.leaves[first..] {
                leaf.is_sensitive |= is_sensitive;
                leaf.is_write_only |= is_write_only;
            }
        }
        for NestedBlock {
            name,
            block,
            nesting,
        } in blocks
        {
            let block = block.as_ref()?;
            for member in members(&value[&**name], *nesting) {
                self.object(
                    &block.attributes,
                    &block.blocks,
                    member,
                    &format!("{prefix}{name}."),
                )?;
            }
        }
        Some(())
    }

    fn attribute(&self, bytes: &[u8]) -> Option<Attribute> {
        if self.protocol == 6 {
            return Attribute::decode(bytes).ok();
        }
        let Attribute5 {
            name,
            is_sensitive,
            is_write_only,
        } = Attribute5::decode(bytes).ok()?;
        Some(Attribute {
            name,
            is_sensitive,
            nested: None,
            is_write_only,
        })
    }
}

fn members(value: &Value, nesting: i32) -> Vec<&Value> {
    match unwrapped(value) {
        Value::Array(items) => items.iter().map(unwrapped).collect(),
        Value::Map(entries) if nesting == NESTING_MAP => {
            entries.iter().map(|(_, it)| unwrapped(it)).collect()
        }
        single => vec![single],
    }
}
