//! Reads JSON into a handler's types. A number may also come as text, and a whole one with a fraction of zero,
//! as many producers write them.

use std::fmt;

use serde::{
    Deserializer,
    de::{DeserializeOwned, DeserializeSeed, Error as _, MapAccess, SeqAccess, Visitor},
};
use serde_json::{Error, Number, value::RawValue};

/// Past this, a float may stand for more than one whole number.
const MAX_EXACT: f64 = (1_u64 << 53) as f64;

/// An error names the path of the field at fault.
pub(crate) fn decode<T: DeserializeOwned>(json: &[u8]) -> Result<T, String> {
    // Leniency and tracking the path are slow, so they are kept for what does not fit as it is.
    serde_json::from_slice(json).or_else(|_| {
        let whole = serde_json::from_slice(json).map_err(|error| error.to_string())?;
        serde_path_to_error::deserialize(Lenient(whole)).map_err(|error| {
            let place = format!(" at line {} column {}", error.inner().line(), error.inner().column());
            error.to_string().trim_end_matches(&place).to_owned()
        })
    })
}

struct Lenient<'de>(&'de RawValue);

impl Lenient<'_> {
    /// `None` if it is no number, however it is written.
    fn number(&self, wants_whole: bool) -> Option<Number> {
        let number: Number = self.0.get().trim_matches('"').parse().ok()?;
        let float = number.as_f64().filter(|float| wants_whole && float.fract() == 0.0 && float.abs() < MAX_EXACT);
        Some(float.map_or(number, |whole| (whole as i64).into()))
    }
}

macro_rules! numbers {
    ($wants_whole:literal: $($method:ident)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
            match self.number($wants_whole) {
                Some(number) => number.deserialize_any(visitor),
                None => self.0.deserialize_any(visitor),
            }
        }
    )*};
}

/// Each method is serde_json's own, with its visitor in `$wrap`.
macro_rules! pass_on {
    ($wrap:path: $($method:ident($($argument:ident: $kind:ty),*))*) => {$(
        fn $method<V: Visitor<'de>>(self, $($argument: $kind,)* visitor: V) -> Result<V::Value, Error> {
            self.0.$method($($argument,)* $wrap(visitor))
        }
    )*};
}

type Names = &'static [&'static str];

impl<'de> Deserializer<'de> for Lenient<'de> {
    type Error = Error;

    numbers!(true: deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64);
    numbers!(true: deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64);
    numbers!(false: deserialize_f32 deserialize_f64);
    pass_on! { Parts:
        deserialize_seq() deserialize_tuple(length: usize) deserialize_tuple_struct(name: &'static str, length: usize)
        deserialize_map() deserialize_struct(name: &'static str, fields: Names)
    }
    pass_on! { std::convert::identity:
        deserialize_any() deserialize_bool() deserialize_i128() deserialize_u128() deserialize_char() deserialize_str()
        deserialize_string() deserialize_bytes() deserialize_byte_buf() deserialize_unit() deserialize_identifier()
        deserialize_ignored_any() deserialize_unit_struct(name: &'static str)
        deserialize_enum(name: &'static str, variants: Names)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.0.get() == "null" { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, name: &'static str, visitor: V) -> Result<V::Value, Error> {
        // `RawValue` goes by a name that no struct can have.
        match name.starts_with('$') {
            true => self.0.deserialize_newtype_struct(name, visitor),
            false => visitor.visit_newtype_struct(self),
        }
    }
}

/// Makes the items of a list, and the values of an object, lenient in their turn.
struct Parts<T>(T);

impl<'de, V: Visitor<'de>> Visitor<'de> for Parts<V> {
    type Value = V::Value;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.expecting(f)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<V::Value, A::Error> {
        self.0.visit_seq(Parts(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, entries: A) -> Result<V::Value, A::Error> {
        self.0.visit_map(Parts(entries))
    }
}

impl<'de, A: SeqAccess<'de>> SeqAccess<'de> for Parts<A> {
    type Error = A::Error;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, A::Error> {
        self.0.next_element()?.map(|item| seed.deserialize(Lenient(item)).map_err(A::Error::custom)).transpose()
    }
}

impl<'de, A: MapAccess<'de>> MapAccess<'de> for Parts<A> {
    type Error = A::Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, A::Error> {
        self.0.next_key_seed(seed)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, A::Error> {
        seed.deserialize(Lenient(self.0.next_value()?)).map_err(A::Error::custom)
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
            let error = decode::<Vec<i64>>(format!(r#"["1", {text}]"#).as_bytes()).unwrap_err();
            assert!(error.starts_with("[1]: invalid type") && error.ends_with("expected i64"), "{text}: {error}");
        }
    }
}
