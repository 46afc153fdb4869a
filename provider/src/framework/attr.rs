//! The value of one attribute, and the Rust types that it can hold.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Deref;

use super::schema::{BlockKind, Kind};
use super::value::Value;

/// The value of an attribute.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(crate) enum Attr<T> {
    Known(T),
    #[default]
    Null,
    /// Not known until the apply. It may still turn out to be null.
    Unknown,
}

pub(crate) type Map<T> = BTreeMap<String, Attr<T>>;
pub(crate) type List<T> = Vec<Attr<T>>;

/// Terraform removes the duplicates. This is no Rust set, because two unknown items may differ.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Set<T>(pub(crate) List<T>);

/// A type that an [`Attr`] can hold.
pub(crate) trait AttrType: Clone {
    fn kind(block: BlockKind) -> Kind;

    /// Returns `None` if the value has another type.
    fn decode(value: Value) -> Option<Self>;

    fn encode(self) -> Value;
}

impl<T> Attr<T> {
    pub(crate) fn known(&self) -> Option<&T> {
        match self {
            Self::Known(value) => Some(value),
            Self::Null | Self::Unknown => None,
        }
    }

    /// Whether it is neither null nor unknown. Parts of a map or an object may still be unknown.
    pub(crate) fn is_known(&self) -> bool {
        matches!(self, Self::Known(_))
    }

    pub(crate) fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    pub(crate) fn is_unknown(&self) -> bool {
        matches!(self, Self::Unknown)
    }

    /// An attribute of a nested object. It is null or unknown if the object is.
    pub(crate) fn field<'a, U>(&'a self, select: impl FnOnce(&'a T) -> &'a Attr<U>) -> &'a Attr<U> {
        match self {
            Self::Known(object) => select(object),
            Self::Null => &Attr::Null,
            Self::Unknown => &Attr::Unknown,
        }
    }
}

impl<T: Copy> Attr<T> {
    /// The number or the flag, if it is known.
    pub(crate) fn get(&self) -> Option<T> {
        self.known().copied()
    }
}

impl<T: Deref> Attr<T> {
    /// The text, if it is known.
    pub(crate) fn as_deref(&self) -> Option<&T::Target> {
        self.known().map(Deref::deref)
    }
}

impl<T: AttrType> Attr<T> {
    /// Whether it is unknown, or any part of it is.
    pub(crate) fn has_unknown(&self) -> bool {
        self.clone().into_value().has_unknown()
    }

    /// A value of another type reads as null. Each value has been converted to its declared
    /// type, and validation refuses a number that does not fit.
    pub(crate) fn from_value(value: Value) -> Self {
        match value {
            Value::Null => Self::Null,
            Value::Unknown => Self::Unknown,
            known => T::decode(known).into(),
        }
    }

    pub(crate) fn into_value(self) -> Value {
        match self {
            Self::Known(value) => value.encode(),
            Self::Null => Value::Null,
            Self::Unknown => Value::Unknown,
        }
    }
}

/// `None` becomes null.
impl<T> From<Option<T>> for Attr<T> {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Self::Known)
    }
}

/// Any value may be a secret, so none is shown.
impl<T> fmt::Debug for Attr<T> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(match self {
            Self::Known(_) => "(hidden)",
            Self::Null => "null",
            Self::Unknown => "unknown",
        })
    }
}

impl AttrType for String {
    fn kind(_: BlockKind) -> Kind {
        Kind::String
    }

    fn decode(value: Value) -> Option<Self> {
        match value {
            Value::String(text) => Some(text),
            _ => None,
        }
    }

    fn encode(self) -> Value {
        Value::String(self)
    }
}

impl AttrType for bool {
    fn kind(_: BlockKind) -> Kind {
        Kind::Bool
    }

    fn decode(value: Value) -> Option<Self> {
        match value {
            Value::Bool(flag) => Some(flag),
            _ => None,
        }
    }

    fn encode(self) -> Value {
        Value::Bool(self)
    }
}

macro_rules! whole_numbers {
    ($($number:ty),+) => {$(
        impl AttrType for $number {
            fn kind(_: BlockKind) -> Kind {
                Kind::Number
            }

            fn decode(value: Value) -> Option<Self> {
                value.as_number()
            }

            fn encode(self) -> Value {
                Value::Number(self.into())
            }
        }
    )+};
}
whole_numbers!(u8, u16, u32, i64);

impl<T: AttrType> AttrType for Map<T> {
    fn kind(block: BlockKind) -> Kind {
        Kind::Map(Box::new(T::kind(block)))
    }

    fn decode(value: Value) -> Option<Self> {
        let Value::Map(entries) = value else {
            return None;
        };
        let decode_entry = |(key, value)| (key, Attr::from_value(value));
        Some(entries.into_iter().map(decode_entry).collect())
    }

    fn encode(self) -> Value {
        let encode_entry = |(key, value): (String, Attr<T>)| (key, value.into_value());
        Value::Map(self.into_iter().map(encode_entry).collect())
    }
}

impl<T: AttrType> AttrType for List<T> {
    fn kind(block: BlockKind) -> Kind {
        Kind::List(Box::new(T::kind(block)))
    }

    fn decode(value: Value) -> Option<Self> {
        let Value::List(items) = value else {
            return None;
        };
        Some(items.into_iter().map(Attr::from_value).collect())
    }

    fn encode(self) -> Value {
        Value::List(self.into_iter().map(Attr::into_value).collect())
    }
}

impl<T: AttrType> AttrType for Set<T> {
    fn kind(block: BlockKind) -> Kind {
        Kind::Set(Box::new(T::kind(block)))
    }

    fn decode(value: Value) -> Option<Self> {
        List::decode(value).map(Self)
    }

    fn encode(self) -> Value {
        self.0.encode()
    }
}
