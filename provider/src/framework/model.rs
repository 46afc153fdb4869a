//! Typed structs for configuration, plans and state.

use std::collections::BTreeMap;

use super::attr::{Attr, AttrType};
use super::declaration::{Declaration, Flatten};
use super::name::Name;
use super::schema::{Attribute, BlockKind, Kind};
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

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::framework::attr::{Map, Set};
    use crate::framework::declaration::{computed, flatten, optional, required};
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
