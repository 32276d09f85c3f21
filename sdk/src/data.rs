//! Reads JSON into a handler's types. A number may also come as text, and a whole one with a fraction of zero,
//! as many producers write them.

use std::{cell::Cell, fmt};

use serde::{
    Deserializer,
    de::{self, DeserializeOwned, DeserializeSeed, MapAccess, SeqAccess, Visitor},
};
use serde_json::{Error, de::SliceRead, value::RawValue};

use crate::misfit::Misfit;

/// Past this, a float may stand for more than one whole number.
const MAX_EXACT: f64 = (1_u64 << 53) as f64;

/// An error names the path of the field at fault.
pub(crate) fn decode<T: DeserializeOwned>(json: &[u8]) -> Result<T, Misfit> {
    // Leniency is slow, so it is kept for what does not fit as it is.
    serde_json::from_slice(json).or_else(|_| {
        let whole = serde_json::from_slice(json).map_err(Misfit::NotJson)?;
        let path = Cell::default();
        T::deserialize(Lenient::of(whole, &path)).map_err(|error| Misfit::wrong_shape(&error, &path.take()))
    })
}

/// One value. An error adds each step to `path` on its way out.
struct Lenient<'de, 'p> {
    json: &'de str,
    path: &'p Cell<String>,
}

impl<'de, 'p> Lenient<'de, 'p> {
    fn of(raw: &'de RawValue, path: &'p Cell<String>) -> Self {
        Self { json: raw.get(), path }
    }

    fn strict(&self) -> serde_json::Deserializer<SliceRead<'de>> {
        serde_json::Deserializer::from_slice(self.json.as_bytes())
    }

    fn number<V: Visitor<'de>>(self, wants_whole: bool, visitor: V) -> Result<V::Value, Error> {
        let digits = self.json.trim_matches('"');
        match serde_json::from_slice::<f64>(digits.as_bytes()) {
            Ok(float) if wants_whole && float.fract() == 0.0 && float.abs() < MAX_EXACT => {
                visitor.visit_i64(float as i64)
            }
            Ok(_) => Self { json: digits, ..self }.strict().deserialize_f64(visitor),
            Err(_) => self.strict().deserialize_f64(visitor),
        }
    }

    fn read<S: DeserializeSeed<'de>, E: de::Error>(self, seed: S, step: fmt::Arguments) -> Result<S::Value, E> {
        let path = self.path;
        seed.deserialize(self).map_err(|error| {
            path.set(format!("{step}{}", path.take()));
            E::custom(error)
        })
    }
}

macro_rules! numbers {
    ($wants_whole:literal, $($method:ident)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
            self.number($wants_whole, visitor)
        }
    )*};
}

/// Each method is serde_json's own, and with `Parts` what is inside the value is lenient in its turn.
macro_rules! pass_on {
    ($wrap:expr, $($method:ident($($argument:ident: $kind:ty),*))*) => {$(
        fn $method<V: Visitor<'de>>(self, $($argument: $kind,)* visitor: V) -> Result<V::Value, Error> {
            self.strict().$method($($argument,)* $wrap(visitor, self.path))
        }
    )*};
}

type Names = &'static [&'static str];

impl<'de> Deserializer<'de> for Lenient<'de, '_> {
    type Error = Error;

    numbers!(true, deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64);
    numbers!(true, deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64);
    numbers!(false, deserialize_f32 deserialize_f64);
    pass_on! { Parts::new,
        deserialize_seq() deserialize_tuple(length: usize) deserialize_tuple_struct(name: &'static str, length: usize)
        deserialize_map() deserialize_struct(name: &'static str, fields: Names)
    }
    pass_on! { |visitor, _| visitor,
        deserialize_any() deserialize_bool() deserialize_i128() deserialize_u128() deserialize_char() deserialize_str()
        deserialize_string() deserialize_bytes() deserialize_byte_buf() deserialize_unit() deserialize_identifier()
        deserialize_ignored_any() deserialize_unit_struct(name: &'static str)
        deserialize_enum(name: &'static str, variants: Names)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.json == "null" { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, name: &'static str, visitor: V) -> Result<V::Value, Error> {
        // `RawValue` goes by a name that no struct can have.
        match name.starts_with('$') {
            true => self.strict().deserialize_newtype_struct(name, visitor),
            false => visitor.visit_newtype_struct(self),
        }
    }
}

/// Wraps the visitor of a list or an object, and then its items or entries.
struct Parts<'de, 'p, T> {
    inner: T,
    path: &'p Cell<String>,
    count: usize,
    key: &'de str,
}

impl<'p, T> Parts<'_, 'p, T> {
    fn new(inner: T, path: &'p Cell<String>) -> Self {
        Self { inner, path, count: 0, key: "" }
    }
}

impl<'de, V: Visitor<'de>> Visitor<'de> for Parts<'de, '_, V> {
    type Value = V::Value;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.inner.expecting(f)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<V::Value, A::Error> {
        self.inner.visit_seq(Parts::new(items, self.path))
    }

    fn visit_map<A: MapAccess<'de>>(self, entries: A) -> Result<V::Value, A::Error> {
        self.inner.visit_map(Parts::new(entries, self.path))
    }
}

impl<'de, A: SeqAccess<'de>> SeqAccess<'de> for Parts<'de, '_, A> {
    type Error = A::Error;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, A::Error> {
        let Some(item) = self.inner.next_element()? else { return Ok(None) };
        self.count += 1;
        Lenient::of(item, self.path).read(seed, format_args!("[{}]", self.count - 1)).map(Some)
    }
}

impl<'de, A: MapAccess<'de>> MapAccess<'de> for Parts<'de, '_, A> {
    type Error = A::Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, A::Error> {
        let Some(key) = self.inner.next_key::<&RawValue>()? else { return Ok(None) };
        self.key = key.get().trim_matches('"');
        Lenient::of(key, self.path).read(seed, format_args!(".{}", self.key)).map(Some)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, A::Error> {
        Lenient::of(self.inner.next_value()?, self.path).read(seed, format_args!(".{}", self.key))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::decode;
    use crate::prelude::*;

    #[derive(Debug, PartialEq, Deserialize)]
    struct Id(u64);

    #[derive(Debug, PartialEq, Deserialize)]
    struct Order {
        id: Id,
        code: String,
        price: Decimal,
        counts: BTreeMap<u8, Vec<i32>>,
        weight: Option<f64>,
    }

    #[test]
    fn a_number_is_the_same_however_it_is_written() {
        let clean = r#"{"id":9007199254740993,"code":"12","price":1.50,"counts":{"7":[400,-3,10000000]},"weight":2.5}"#;
        let loose =
            r#"{"id":"9007199254740993","code":"12","price":1.50,"counts":{"7":[400.0,"-3",1.0E7]},"weight":"2.5"}"#;
        assert_eq!(decode::<Order>(loose.as_bytes()).unwrap(), decode::<Order>(clean.as_bytes()).unwrap());
    }

    #[test]
    fn no_number_is_guessed_or_rounded() {
        for text in ["1.5", r#""1,5""#, r#""007""#, r#""""#, r#""NaN""#, "9007199254740993.0", "true", "null"] {
            let error = decode::<Vec<i64>>(format!(r#"["1", {text}]"#).as_bytes()).unwrap_err().to_string();
            assert!(error.starts_with("[1]: invalid type") && error.ends_with("expected i64"), "{text}: {error}");
        }
    }
}
