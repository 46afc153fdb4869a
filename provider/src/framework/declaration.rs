//! What stands to the right of a field in `model!`: its flags, its check and its description.

use std::marker::PhantomData;
use std::ops::RangeBounds;
use std::sync::Arc;

use super::attr::AttrType;
use super::name::Name;
use super::schema::{Attribute, BlockKind, Check, Kind, OtherName, Presence};
use super::value::Value;

/// All that a schema says about an attribute of type `T`, apart from its name and that type.
pub(crate) struct Declaration<T> {
    description: &'static str,
    presence: Presence,
    sensitive: bool,
    write_only: bool,
    is_dynamic: bool,
    other_names: Vec<OtherName>,
    check: Option<Check>,
    in_schema: bool,
    value_type: PhantomData<T>,
}

/// Puts the attributes of another model at this place in the schema, without nesting them.
pub(crate) struct Flatten {
    left_out: Vec<Name>,
}

/// An attribute that the user may set. Descriptions are Markdown.
pub(crate) fn optional<T>(description: &'static str) -> Declaration<T> {
    Declaration::new(Presence::Optional, description)
}

/// An attribute that the user must set.
pub(crate) fn required<T>(description: &'static str) -> Declaration<T> {
    Declaration::new(Presence::Required, description)
}

/// An attribute that only the provider sets.
pub(crate) fn computed<T>(description: &'static str) -> Declaration<T> {
    Declaration::new(Presence::Computed, description)
}

/// A key inside a dynamic attribute that the user may not set. It is left out of the reference.
pub(crate) fn refused<T>(advice: &'static str) -> Declaration<T> {
    Declaration::new(Presence::Refused, advice)
}

pub(crate) fn flatten() -> Flatten {
    Flatten {
        left_out: Vec::new(),
    }
}

impl<T> Declaration<T> {
    fn new(presence: Presence, description: &'static str) -> Self {
        Self {
            description,
            presence,
            sensitive: false,
            write_only: false,
            is_dynamic: false,
            other_names: Vec::new(),
            check: None,
            in_schema: true,
            value_type: PhantomData,
        }
    }

    pub(crate) fn sensitive(mut self) -> Self {
        self.sensitive = true;
        self
    }

    /// The value is in the configuration only. It is null in every plan and state.
    pub(crate) fn write_only(mut self) -> Self {
        self.write_only = true;
        self.sensitive()
    }

    /// Makes an unknown key an error, at any depth of this top-level object or map.
    pub(crate) fn dynamic(mut self) -> Self {
        self.is_dynamic = true;
        self
    }

    /// The error for the unknown key `name` points to this attribute, and adds `note`.
    pub(crate) fn mistaken_as(mut self, name: &'static str, note: &'static str) -> Self {
        self.other_names.push(OtherName {
            name,
            note,
            is_stored: false,
        });
        self
    }

    /// Like [`mistaken_as`](Self::mistaken_as), and a state's `name` is read as this attribute.
    pub(crate) fn formerly(mut self, name: &'static str, note: &'static str) -> Self {
        self.other_names.push(OtherName {
            name,
            note,
            is_stored: true,
        });
        self
    }

    /// Leaves the attribute out of the schema unless `condition` holds. Its field is then null.
    pub(crate) fn only_if(mut self, condition: bool) -> Self {
        self.in_schema = condition;
        self
    }
}

impl Declaration<String> {
    /// Validation fails if `parse` refuses the text. Its error must not quote the text, which may
    /// be a secret.
    pub(crate) fn checked<R: 'static>(mut self, parse: fn(&str) -> Result<R, String>) -> Self {
        let check = move |value: &Value| parse(value.as_str().unwrap_or_default()).map(drop);
        self.check = Some(Arc::new(check));
        self
    }
}

impl<T: TryFrom<i64> + PartialOrd> Declaration<T> {
    /// Validation fails with `message` unless the value is a whole number that fits both `T` and
    /// `range`.
    pub(crate) fn within(
        mut self,
        range: impl RangeBounds<T> + Send + Sync + 'static,
        message: &'static str,
    ) -> Self {
        let check = move |value: &Value| match value.as_number::<T>() {
            Some(number) if range.contains(&number) => Ok(()),
            _ => Err(message.to_owned()),
        };
        self.check = Some(Arc::new(check));
        self
    }
}

impl<T: AttrType + 'static> Declaration<T> {
    pub(super) fn into_attribute(self, name: &'static str, block: BlockKind) -> Option<Attribute> {
        if !self.in_schema {
            return None;
        }
        let kind = T::kind(block);
        let mut check = self.check;
        if check.is_none() && matches!(kind, Kind::Number) {
            check = Some(Arc::new(check_number_fits::<T>));
        }
        Some(Attribute {
            name,
            description: self.description,
            kind,
            presence: self.presence,
            sensitive: self.sensitive,
            write_only: self.write_only,
            is_dynamic: self.is_dynamic,
            other_names: self.other_names,
            check,
        })
    }
}

impl Flatten {
    /// Leaves one of that model's attributes out of the schema. Its field is then null.
    pub(crate) fn without(mut self, name: Name) -> Self {
        self.left_out.push(name);
        self
    }

    pub(super) fn select(self, mut attributes: Vec<Attribute>) -> Vec<Attribute> {
        attributes.retain(|attribute| !self.left_out.contains(&Name(attribute.name)));
        attributes
    }
}

/// Without this check, a number that does not fit its field would silently read as null.
fn check_number_fits<T: AttrType>(value: &Value) -> Result<(), String> {
    match T::decode(value.clone()) {
        Some(_) => Ok(()),
        None => Err("It is not a whole number, or it is out of range.".to_owned()),
    }
}
