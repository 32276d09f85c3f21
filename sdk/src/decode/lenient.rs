//! A serde deserializer that also accepts `"12"` and `12.0` where the target type wants a number.
//!
//! It leaves the parsing to serde_json. It steps in only for numbers, and for lists and objects so
//! that it reaches the numbers inside them.

use std::{cell::Cell, fmt};

use serde::{
    Deserializer,
    de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor},
};
use serde_json::{Error, de::SliceRead, value::RawValue};

/// From 2^53 up, several integers round to the same float, so the one that was meant is unknown.
const EXACT_INTEGER_LIMIT: f64 = (1_u64 << 53) as f64;

/// Deserializes one JSON value.
pub(super) struct LenientDeserializer<'de, 'path> {
    json: &'de str,
    /// The path of the value that failed. As an error passes up through each list or object, that
    /// level puts its own segment in front.
    error_path: &'path Cell<String>,
}

/// The kind of number that the target type wants.
#[derive(PartialEq)]
enum NumberKind {
    Integer,
    Float,
}

impl<'de, 'path> LenientDeserializer<'de, 'path> {
    pub(super) fn new(value: &'de RawValue, error_path: &'path Cell<String>) -> Self {
        Self {
            json: value.get(),
            error_path,
        }
    }

    fn deserialize_number<V: Visitor<'de>>(
        self,
        kind: NumberKind,
        visitor: V,
    ) -> Result<V::Value, Error> {
        let digits = self.json.trim_matches('"');
        let Ok(number) = serde_json::from_slice::<f64>(digits.as_bytes()) else {
            // This is no number, so let serde_json report what it is.
            return strict(self.json).deserialize_f64(visitor);
        };
        let is_exact_integer = number.fract() == 0.0 && number.abs() < EXACT_INTEGER_LIMIT;
        if kind == NumberKind::Integer && is_exact_integer {
            return visitor.visit_i64(number as i64);
        }
        // Despite its name, this passes an integer to the visitor as an integer, with every digit.
        strict(digits).deserialize_f64(visitor)
    }

    /// Deserializes a part of a list or an object. On failure, adds `segment` to the error's path.
    fn deserialize_child<S: DeserializeSeed<'de>, E: de::Error>(
        self,
        seed: S,
        segment: fmt::Arguments,
    ) -> Result<S::Value, E> {
        let error_path = self.error_path;
        match seed.deserialize(self) {
            Ok(value) => Ok(value),
            Err(error) => {
                let inner_path = error_path.take();
                error_path.set(format!("{segment}{inner_path}"));
                Err(E::custom(error))
            }
        }
    }
}

/// Returns serde_json's own deserializer for `json`.
fn strict(json: &str) -> serde_json::Deserializer<SliceRead<'_>> {
    serde_json::Deserializer::from_slice(json.as_bytes())
}

/// Implements the methods for one kind of number.
macro_rules! number_methods {
    ($kind:expr, $($method:ident)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
            self.deserialize_number($kind, visitor)
        }
    )*};
}

/// Implements the methods for lists and objects, whose contents are read leniently too.
macro_rules! container_methods {
    ($($method:ident($($argument:ident: $type:ty),*))*) => {$(
        fn $method<V: Visitor<'de>>(
            self,
            $($argument: $type,)*
            visitor: V,
        ) -> Result<V::Value, Error> {
            let visitor = ContainerVisitor {
                inner: visitor,
                error_path: self.error_path,
            };
            strict(self.json).$method($($argument,)* visitor)
        }
    )*};
}

/// Implements the methods that serde_json handles unchanged.
macro_rules! strict_methods {
    ($($method:ident($($argument:ident: $type:ty),*))*) => {$(
        fn $method<V: Visitor<'de>>(
            self,
            $($argument: $type,)*
            visitor: V,
        ) -> Result<V::Value, Error> {
            strict(self.json).$method($($argument,)* visitor)
        }
    )*};
}

impl<'de> Deserializer<'de> for LenientDeserializer<'de, '_> {
    type Error = Error;

    number_methods! {
        NumberKind::Integer,
        deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64
        deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64
    }

    number_methods! {
        NumberKind::Float,
        deserialize_f32 deserialize_f64
    }

    container_methods! {
        deserialize_seq()
        deserialize_tuple(length: usize)
        deserialize_tuple_struct(name: &'static str, length: usize)
        deserialize_map()
        deserialize_struct(name: &'static str, fields: &'static [&'static str])
    }

    strict_methods! {
        deserialize_any()
        deserialize_bool()
        deserialize_i128()
        deserialize_u128()
        deserialize_char()
        deserialize_str()
        deserialize_string()
        deserialize_bytes()
        deserialize_byte_buf()
        deserialize_unit()
        deserialize_identifier()
        deserialize_ignored_any()
        deserialize_unit_struct(name: &'static str)
        deserialize_enum(name: &'static str, variants: &'static [&'static str])
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.json == "null" {
            visitor.visit_none()
        } else {
            visitor.visit_some(self)
        }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        // `RawValue` asks for its text under a private name that starts with `$`, as no Rust type's
        // name can. Only serde_json's own deserializer knows how to answer that.
        if name.starts_with('$') {
            strict(self.json).deserialize_newtype_struct(name, visitor)
        } else {
            visitor.visit_newtype_struct(self)
        }
    }
}

/// Wraps the visitor of a list or an object, to hand it the contents in lenient form.
struct ContainerVisitor<'path, V> {
    inner: V,
    error_path: &'path Cell<String>,
}

impl<'de, V: Visitor<'de>> Visitor<'de> for ContainerVisitor<'_, V> {
    type Value = V::Value;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.inner.expecting(f)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<V::Value, A::Error> {
        self.inner.visit_seq(LenientSeq {
            items,
            error_path: self.error_path,
            next_index: 0,
        })
    }

    fn visit_map<A: MapAccess<'de>>(self, entries: A) -> Result<V::Value, A::Error> {
        self.inner.visit_map(LenientMap {
            entries,
            error_path: self.error_path,
            current_key: "",
        })
    }
}

/// The items of a list.
struct LenientSeq<'path, A> {
    items: A,
    error_path: &'path Cell<String>,
    next_index: usize,
}

impl<'de, A: SeqAccess<'de>> SeqAccess<'de> for LenientSeq<'_, A> {
    type Error = A::Error;

    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, A::Error> {
        let Some(item) = self.items.next_element()? else {
            return Ok(None);
        };
        let index = self.next_index;
        self.next_index += 1;
        let deserializer = LenientDeserializer::new(item, self.error_path);
        deserializer
            .deserialize_child(seed, format_args!("[{index}]"))
            .map(Some)
    }
}

/// The entries of an object.
struct LenientMap<'de, 'path, A> {
    entries: A,
    error_path: &'path Cell<String>,
    current_key: &'de str,
}

impl<'de, A: MapAccess<'de>> MapAccess<'de> for LenientMap<'de, '_, A> {
    type Error = A::Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, A::Error> {
        let Some(key) = self.entries.next_key::<&RawValue>()? else {
            return Ok(None);
        };
        self.current_key = key.get().trim_matches('"');
        let deserializer = LenientDeserializer::new(key, self.error_path);
        deserializer
            .deserialize_child(seed, format_args!(".{}", self.current_key))
            .map(Some)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, A::Error> {
        let value = self.entries.next_value()?;
        let deserializer = LenientDeserializer::new(value, self.error_path);
        deserializer.deserialize_child(seed, format_args!(".{}", self.current_key))
    }
}
