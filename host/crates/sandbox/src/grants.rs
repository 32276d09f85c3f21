//! What a plugin's calls are given and held to, with its connections to the servers it may use.

use std::{
    collections::BTreeMap,
    sync::{Arc, OnceLock},
};

use andon_model::{Envelope, Name};
use anyhow::Result;

use crate::{config::PluginConfig, memory::Account, redis_connection::RedisConnection};

pub(crate) struct Grants {
    pub name: Name,
    pub config: PluginConfig,
    pub envelope: Envelope,
    pub account: Arc<Account>,
    /// Made at the first request.
    pub http: OnceLock<reqwest::Result<reqwest::Client>>,
    pub databases: BTreeMap<Name, Arc<andon_sql::Pool>>,
    pub redis: BTreeMap<Name, RedisConnection>,
}

impl Grants {
    pub(crate) fn new(
        name: Name,
        config: PluginConfig,
        envelope: Envelope,
        account: Arc<Account>,
    ) -> Result<Self> {
        let timeout = config.timeout.0;
        let mut databases = BTreeMap::new();
        for (name, database) in &config.sql {
            databases.insert(
                name.clone(),
                andon_sql::Pool::new(database.clone(), timeout),
            );
        }
        let mut redis = BTreeMap::new();
        for (name, grant) in &config.redis {
            redis.insert(name.clone(), RedisConnection::new(&grant.server, timeout)?);
        }
        Ok(Self {
            name,
            config,
            envelope,
            account,
            http: OnceLock::new(),
            databases,
            redis,
        })
    }

    pub(crate) fn uses_sql(&self) -> bool {
        !self.databases.is_empty()
    }

    /// Whether a call's transaction in this database also records the call.
    pub(crate) fn records_calls_in(&self, database: &Name) -> bool {
        self.databases
            .get(database)
            .is_some_and(|pool| pool.records())
    }
}
