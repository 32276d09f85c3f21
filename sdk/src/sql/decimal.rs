//! An exact number, for money and the like.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::RawValue;

/// A number that keeps every digit, where a float would round.
///
/// It is read from a JSON number or string, and is written as a JSON number.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Decimal(pub(super) String);

impl FromStr for Decimal {
    type Err = String;

    fn from_str(digits: &str) -> Result<Self, String> {
        // A number is the only JSON value that starts with a minus sign or a digit.
        let is_json = serde_json::from_str::<&RawValue>(digits).is_ok();
        let starts_as_number = digits.starts_with(|c: char| c == '-' || c.is_ascii_digit());
        if is_json && starts_as_number {
            Ok(Self(digits.trim().to_owned()))
        } else {
            Err(format!("{digits:.40} is not a decimal"))
        }
    }
}

impl fmt::Display for Decimal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl<'de> Deserialize<'de> for Decimal {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let json = Box::<RawValue>::deserialize(deserializer)?;
        let digits = json.get().trim_matches('"');
        digits.parse().map_err(serde::de::Error::custom)
    }
}

impl Serialize for Decimal {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let json = RawValue::from_string(self.0.clone()).map_err(serde::ser::Error::custom)?;
        json.serialize(serializer)
    }
}
