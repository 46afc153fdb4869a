//! Typed structs for configuration, plans and state, and the declarations of their attributes.

use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::ops::RangeBounds;
use std::sync::Arc;

use super::attr::{Attr, AttrType};
use super::diagnostic::Name;
use super::schema::{Attribute, BlockKind, Check, Kind, OtherName, Presence};
use super::value::Value;

/// Declares a struct, its schema and its conversions, with each attribute written once.
///
/// ```ignore
/// model! {
///     pub(crate) struct Mirror for block {
///         // The field's name is the attribute's name, and its type is the attribute's type.
///         host: Attr<String> = required("The host to copy to.").checked(parse_host),
///         port: Attr<u16> = optional("Its port.").within(1.., "It must be a port number."),
///         labels: Attr<Map<String>> = optional("Any labels."),
///         // A model in an `Attr` is a nested object: `owner = { name = "deploy" }`.
///         owner: Attr<User> = optional("Who owns the copy."),
///         // A bare model adds its attributes at this level. That is how they are shared.
///         timeouts: Timeouts = flatten(),
///         // `for block` is optional. It gives a name to the `BlockKind` whose schema is built.
///         token: Attr<String> = computed("A token.").only_if(block == BlockKind::Ephemeral),
///     }
/// }
///
/// if mirror.port.get() == Some(23) {
///     return Err(Diagnostic::error("…", "…").at(Mirror::names().port));
/// }
/// ```
///
/// The fields are as visible as the struct. In its `Default`, every attribute is null.
macro_rules! model {
    (
        $(#[$meta:meta])*
        $vis:vis struct $model:ident $(for $block:ident)? {
            $($(#[$field_meta:meta])* $field:ident: $type:ty = $declaration:expr),+ $(,)?
        }
    ) => {
        $(#[$meta])*
        #[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
        $vis struct $model {
            $($(#[$field_meta])* $vis $field: $type),+
        }

        // The block keeps `Names` out of the caller's module.
        const _: () = {
            use $crate::framework;

            #[allow(dead_code, reason = "few attributes are ever named")]
            $vis struct Names {
                $($vis $field: <$type as framework::Field>::Names),+
            }

            impl framework::Model for $model {
                type Names = Names;

                fn names() -> Names {
                    Names {
                        $($field: <$type as framework::Field>::field_names(stringify!($field))),+
                    }
                }

                fn attributes(block: framework::BlockKind) -> Vec<framework::Attribute> {
                    $(let $block = block;)?
                    let fields = [
                        $(<$type as framework::Field>::declare(
                            stringify!($field),
                            $declaration,
                            block,
                        )),+
                    ];
                    fields.concat()
                }

                fn take_fields(object: &mut framework::Value) -> Self {
                    Self {
                        $($field: framework::Field::take_from(object, stringify!($field))),+
                    }
                }

                fn put_fields(
                    self,
                    object: &mut std::collections::BTreeMap<String, framework::Value>,
                ) {
                    $(framework::Field::put_into(self.$field, object, stringify!($field));)+
                }
            }
        };
    };
}
pub(crate) use model;

/// A struct that [`model!`] has declared.
pub(crate) trait Model: Clone + Default + Send + Sync + 'static {
    /// A struct with the same fields. Each holds a [`Name`], or the names of a flattened model.
    type Names;

    fn names() -> Self::Names;

    fn attributes(block: BlockKind) -> Vec<Attribute>;

    fn take_fields(object: &mut Value) -> Self;

    fn put_fields(self, object: &mut BTreeMap<String, Value>);

    /// If the object is null or unknown, so is each of its attributes.
    fn from_object(mut object: Value) -> Self {
        Self::take_fields(&mut object)
    }

    fn into_object(self) -> Value {
        let mut object = BTreeMap::new();
        self.put_fields(&mut object);
        Value::Map(object)
    }

    /// A model in which every attribute is unknown.
    fn unknown() -> Self {
        Self::from_object(Value::Unknown)
    }
}

/// The type of a field of a model: an [`Attr`], or another model that is flattened into it.
pub(crate) trait Field {
    type Declaration;
    type Names;

    fn declare(
        name: &'static str,
        declaration: Self::Declaration,
        block: BlockKind,
    ) -> Vec<Attribute>;

    fn field_names(name: &'static str) -> Self::Names;

    fn take_from(object: &mut Value, name: &str) -> Self;

    fn put_into(self, object: &mut BTreeMap<String, Value>, name: &str);
}

impl<T: AttrType + 'static> Field for Attr<T> {
    type Declaration = Declaration<T>;
    type Names = Name;

    fn declare(
        name: &'static str,
        declaration: Declaration<T>,
        block: BlockKind,
    ) -> Vec<Attribute> {
        Vec::from_iter(declaration.into_attribute(name, block))
    }

    fn field_names(name: &'static str) -> Name {
        Name(name)
    }

    fn take_from(object: &mut Value, name: &str) -> Self {
        Self::from_value(object.take(name))
    }

    fn put_into(self, object: &mut BTreeMap<String, Value>, name: &str) {
        object.insert(name.to_owned(), self.into_value());
    }
}

impl<M: Model> Field for M {
    type Declaration = Flatten;
    type Names = M::Names;

    fn declare(_: &'static str, flatten: Flatten, block: BlockKind) -> Vec<Attribute> {
        flatten.select(M::attributes(block))
    }

    fn field_names(_: &'static str) -> M::Names {
        M::names()
    }

    fn take_from(object: &mut Value, _: &str) -> Self {
        M::take_fields(object)
    }

    fn put_into(self, object: &mut BTreeMap<String, Value>, _: &str) {
        self.put_fields(object);
    }
}

impl<M: Model> AttrType for M {
    fn kind(block: BlockKind) -> Kind {
        Kind::Object(M::attributes(block))
    }

    fn decode(value: Value) -> Option<Self> {
        matches!(value, Value::Map(_)).then(|| M::from_object(value))
    }

    fn encode(self) -> Value {
        self.into_object()
    }
}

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

    pub(crate) fn sensitive(self) -> Self {
        self.sensitive_if(true)
    }

    pub(crate) fn sensitive_if(mut self, is_sensitive: bool) -> Self {
        self.sensitive = is_sensitive;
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
    fn into_attribute(self, name: &'static str, block: BlockKind) -> Option<Attribute> {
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

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::framework::attr::{Map, Set};
    use crate::framework::diagnostic::Diagnostic;
    use crate::framework::schema::Schema;

    model! {
        struct Login {
            username: Attr<String> = optional("Who.").checked(|name| match name {
                "root" => Err("Not root.".to_owned()),
                _ => Ok(()),
            }),
            password: Attr<String> = optional("Their password.").write_only(),
        }
    }

    model! {
        struct Mirror for block {
            port: Attr<u16> = required("Its port.").within(1.., "It must be a port."),
            login: Login = flatten().without(Login::names().password),
            retries: Attr<u8> = optional("How often."),
            jump: Attr<Login> = optional("A nested object."),
            others: Attr<Map<Login>> = optional("A map of objects."),
            tags: Attr<Set<String>> = optional("A set."),
            token: Attr<String> = computed("A token.").only_if(block == BlockKind::Ephemeral),
        }
    }

    fn dotted_path(error: &Diagnostic) -> String {
        let names: Vec<_> = error.path.iter().map(Name::to_string).collect();
        names.join(".")
    }

    fn attribute_names(block: BlockKind) -> String {
        let attributes = Mirror::attributes(block);
        let names: Vec<_> = attributes.iter().map(|attribute| attribute.name).collect();
        names.join(" ")
    }

    #[test]
    fn the_schema_lists_the_fields_in_their_order() {
        let shared = "port username retries jump others tags";
        assert_eq!(attribute_names(BlockKind::Resource), shared);
        assert_eq!(
            attribute_names(BlockKind::Ephemeral),
            format!("{shared} token")
        );
        assert_eq!(Mirror::names().login.username.as_str(), "username");
    }

    #[test]
    fn null_and_unknown_survive_a_round_trip_at_any_depth() {
        let mirror = Mirror {
            port: Attr::Known(22),
            jump: Attr::Known(Login::unknown()),
            others: Attr::Known([("a".to_owned(), Attr::Null)].into()),
            tags: Attr::Known(Set(vec![Attr::Unknown, Attr::Unknown])),
            ..Mirror::default()
        };
        assert_eq!(Mirror::from_object(mirror.clone().into_object()), mirror);
        assert!(mirror.jump.field(|jump| &jump.username).is_unknown());
        assert!(mirror.tags.has_unknown());
        assert!(!mirror.others.has_unknown());
    }

    #[test]
    fn a_failed_check_names_its_attribute() {
        let config = json!({
            "port": 0,
            "retries": 1.5,
            "jump": { "username": "root" },
            "others": { "a": { "username": "root" } },
        });
        let schema = Schema::new("", "", Mirror::attributes(BlockKind::Resource));
        let errors = schema.check(&config.into());
        let paths: Vec<_> = errors.iter().map(dotted_path).collect();
        assert_eq!(paths, ["port", "retries", "jump.username", "others"]);
    }
}
