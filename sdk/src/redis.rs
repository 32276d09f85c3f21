//! Commands on the keys in the plugin's `allow_redis`.
//!
//! A command runs at once, and runs again if the event is retried. So prefer idempotent commands,
//! such as `SET` and `DEL`, to those such as `INCR`.

pub use crate::wit::andon::plugin::redis::Reply;
use crate::{Context, Result, imports, retry, wit::andon::plugin::redis::Error};

impl Context {
    /// Runs one command, such as `["DEL", "profile:7"]`. Any failure asks for a retry.
    pub fn redis(
        &mut self,
        server: &str,
        words: impl IntoIterator<Item = impl AsRef<[u8]>>,
    ) -> Result<Reply> {
        let words: Vec<_> = words
            .into_iter()
            .map(|word| word.as_ref().to_vec())
            .collect();
        match imports::redis::command(server, &words) {
            Ok(reply) => Ok(reply),
            Err(Error::Denied(reason) | Error::Failed(reason)) => retry(reason),
        }
    }
}

impl Reply {
    /// Returns the reply as text, or `None` if it is nil, a list, or bytes that are not UTF-8.
    pub fn text(&self) -> Option<String> {
        match self {
            Self::Integer(number) => Some(number.to_string()),
            Self::Bytes(bytes) => String::from_utf8(bytes.clone()).ok(),
            Self::Nil | Self::Items(_) => None,
        }
    }
}
