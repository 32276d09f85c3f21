//! `[redis.NAME]`: a server that plugins may be granted.

use anyhow::{Context, Error, Result};
use serde::Deserialize;

/// What `allow_redis` gives a plugin on one server.
#[derive(Clone, PartialEq)]
pub struct RedisGrant {
    pub server: Redis,
    /// Every key of a command must begin with one of these.
    pub prefixes: Vec<String>,
}

#[derive(Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Redis {
    pub url: RedisUrl,
}

#[derive(Clone, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct RedisUrl(pub String);

impl TryFrom<String> for RedisUrl {
    type Error = Error;

    fn try_from(url: String) -> Result<Self> {
        redis::Client::open(&*url)
            .ok()
            .context("a Redis URL is redis://:password@host:6379/0, or rediss:// for TLS")?;
        Ok(Self(url))
    }
}
