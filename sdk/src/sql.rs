//! Statements on the databases in the plugin's `allow_sql`.
//!
//! A handler's statements on one database are one transaction, which is committed only if the handler
//! succeeds. A deadlock or a lost connection asks for a retry; a broken constraint rejects the event.
//!
//! ```
//! # use andon_sdk::prelude::*;
//! #[derive(Deserialize)]
//! struct Item {
//!     sku: String,
//!     price: Decimal,
//! }
//!
//! fn on_sale(shelf: i64, cx: &mut Context) -> Result {
//!     for item in cx.sql("shop").query::<Item>("SELECT sku, price FROM items WHERE shelf = ?", (shelf,))? {
//!         cx.sql("shop").execute("INSERT INTO offers VALUES (?, ? * 0.9)", (item.sku, item.price))?;
//!     }
//!     Ok(())
//! }
//! ```

use std::{fmt, str::FromStr};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de::DeserializeOwned};
use serde_json::{json, value::RawValue};

pub use crate::wit::andon::plugin::sql::{Rows, Value};
use crate::{Context, Result, data::decode, imports, reject, retry, wit::andon::plugin::sql::Error};

/// One database, for the length of a call. Each `?` in a statement stands for a parameter.
pub struct Database<'a> {
    name: &'a str,
}

impl Context {
    pub fn sql<'a>(&mut self, database: &'a str) -> Database<'a> {
        Database { name: database }
    }
}

impl Database<'_> {
    /// Returns how many rows the statement matched.
    pub fn execute(&self, statement: &str, params: impl Params) -> Result<u64> {
        Ok(self.run(statement, params)?.affected)
    }

    /// Reads each row into a `T`, by its columns' names.
    pub fn query<T: DeserializeOwned>(&self, statement: &str, params: impl Params) -> Result<Vec<T>> {
        let Rows { columns, rows, .. } = self.run(statement, params)?;
        let object = |row: &Vec<Value>| {
            let fields: Vec<_> =
                columns.iter().zip(row).map(|(name, value)| format!("{}:{}", json!(name), value.json())).collect();
            read(&format!("{{{}}}", fields.join(",")))
        };
        rows.iter().map(object).collect()
    }

    /// The first column of the first row, if there is one.
    pub fn value<T: DeserializeOwned>(&self, statement: &str, params: impl Params) -> Result<Option<T>> {
        self.run(statement, params)?
            .rows
            .first()
            .and_then(|row| row.first())
            .map(|value| read(&value.json()))
            .transpose()
    }

    pub fn run(&self, statement: &str, params: impl Params) -> Result<Rows> {
        imports::sql::run(self.name, statement, &params.into_values()).or_else(|error| match error {
            Error::Denied(reason) | Error::Failed(reason) => retry(reason),
            Error::Refused(reason) => reject(reason),
        })
    }
}

fn read<T: DeserializeOwned>(json: &str) -> Result<T> {
    Ok(decode(json.as_bytes()).map_err(|error| format!("the row does not fit: {}", error.without_value()))?)
}

impl Value {
    fn json(&self) -> String {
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

impl Rows {
    /// For a test's stand-in: the answer to a statement that matched this many rows.
    pub fn affected(affected: u64) -> Self {
        Self { columns: Vec::new(), rows: Vec::new(), affected }
    }

    /// For a test's stand-in: one row for each JSON object.
    pub fn of(objects: impl IntoIterator<Item = serde_json::Value>) -> Self {
        let mut rows = Self::affected(0);
        for object in objects.into_iter().filter_map(|row| row.as_object().cloned()) {
            rows.columns = object.keys().cloned().collect();
            rows.rows.push(object.into_values().map(Value::from).collect());
        }
        rows
    }
}

/// A number with every digit kept. It is read from a JSON number or string, and written as a number.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Decimal(String);

impl FromStr for Decimal {
    type Err = String;

    fn from_str(digits: &str) -> std::result::Result<Self, String> {
        let is_number = serde_json::from_str::<&RawValue>(digits).is_ok()
            && digits.starts_with(|c: char| c == '-' || c.is_ascii_digit());
        is_number.then(|| Self(digits.trim().to_owned())).ok_or_else(|| format!("{digits:.40} is not a decimal"))
    }
}

impl fmt::Display for Decimal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl<'de> Deserialize<'de> for Decimal {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
        Box::<RawValue>::deserialize(deserializer)?.get().trim_matches('"').parse().map_err(serde::de::Error::custom)
    }
}

impl Serialize for Decimal {
    fn serialize<S: Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        RawValue::from_string(self.0.clone()).map_err(serde::ser::Error::custom)?.serialize(serializer)
    }
}

macro_rules! values {
    ($($from:ty => |$value:ident| $to:expr),* $(,)?) => {$(
        impl From<$from> for Value {
            fn from($value: $from) -> Self {
                $to
            }
        }
    )*};
}

values! {
    bool => |flag| Self::Boolean(flag),
    i16 => |number| Self::Integer(number.into()),
    i32 => |number| Self::Integer(number.into()),
    i64 => |number| Self::Integer(number),
    u16 => |number| Self::Integer(number.into()),
    u32 => |number| Self::Integer(number.into()),
    u64 => |number| number.try_into().map_or_else(|_| Self::Decimal(number.to_string()), Self::Integer),
    f64 => |number| Self::Float(number),
    Decimal => |digits| Self::Decimal(digits.0),
    &Decimal => |digits| Self::Decimal(digits.0.clone()),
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

/// A statement's parameters: a tuple, or a `Vec<Value>`.
pub trait Params {
    fn into_values(self) -> Vec<Value>;
}

impl Params for Vec<Value> {
    fn into_values(self) -> Self {
        self
    }
}

macro_rules! tuples {
    ($($first:ident $($rest:ident)*)?) => {
        impl<$($first: Into<Value>, $($rest: Into<Value>),*)?> Params for ($($first, $($rest),*)?) {
            #[allow(non_snake_case)]
            fn into_values(self) -> Vec<Value> {
                let ($($first, $($rest),*)?) = self;
                vec![$($first.into(), $($rest.into()),*)?]
            }
        }
        $(tuples!($($rest)*);)?
    };
}
tuples!(A B C D E F G H I J K L M N O P);
