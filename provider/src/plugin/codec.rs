//! Values to and from msgpack, and from the JSON of stored state.

use std::fmt;

use rmpv::Value as Packed;

use super::wire::{DynamicValue, RawState};
use crate::framework::{Diagnostic, Result, Value};

pub(super) fn decode(value: Option<DynamicValue>) -> Result<Value> {
    let Some(value) = value.filter(|value| !value.msgpack.is_empty()) else {
        return Ok(Value::Null);
    };
    rmpv::decode::read_value(&mut value.msgpack.as_slice())
        .ok()
        .and_then(unpack)
        .ok_or_else(unreadable)
}

pub(super) fn encode(value: Value) -> Option<DynamicValue> {
    let mut msgpack = Vec::new();
    rmpv::encode::write_value(&mut msgpack, &pack(value)).ok()?;
    Some(DynamicValue { msgpack })
}

pub(super) fn decode_stored(raw: Option<RawState>) -> Result<Value> {
    serde_json::from_slice::<serde_json::Value>(&raw.unwrap_or_default().json)
        .map(Value::from)
        .map_err(|_| unreadable())
}

fn unpack(packed: Packed) -> Option<Value> {
    Some(match packed {
        Packed::Nil => Value::Null,
        Packed::Ext(..) => Value::Unknown,
        Packed::Boolean(flag) => flag.into(),
        Packed::Integer(number) => number
            .as_i64()
            .map_or_else(|| Value::Fraction(number.to_string()), Value::Number),
        Packed::F32(_) | Packed::F64(_) => Value::Fraction(packed.to_string()),
        Packed::String(text) => text.into_str()?.into(),
        Packed::Binary(_) => return None,
        Packed::Array(items) => Value::List(items.into_iter().map(unpack).collect::<Option<_>>()?),
        Packed::Map(entries) => {
            let entry =
                |(key, value): (Packed, Packed)| Some((key.as_str()?.to_owned(), unpack(value)?));
            Value::Map(entries.into_iter().map(entry).collect::<Option<_>>()?)
        }
    })
}

fn pack(value: Value) -> Packed {
    match value {
        Value::Null => Packed::Nil,
        Value::Unknown => Packed::Ext(0, vec![0]),
        Value::Bool(flag) => flag.into(),
        Value::Number(number) => number.into(),
        Value::Fraction(text) | Value::String(text) => text.into(),
        Value::List(items) => Packed::Array(items.into_iter().map(pack).collect()),
        Value::Map(entries) => Packed::Map(
            entries
                .into_iter()
                .map(|(key, value)| (key.into(), pack(value)))
                .collect(),
        ),
    }
}

fn unreadable() -> Diagnostic {
    Diagnostic::error(
        "cannot decode a value from the CLI",
        "Text must be UTF-8. For bytes, use inline_content_base64.",
    )
}

impl fmt::Debug for DynamicValue {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("DynamicValue(hidden)")
    }
}
