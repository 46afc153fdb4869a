//! Reads JSON into the types of `ignition-config`, by the rules of Go, in which Ignition is written.
//!
//! There, the letter case of a key does not matter, a key may come twice, and what is missing or
//! null has its zero value.

use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::fmt;

use serde::de::value::{MapDeserializer, SeqDeserializer};
use serde::de::{self, DeserializeOwned, IntoDeserializer, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, forward_to_deserialize_any};
use serde_json::value::RawValue;

use super::findings::{Fault, Path, Warnings};

/// This bounds the memory that a check needs.
const MAX_ENTRIES: usize = 500_000;
const MAX_NAMED_KEY: usize = 24;

/// One JSON text, and what is known about it so far.
pub(super) struct Document<'a> {
    root: &'a RawValue,
    /// The addresses of the values that the config's own spec has no key for.
    unused: RefCell<HashSet<usize>>,
    pub(super) warnings: RefCell<Warnings>,
    entries_left: Cell<usize>,
}

/// All values that were given for one field, in order.
struct Field<'d, 'a> {
    document: &'d Document<'a>,
    values: Vec<&'a RawValue>,
    path: Path,
    /// Also visit the values that a later one replaces, and note unknown keys.
    is_check: bool,
}

/// The members of an object or a list. Those of a list have empty keys.
struct Members<'a>(Vec<(String, &'a RawValue)>);

/// A string. Unlike Rust's, it may hold half of a surrogate pair.
struct Text(String);

impl<'a> Document<'a> {
    pub(super) fn new(root: &'a RawValue) -> Self {
        Self {
            root,
            unused: RefCell::default(),
            warnings: RefCell::default(),
            entries_left: Cell::new(0),
        }
    }

    /// Checks that every value has its type in `T`. Later reads skip the keys that `T` lacks.
    pub(super) fn check<T: DeserializeOwned>(&self) -> Result<(), Fault> {
        self.decode::<T>(true).map(drop)
    }

    pub(super) fn read<T: DeserializeOwned>(&self) -> Result<T, Fault> {
        self.decode(false)
    }

    fn decode<T: DeserializeOwned>(&self, is_check: bool) -> Result<T, Fault> {
        self.entries_left.set(MAX_ENTRIES);
        T::deserialize(Field {
            document: self,
            values: vec![self.root],
            path: Path::root(),
            is_check,
        })
    }

    fn members(&self, value: &'a RawValue) -> Result<Vec<(String, &'a RawValue)>, Fault> {
        let Members(members) = serde_json::from_str(value.get()).map_err(de::Error::custom)?;
        let Some(left) = self.entries_left.get().checked_sub(members.len()) else {
            return Err(Fault::of_file(
                "it has more than 500,000 keys and list entries",
            ));
        };
        self.entries_left.set(left);
        Ok(members)
    }
}

impl<'a> Field<'_, 'a> {
    fn child(&self, path: Path, values: Vec<&'a RawValue>) -> Self {
        Self {
            path,
            values,
            ..*self
        }
    }

    /// The values that are not null. Each must start with one of `starts`.
    fn expect(&self, starts: &str, kind: &str) -> Result<Vec<&'a RawValue>, Fault> {
        let mut values = self.values.clone();
        values.retain(|value| !is_null(value));
        let fits = |value: &&RawValue| value.get().starts_with(|first| starts.contains(first));
        self.path
            .require(values.iter().all(fits), &format!("must be {kind}"))?;
        Ok(values)
    }

    fn note_unknown_key(&self, key: &str, value: &RawValue) {
        self.document.unused.borrow_mut().insert(address(value));
        // A key that does not look like the name of a field may be a secret in the wrong place.
        let is_name = key.len() <= MAX_NAMED_KEY
            && key.starts_with(|first: char| first.is_ascii_lowercase() || first == '_')
            && key.chars().all(|c| c.is_ascii_alphabetic() || c == '_');
        let mut warnings = self.document.warnings.borrow_mut();
        if is_name {
            warnings.add(
                &self.path.key(key),
                "is an unused key, which Ignition ignores",
            );
        } else {
            warnings.add(&self.path, "has an unused key, which Ignition ignores");
        }
    }
}

impl<'de> Deserializer<'de> for Field<'_, '_> {
    type Error = Fault;

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        let values = self.expect("tf", "true or false, without quotes")?;
        visitor.visit_bool(values.last().is_some_and(|value| value.get() == "true"))
    }

    fn deserialize_i64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        let mut last = 0;
        for value in self.values.iter().filter(|value| !is_null(value)) {
            let reason = "must be a whole decimal number, without quotes";
            last = value.get().parse().map_err(|_| self.path.fault(reason))?;
        }
        visitor.visit_i64(last)
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        match self.expect("\"", "a string")?.last() {
            Some(value) if !self.is_check => {
                let Text(text) = serde_json::from_str(value.get()).map_err(de::Error::custom)?;
                visitor.visit_string(text)
            }
            _ => visitor.visit_str(""),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(mut self, visitor: V) -> Result<V::Value, Fault> {
        // Null clears all that came before it, except an object.
        if let Some(last_null) = self.values.iter().rposition(|value| is_null(value))
            && !self.is_check
            && !self.values.iter().any(|value| value.get().starts_with('{'))
        {
            self.values.drain(..=last_null);
        }
        if self.values.iter().all(|value| is_null(value)) {
            return visitor.visit_none();
        }
        visitor.visit_some(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        // A second list is read over the entries of the first.
        let mut entries: Vec<Vec<&RawValue>> = Vec::new();
        let mut length = 0;
        for list in self.expect("[", "a list")? {
            let members = self.document.members(list)?;
            length = members.len();
            if length == 0 && !self.is_check {
                entries.clear();
            }
            entries.resize(length.max(entries.len()), Vec::new());
            for (entry, (_, value)) in entries.iter_mut().zip(members) {
                entry.push(value);
            }
        }
        if !self.is_check {
            entries.truncate(length);
        }
        let entries = entries.into_iter().enumerate();
        let fields = entries.map(|(index, values)| self.child(self.path.index(index), values));
        visitor.visit_seq(SeqDeserializer::new(fields))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        names: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Fault> {
        let mut found = vec![Vec::new(); names.len()];
        for object in self.expect("{", "an object")? {
            for (key, value) in self.document.members(object)? {
                match names
                    .iter()
                    .position(|name| name.eq_ignore_ascii_case(&key))
                {
                    None if self.is_check => self.note_unknown_key(&key, value),
                    None => {}
                    Some(_) if self.document.unused.borrow().contains(&address(value)) => {}
                    Some(index) => {
                        if self.is_check && names[index] != key {
                            let mut warnings = self.document.warnings.borrow_mut();
                            warnings.add(&self.path.key(names[index]), "has another letter case");
                        }
                        found[index].push(value);
                    }
                }
            }
        }
        let named = names.iter().zip(found);
        let fields = named.map(|(name, values)| (*name, self.child(self.path.key(name), values)));
        visitor.visit_map(MapDeserializer::new(fields))
    }

    /// The types of the specs use this only for values that they do not look at.
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        visitor.visit_unit()
    }

    forward_to_deserialize_any! {
        i8 i16 i32 u8 u16 u32 u64 f32 f64 char str bytes byte_buf unit unit_struct newtype_struct
        tuple tuple_struct map enum identifier ignored_any
    }
}

impl IntoDeserializer<'_, Fault> for Field<'_, '_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

impl<'de> Deserialize<'de> for Members<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Members(Vec::new()))
    }
}

impl<'de> Members<'de> {
    /// One more than the limit is enough to refuse the file.
    fn add(&mut self, key: String, value: &'de RawValue) {
        if self.0.len() <= MAX_ENTRIES {
            self.0.push((key, value));
        }
    }
}

impl<'de> Visitor<'de> for Members<'de> {
    type Value = Self;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("an object or a list")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some((Text(key), value)) = map.next_entry()? {
            self.add(key, value);
        }
        Ok(self)
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut list: A) -> Result<Self, A::Error> {
        while let Some(value) = list.next_element()? {
            self.add(String::new(), value);
        }
        Ok(self)
    }
}

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_bytes(Text(String::new()))
    }
}

impl Visitor<'_> for Text {
    type Value = Self;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("a string")
    }

    fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Self, E> {
        Ok(Self(String::from_utf8_lossy(bytes).into_owned()))
    }
}

fn is_null(value: &RawValue) -> bool {
    value.get() == "null"
}

fn address(value: &RawValue) -> usize {
    value.get().as_ptr().addr()
}
