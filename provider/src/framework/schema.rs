//! What Terraform is told about each attribute, and the rules that follow from it.

use std::sync::Arc;

use super::diagnostic::{Diagnostic, Name};
use super::value::Value;

/// The attributes of the provider, or of one type of resource. Descriptions are Markdown.
pub(crate) struct Schema {
    pub(crate) name: &'static str,
    pub(crate) description: &'static str,
    pub(crate) attributes: Vec<Attribute>,
    /// The attributes that make up a resource's identity. An import by identity requires the first.
    pub(crate) identity: Vec<Name>,
}

/// What a schema is for. That decides which attributes may hold a secret.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum BlockKind {
    Provider,
    /// Terraform stores the block, and gives no write-only value to a refresh or a destroy.
    Resource,
    /// Terraform stores the block, and write-only attributes do not exist.
    DataSource,
    Ephemeral,
}

#[derive(Clone)]
pub(crate) struct Attribute {
    pub(crate) name: &'static str,
    pub(crate) description: &'static str,
    pub(crate) kind: Kind,
    pub(crate) presence: Presence,
    pub(crate) sensitive: bool,
    pub(crate) write_only: bool,
    /// Terraform is not told its type. The framework converts and checks it instead.
    pub(crate) is_dynamic: bool,
    pub(crate) other_names: Vec<OtherName>,
    pub(super) check: Option<Check>,
}

/// A key that people write when they mean a certain attribute.
#[derive(Clone)]
pub(crate) struct OtherName {
    pub(crate) name: &'static str,
    /// What else they need to know, in whole sentences.
    pub(super) note: &'static str,
    /// Whether a state may hold the attribute under this name.
    pub(super) is_stored: bool,
}

#[derive(Clone)]
pub(crate) enum Kind {
    String,
    Bool,
    Number,
    Object(Vec<Attribute>),
    Map(Box<Kind>),
    List(Box<Kind>),
    Set(Box<Kind>),
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Presence {
    Required,
    Optional,
    Computed,
    /// A key inside a dynamic attribute that the user may not set. Its description says why.
    Refused,
}

/// Checks a value that is neither null nor unknown. The error never quotes the value.
pub(super) type Check = Arc<dyn Fn(&Value) -> Result<(), String> + Send + Sync>;

impl Schema {
    pub(super) fn new(
        name: &'static str,
        description: &'static str,
        attributes: Vec<Attribute>,
    ) -> Self {
        Self {
            name,
            description,
            attributes,
            identity: Vec::new(),
        }
    }

    /// Returns `object` as it may be stored. It has exactly the schema's attributes, and the
    /// write-only ones are null.
    pub(super) fn storable(&self, object: &Value) -> Value {
        storable_object(&self.attributes, object)
    }

    /// Runs the check of every attribute that is not dynamic.
    pub(super) fn check(&self, config: &Value) -> Vec<Diagnostic> {
        check_object(&self.attributes, config)
    }

    pub(super) fn is_dynamic(&self, name: Name) -> bool {
        let mut attributes = self.attributes.iter();
        attributes.any(|attribute| attribute.name == name.0 && attribute.is_dynamic)
    }
}

impl Attribute {
    /// Runs this attribute's own check. A null or unknown value always passes.
    pub(crate) fn check(&self, value: &Value) -> Result<(), String> {
        match &self.check {
            Some(check) if value.is_known() => check(value),
            _ => Ok(()),
        }
    }
}

impl Kind {
    /// The attributes of an object, or of each object in a collection.
    pub(crate) fn nested_attributes(&self) -> Option<&[Attribute]> {
        let element = match self {
            Self::Map(element) | Self::List(element) | Self::Set(element) => element,
            single => single,
        };
        match element {
            Self::Object(attributes) => Some(attributes),
            _ => None,
        }
    }
}

fn storable_object(attributes: &[Attribute], object: &Value) -> Value {
    if !object.is_known() {
        return object.clone();
    }
    let entry = |attribute: &Attribute| {
        let value = if attribute.write_only {
            Value::Null
        } else {
            storable_value(&attribute.kind, object.get(attribute.name))
        };
        (attribute.name.to_owned(), value)
    };
    Value::Map(attributes.iter().map(entry).collect())
}

fn storable_value(kind: &Kind, value: &Value) -> Value {
    match (kind, value) {
        (Kind::Object(attributes), _) => storable_object(attributes, value),
        (Kind::List(element) | Kind::Set(element), Value::List(items)) => {
            let item = |item| storable_value(element, item);
            Value::List(items.iter().map(item).collect())
        }
        (Kind::Map(element), Value::Map(entries)) => {
            let entry = |(key, value): (&String, _)| (key.clone(), storable_value(element, value));
            Value::Map(entries.iter().map(entry).collect())
        }
        _ => value.clone(),
    }
}

fn check_object(attributes: &[Attribute], object: &Value) -> Vec<Diagnostic> {
    let mut errors = Vec::new();
    for attribute in attributes.iter().filter(|attribute| !attribute.is_dynamic) {
        let name = Name(attribute.name);
        let value = object.get(attribute.name);
        for error in check_nested(&attribute.kind, value) {
            errors.push(error.at(name));
        }
        if let Err(reason) = attribute.check(value) {
            errors.push(Diagnostic::error(format!("invalid {name}"), reason).at(name));
        }
    }
    errors
}

fn check_nested(kind: &Kind, value: &Value) -> Vec<Diagnostic> {
    let (element, items): (_, Vec<&Value>) = match (kind, value) {
        (Kind::Object(attributes), Value::Map(_)) => return check_object(attributes, value),
        (Kind::Map(element), Value::Map(entries)) => (element, entries.values().collect()),
        (Kind::List(element) | Kind::Set(element), Value::List(items)) => {
            (element, items.iter().collect())
        }
        _ => return Vec::new(),
    };
    let mut errors = Vec::new();
    for item in items {
        errors.extend(check_nested(element, item));
    }
    // A path holds only attribute names, so it has to stop at the collection.
    for error in &mut errors {
        error.path.clear();
    }
    errors
}
