use super::{Diagnostic, Value};

/// The attributes of the provider, or of one type of resource. Descriptions are Markdown.
pub(crate) struct Schema {
    pub(crate) name: &'static str,
    pub(crate) description: &'static str,
    pub(crate) attributes: Vec<Attribute>,
    /// The attributes of the state that make up the resource's identity; the first is required to import.
    pub(crate) identity: &'static [&'static str],
}

#[derive(Clone)]
pub(crate) struct Attribute {
    pub(crate) name: &'static str,
    pub(crate) description: &'static str,
    pub(crate) kind: Kind,
    pub(crate) presence: Presence,
    pub(crate) sensitive: bool,
    pub(crate) write_only: bool,
    check: Option<Check>,
}

#[derive(Clone)]
pub(crate) enum Kind {
    String,
    Bool,
    Number,
    StringMap,
    Object(Vec<Attribute>),
    ObjectMap(Vec<Attribute>),
    ObjectList(Vec<Attribute>),
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Presence {
    Required,
    Optional,
    Computed,
}

/// Judges a value that is neither null nor unknown. The error never quotes it.
pub(crate) type Check = fn(&Value) -> Result<(), String>;

impl Schema {
    pub(crate) fn new(
        name: &'static str,
        description: &'static str,
        attributes: Vec<Attribute>,
    ) -> Self {
        Self {
            name,
            description,
            attributes,
            identity: &[],
        }
    }

    /// `value` as it may be stored: exactly our attributes, and the write-only ones null.
    pub(crate) fn storable(&self, value: &Value) -> Value {
        storable(&self.attributes, value)
    }

    /// Runs every attribute's check.
    pub(crate) fn check(&self, config: &Value) -> Vec<Diagnostic> {
        check(&self.attributes, config)
    }
}

impl Attribute {
    pub(crate) fn optional(name: &'static str, kind: Kind, description: &'static str) -> Self {
        Self {
            name,
            description,
            kind,
            presence: Presence::Optional,
            sensitive: false,
            write_only: false,
            check: None,
        }
    }

    pub(crate) fn required(name: &'static str, kind: Kind, description: &'static str) -> Self {
        Self {
            presence: Presence::Required,
            ..Self::optional(name, kind, description)
        }
    }

    pub(crate) fn computed(name: &'static str, kind: Kind, description: &'static str) -> Self {
        Self {
            presence: Presence::Computed,
            ..Self::optional(name, kind, description)
        }
    }

    pub(crate) fn sensitive(self) -> Self {
        Self {
            sensitive: true,
            ..self
        }
    }

    pub(crate) fn write_only(self) -> Self {
        Self {
            write_only: true,
            ..self.sensitive()
        }
    }

    pub(crate) fn checked(self, check: Check) -> Self {
        Self {
            check: Some(check),
            ..self
        }
    }

    pub(crate) fn judge(&self, value: &Value) -> Result<(), String> {
        self.check
            .filter(|_| value.is_set())
            .map_or(Ok(()), |check| check(value))
    }
}

fn storable(attributes: &[Attribute], object: &Value) -> Value {
    if !object.is_set() {
        return object.clone();
    }
    let stored = |attribute: &Attribute| match (&attribute.kind, &object[attribute.name]) {
        _ if attribute.write_only => Value::Null,
        (Kind::Object(inner), value) => storable(inner, value),
        (Kind::ObjectList(inner), Value::List(items)) => {
            Value::List(items.iter().map(|it| storable(inner, it)).collect())
        }
        (Kind::ObjectMap(inner), Value::Map(entries)) => Value::Map(
            entries
                .iter()
                .map(|(key, it)| (key.clone(), storable(inner, it)))
                .collect(),
        ),
        (_, value) => value.clone(),
    };
    Value::Map(
        attributes
            .iter()
            .map(|attribute| (attribute.name.to_owned(), stored(attribute)))
            .collect(),
    )
}

fn check(attributes: &[Attribute], object: &Value) -> Vec<Diagnostic> {
    let mut found = Vec::new();
    for attribute in attributes {
        let (name, value) = (attribute.name, &object[attribute.name]);
        let inner = match (&attribute.kind, value) {
            (Kind::Object(inner), Value::Map(_)) => check(inner, value),
            // The path of a diagnostic stops at the map.
            (Kind::ObjectMap(inner), Value::Map(entries)) => entries
                .values()
                .flat_map(|it| check(inner, it))
                .map(|it| Diagnostic {
                    path: Vec::new(),
                    ..it
                })
                .collect(),
            _ => Vec::new(),
        };
        let own = attribute
            .judge(value)
            .err()
            .map(|reason| Diagnostic::error(format!("invalid {name}"), reason));
        found.extend(
            inner
                .into_iter()
                .chain(own)
                .map(|diagnostic| diagnostic.at(name)),
        );
    }
    found
}
