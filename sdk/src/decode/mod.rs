//! Decodes JSON into a handler's types.
//!
//! Many producers write a number as text (`"212.5"`), or a whole number with a fraction of zero
//! (`400.0`), so both are accepted. No number is ever rounded or guessed.

mod error;
mod lenient;

use std::{cell::Cell, fmt::Display};

use serde::de::DeserializeOwned;

pub(crate) use self::error::DecodeError;
use self::lenient::LenientDeserializer;

/// Decodes JSON. An error gives the path of the field at fault, and may quote its value.
pub(crate) fn decode<T: DeserializeOwned>(json: &[u8]) -> Result<T, DecodeError> {
    // The lenient deserializer parses each nested value again, so it is only the fallback.
    if let Ok(value) = serde_json::from_slice(json) {
        return Ok(value);
    }
    let root = serde_json::from_slice(json).map_err(DecodeError::NotJson)?;
    let error_path = Cell::default();
    let deserializer = LenientDeserializer::new(root, &error_path);
    T::deserialize(deserializer)
        .map_err(|error| DecodeError::wrong_shape(&error, &error_path.take()))
}

/// Decodes JSON that may hold a secret. An error asks for a retry, names `subject`, such as
/// "the response", and quotes no value.
pub(crate) fn decode_sensitive<T: DeserializeOwned>(
    json: &[u8],
    subject: impl Display,
) -> crate::Result<T> {
    decode(json).map_err(|error| error.into_redacted_retry(subject))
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
        let strict = br#"{
            "id": 9007199254740993,
            "code": "12",
            "price": 1.50,
            "counts": { "7": [400, -3, 10000000] },
            "weight": 2.5
        }"#;
        let lenient = br#"{
            "id": "9007199254740993",
            "code": "12",
            "price": 1.50,
            "counts": { "7": [400.0, "-3", 1.0E7] },
            "weight": "2.5"
        }"#;
        assert_eq!(
            decode::<Order>(lenient).unwrap(),
            decode::<Order>(strict).unwrap()
        );
    }

    #[test]
    fn no_number_is_guessed_or_rounded() {
        for text in [
            "1.5",
            r#""1,5""#,
            r#""007""#,
            r#""""#,
            r#""NaN""#,
            "9007199254740993.0",
            "true",
            "null",
        ] {
            let json = format!(r#"["1", {text}]"#);
            let error = decode::<Vec<i64>>(json.as_bytes()).unwrap_err().to_string();
            assert!(error.starts_with("[1]: invalid type"), "{text}: {error}");
            assert!(error.ends_with("expected i64"), "{text}: {error}");
        }
    }
}
