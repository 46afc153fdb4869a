use std::collections::BTreeMap;
use std::fmt;
use std::ops::Index;

/// A Terraform value. Objects and maps are both [`Value::Map`].
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(crate) enum Value {
    #[default]
    Null,
    /// Not known until apply. It may yet turn out null.
    Unknown,
    Bool(bool),
    /// Every number in our schemas is a whole one.
    Number(i64),
    /// A number that is not, kept as text so that validation can name its attribute.
    Fraction(String),
    String(String),
    List(Vec<Value>),
    Map(BTreeMap<String, Value>),
}

impl Value {
    pub(crate) fn object<const N: usize>(attributes: [(&str, Value); N]) -> Self {
        Self::Map(
            attributes
                .into_iter()
                .map(|(name, value)| (name.to_owned(), value))
                .collect(),
        )
    }

    pub(crate) fn is_null(&self) -> bool {
        *self == Self::Null
    }

    pub(crate) fn is_unknown(&self) -> bool {
        *self == Self::Unknown
    }

    /// Neither null nor unknown, though parts of it may be.
    pub(crate) fn is_set(&self) -> bool {
        !self.is_null() && !self.is_unknown()
    }

    pub(crate) fn has_unknown(&self) -> bool {
        match self {
            Self::List(items) => items.iter().any(Self::has_unknown),
            Self::Map(entries) => entries.values().any(Self::has_unknown),
            other => other.is_unknown(),
        }
    }

    pub(crate) fn str(&self) -> Option<&str> {
        if let Self::String(text) = self {
            Some(text)
        } else {
            None
        }
    }

    pub(crate) fn bool(&self) -> Option<bool> {
        if let Self::Bool(flag) = self {
            Some(*flag)
        } else {
            None
        }
    }

    /// A whole number that fits `T`.
    pub(crate) fn number<T: TryFrom<i64>>(&self) -> Option<T> {
        if let Self::Number(number) = self {
            T::try_from(*number).ok()
        } else {
            None
        }
    }

    /// An attribute of an object. It is unknown if the object is, and null if it is absent.
    pub(super) fn get(&self, name: &str) -> &Value {
        match self {
            Self::Map(entries) => entries.get(name).unwrap_or(&Value::Null),
            Self::Unknown => &Value::Unknown,
            _ => &Value::Null,
        }
    }

    /// Like [`get`](Self::get), but moves the attribute out, because it may be a large content.
    pub(super) fn take(&mut self, name: &str) -> Value {
        match self {
            Self::Map(entries) => entries.remove(name).unwrap_or_default(),
            other => other.get(name).clone(),
        }
    }

    /// Sets an attribute. Null becomes an object first.
    pub(crate) fn set(&mut self, name: &str, value: impl Into<Value>) {
        match self {
            Self::Map(entries) => drop(entries.insert(name.to_owned(), value.into())),
            other => *other = Self::object([(name, value.into())]),
        }
    }

    pub(crate) fn with(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.set(name, value);
        self
    }
}

/// An attribute of an unknown object is unknown; one that is absent is null.
impl Index<&str> for Value {
    type Output = Value;

    fn index(&self, name: &str) -> &Value {
        match self {
            Self::Map(entries) => entries.get(name).unwrap_or(&Value::Null),
            Self::Unknown => &Value::Unknown,
            _ => &Value::Null,
        }
    }
}

/// Any string may be a secret, so none is shown.
impl fmt::Debug for Value {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Null => out.write_str("null"),
            Self::Unknown => out.write_str("unknown"),
            Self::List(items) => items.fmt(out),
            Self::Map(entries) => entries.fmt(out),
            _ => out.write_str("(hidden)"),
        }
    }
}

impl From<bool> for Value {
    fn from(flag: bool) -> Self {
        Self::Bool(flag)
    }
}

impl From<i64> for Value {
    fn from(number: i64) -> Self {
        Self::Number(number)
    }
}

impl From<String> for Value {
    fn from(text: String) -> Self {
        Self::String(text)
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::String(text.to_owned())
    }
}

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

impl From<serde_json::Value> for Value {
    fn from(json: serde_json::Value) -> Self {
        use serde_json::Value as Json;
        match json {
            Json::Null => Self::Null,
            Json::Bool(flag) => flag.into(),
            Json::Number(number) => number
                .as_i64()
                .map_or_else(|| Self::Fraction(number.to_string()), Self::Number),
            Json::String(text) => text.into(),
            Json::Array(items) => Self::List(items.into_iter().map(Self::from).collect()),
            Json::Object(entries) => Self::Map(
                entries
                    .into_iter()
                    .map(|(key, value)| (key, value.into()))
                    .collect(),
            ),
        }
    }
}
