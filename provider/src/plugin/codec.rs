//! Values to and from msgpack, and from the JSON of stored state.

use std::collections::BTreeMap;
use std::fmt;
use std::mem::{replace, take};
use std::time::{SystemTime, UNIX_EPOCH};

use rmpv::Value as Packed;

use super::wire::{DynamicValue, Identity, RawState, Timestamp};
use crate::framework::{Diagnostic, Result, Value};

pub(super) fn decode(value: Option<DynamicValue>) -> Result<Value> {
    let msgpack = value.unwrap_or_default().msgpack;
    if msgpack.is_empty() {
        return Ok(Value::Null);
    }
    let packed = rmpv::decode::read_value(&mut msgpack.as_slice()).map_err(|_| unreadable())?;
    unpack(packed).ok_or_else(unreadable)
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

pub(super) fn encode_identity(identity: Value) -> Identity {
    Identity {
        data: encode(identity),
    }
}

pub(super) fn encode_time(time: SystemTime) -> Timestamp {
    let since_epoch = time.duration_since(UNIX_EPOCH).unwrap_or_default();
    Timestamp {
        seconds: since_epoch.as_secs().cast_signed(),
        nanos: since_epoch.subsec_nanos().cast_signed(),
    }
}

fn unpack(packed: Packed) -> Option<Value> {
    Some(match packed {
        Packed::Nil => Value::Null,
        Packed::Ext(..) => Value::Unknown,
        Packed::Boolean(flag) => Value::Bool(flag),
        Packed::Integer(number) => match number.as_i64() {
            Some(whole) => Value::Number(whole),
            None => Value::Fraction(number.to_string()),
        },
        Packed::F32(_) | Packed::F64(_) => Value::Fraction(packed.to_string()),
        Packed::String(text) => Value::String(text.into_str()?),
        Packed::Binary(_) => return None,
        Packed::Array(mut items) => match &mut items[..] {
            // Only the type of a dynamic value is sent as bytes.
            [Packed::Binary(type_json), value] => Value::Dynamic {
                type_json: String::from_utf8(take(type_json)).ok()?,
                value: Box::new(unpack(replace(value, Packed::Nil))?),
            },
            _ => Value::List(items.into_iter().map(unpack).collect::<Option<_>>()?),
        },
        Packed::Map(entries) => {
            let mut map = BTreeMap::new();
            for (key, value) in entries {
                map.insert(key.as_str()?.to_owned(), unpack(value)?);
            }
            Value::Map(map)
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
        Value::Dynamic { type_json, value } => {
            Packed::Array(vec![Packed::Binary(type_json.into()), pack(*value)])
        }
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

/// It may hold a secret, so it does not get the derived `Debug`.
impl fmt::Debug for DynamicValue {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("DynamicValue(hidden)")
    }
}
