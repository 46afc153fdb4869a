use std::collections::BTreeMap;
use std::fmt;

/// A Terraform value of any type, as the plugin decodes it. Resources see models instead.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(crate) enum Value {
    #[default]
    Null,
    /// Not known until the apply. It may still turn out to be null.
    Unknown,
    Bool(bool),
    /// Every number in our schemas is a whole number.
    Number(i64),
    /// Any other number. It is kept so that validation can name its attribute.
    Fraction(String),
    String(String),
    /// A list or a set.
    List(Vec<Value>),
    /// A map or an object.
    Map(BTreeMap<String, Value>),
    /// The value of a dynamic attribute, with its type in Terraform's notation.
    Dynamic {
        type_json: String,
        value: Box<Value>,
    },
}

impl Value {
    pub(crate) fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    /// Returns `None` for null.
    pub(crate) fn into_option(self) -> Option<Self> {
        match self {
            Self::Null => None,
            other => Some(other),
        }
    }

    /// Whether it is neither null nor unknown. Parts of it may still be.
    pub(super) fn is_known(&self) -> bool {
        !matches!(self, Self::Null | Self::Unknown)
    }

    pub(crate) fn has_unknown(&self) -> bool {
        match self {
            Self::Unknown => true,
            Self::List(items) => items.iter().any(Self::has_unknown),
            Self::Map(entries) => entries.values().any(Self::has_unknown),
            Self::Dynamic { value, .. } => value.has_unknown(),
            _ => false,
        }
    }

    pub(super) fn as_str(&self) -> Option<&str> {
        match self {
            Self::String(text) => Some(text),
            _ => None,
        }
    }

    /// The number, if it is a whole number that fits `T`.
    pub(super) fn as_number<T: TryFrom<i64>>(&self) -> Option<T> {
        match self {
            Self::Number(number) => T::try_from(*number).ok(),
            _ => None,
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

    /// Like [`get`](Self::get), but moves the attribute out, because it may be large.
    pub(super) fn take(&mut self, name: &str) -> Value {
        match self {
            Self::Map(entries) => entries.remove(name).unwrap_or_default(),
            other => other.get(name).clone(),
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

impl From<serde_json::Value> for Value {
    fn from(json: serde_json::Value) -> Self {
        use serde_json::Value as Json;
        match json {
            Json::Null => Self::Null,
            Json::Bool(flag) => Self::Bool(flag),
            Json::Number(number) => match number.as_i64() {
                Some(whole) => Self::Number(whole),
                None => Self::Fraction(number.to_string()),
            },
            Json::String(text) => Self::String(text),
            Json::Array(items) => Self::List(items.into_iter().map(Self::from).collect()),
            Json::Object(entries) => {
                let entries = entries.into_iter().map(|(key, value)| (key, value.into()));
                Self::Map(entries.collect())
            }
        }
    }
}
