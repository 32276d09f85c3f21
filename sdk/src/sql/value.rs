//! Conversions from Rust's types to SQL values, and from SQL values to JSON.

use serde_json::json;

use super::{Decimal, Value};

impl Value {
    /// Returns the value as JSON text. It is text and not a `serde_json::Value`, since that would
    /// round a decimal to a float.
    pub(super) fn to_json(&self) -> String {
        match self {
            Self::Null => "null".to_owned(),
            Self::Boolean(flag) => flag.to_string(),
            Self::Integer(number) => number.to_string(),
            Self::Float(number) => json!(number).to_string(),
            Self::Decimal(json) | Self::Json(json) => json.clone(),
            Self::Text(text) => json!(text).to_string(),
            Self::Bytes(bytes) => json!(bytes).to_string(),
        }
    }
}

/// Implements `From` for each type, with the conversion beside it.
macro_rules! impl_from {
    ($($from:ty => |$value:ident| $to:expr),* $(,)?) => {$(
        impl From<$from> for Value {
            fn from($value: $from) -> Self {
                $to
            }
        }
    )*};
}

impl_from! {
    bool => |flag| Self::Boolean(flag),
    i16 => |number| Self::Integer(number.into()),
    i32 => |number| Self::Integer(number.into()),
    i64 => |number| Self::Integer(number),
    u16 => |number| Self::Integer(number.into()),
    u32 => |number| Self::Integer(number.into()),
    u64 => |number| match i64::try_from(number) {
        Ok(integer) => Self::Integer(integer),
        Err(_) => Self::Decimal(number.to_string()),
    },
    f64 => |number| Self::Float(number),
    Decimal => |decimal| Self::Decimal(decimal.0),
    &Decimal => |decimal| Self::Decimal(decimal.0.clone()),
    String => |text| Self::Text(text),
    &String => |text| Self::Text(text.clone()),
    &str => |text| Self::Text(text.to_owned()),
    Vec<u8> => |bytes| Self::Bytes(bytes),
    &[u8] => |bytes| Self::Bytes(bytes.to_vec()),
    serde_json::Value => |json| Self::Json(json.to_string()),
}

impl<T: Into<Self>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}
