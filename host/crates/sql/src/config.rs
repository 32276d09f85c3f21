//! A `[sql.NAME]` table of the config.

use std::num::NonZeroUsize;

use anyhow::{Error, Result, ensure};
use serde::Deserialize;

use crate::DatabaseUrl;

/// A database that plugins may be granted. Its URL holds a password, so it has no `Debug`.
#[derive(Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Database {
    pub url: DatabaseUrl,
    /// The connections that each plugin may have.
    #[serde(default = "default_pool")]
    pub pool: NonZeroUsize,
    #[serde(default = "default_max_rows")]
    pub max_rows: usize,
    /// Whether a call's transaction also records the call.
    #[serde(default = "yes")]
    pub record: bool,
    /// The table that producers put events into.
    pub outbox: Option<TableName>,
}

fn default_pool() -> NonZeroUsize {
    const { NonZeroUsize::new(16).unwrap() }
}

fn default_max_rows() -> usize {
    10_000
}

fn yes() -> bool {
    true
}

/// Safe to write into a statement.
#[derive(Clone, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct TableName(pub String);

impl TryFrom<String> for TableName {
    type Error = Error;

    fn try_from(name: String) -> Result<Self> {
        let plain =
            |part: &str| !part.is_empty() && part.chars().all(|c| c.is_alphanumeric() || c == '_');
        ensure!(
            name.split('.').all(plain),
            "outbox takes a table's name, such as \"andon_outbox\""
        );
        Ok(Self(name))
    }
}
