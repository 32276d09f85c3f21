//! Spells fieldless enums as serde does, in SQL, on the command line and in messages.

use std::{fmt, str::FromStr};

use anyhow::{Error, Result};
use serde::{Deserialize, Serialize, de::IntoDeserializer};

use crate::{AlertLevel, AlertStatus, Cause, SendOutcome};

macro_rules! spelled {
    ($($name:ident),*) => {$(
        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.serialize(f)
            }
        }

        impl FromStr for $name {
            type Err = Error;

            fn from_str(text: &str) -> Result<Self> {
                Ok(Self::deserialize(IntoDeserializer::<serde::de::value::Error>::into_deserializer(text))?)
            }
        }
    )*};
}
spelled!(Cause, AlertLevel, AlertStatus, SendOutcome);
