//! The settings that the operator gives a plugin in the config.

use serde::de::DeserializeOwned;

use crate::{
    Result,
    decode::{DecodeError, decode},
    imports,
};

/// Reads a setting outside a handler, for example to choose what [`handlers!`](crate::handlers)
/// subscribes to. Inside a handler, use [`Context::setting`](crate::Context::setting).
pub fn setting<T: DeserializeOwned>(name: &str) -> Result<Option<T>> {
    let Some(text) = imports::host::setting(name) else {
        return Ok(None);
    };
    match decode_setting(&text) {
        Ok(value) => Ok(Some(value)),
        Err(error) => Err(error.into_redacted_retry(format_args!("the setting {name:?}"))),
    }
}

/// The host passes a string setting without quotes, and any other setting as JSON. The text `42`
/// could thus be either, so it is tried as a string first and then as JSON.
fn decode_setting<T: DeserializeOwned>(text: &str) -> std::result::Result<T, DecodeError> {
    let string_error = match serde_json::from_value(text.into()) {
        Ok(value) => return Ok(value),
        Err(error) => error,
    };
    match decode(text.as_bytes()) {
        // Text that is not JSON was a string, so the first error is the one that applies.
        Err(DecodeError::NotJson(_)) => Err(DecodeError::wrong_shape(&string_error, "")),
        result => result,
    }
}
