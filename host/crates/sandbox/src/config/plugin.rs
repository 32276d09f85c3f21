//! One plugin's limits, grants and settings, and the policy that results.

use std::{collections::BTreeMap, num::NonZeroUsize};

use andon_model::{
    Name, OneOrMany, Order, Policy, Rate, Span,
    units::{size, text_of},
};
use andon_sql::Database;
use anyhow::{Context, Error, Result, ensure};
use bytesize::ByteSize;
use reqwest::Url;
use serde::Deserialize;

use super::{
    mail::Mail,
    redis::{Redis, RedisGrant},
};

const DEFAULT_CONCURRENCY: usize = 16;
const DEFAULT_RETRY_MS: [u64; 6] = [200, 400, 800, 60_000, 300_000, 1_800_000];

/// One `[plugins.NAME]` table.
#[derive(Clone, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PluginConfig {
    /// A file in the plugins folder, if not `NAME.wasm`.
    pub file: Option<String>,
    pub timeout: Span,
    #[serde(deserialize_with = "size")]
    pub memory: ByteSize,
    pub instance: InstanceUse,
    concurrency: Option<NonZeroUsize>,
    rate: Option<Rate>,
    order: Option<Order>,
    retry: Option<Vec<Span>>,
    breaker: usize,
    allow_http: Vec<Origin>,
    pub allow_mail: Option<Mail>,
    allow_sql: OneOrMany,
    /// The key prefixes on each server.
    allow_redis: BTreeMap<Name, OneOrMany>,
    /// The databases that `allow_sql` names, filled in by [`Self::grant`].
    #[serde(skip)]
    pub sql: BTreeMap<Name, Database>,
    /// Likewise for `allow_redis`.
    #[serde(skip)]
    pub redis: BTreeMap<Name, RedisGrant>,
    settings: toml::Table,
    tenants: BTreeMap<Name, Tenant>,
}

impl Default for PluginConfig {
    fn default() -> Self {
        Self {
            file: None,
            timeout: Span::from_ms(5000),
            memory: ByteSize::mib(128),
            instance: InstanceUse::Reuse,
            concurrency: None,
            rate: None,
            order: None,
            retry: None,
            breaker: 20,
            allow_http: Vec::new(),
            allow_mail: None,
            allow_sql: OneOrMany::default(),
            allow_redis: BTreeMap::new(),
            sql: BTreeMap::new(),
            redis: BTreeMap::new(),
            settings: toml::Table::new(),
            tenants: BTreeMap::new(),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Tenant {
    settings: toml::Table,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum InstanceUse {
    Reuse,
    Fresh,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
struct Origin(Url);

impl TryFrom<String> for Origin {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        let url = Url::parse(&text)
            .ok()
            .filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.context("allow_http takes origins such as \"https://search.example.com\"")?;
        // In a URL with a login, what looks like the origin may be the user and the start of the
        // password.
        ensure!(
            !text.contains('@'),
            "allow_http grants whole origins, with no user or password"
        );
        let origin = url.origin().ascii_serialization();
        ensure!(
            url.as_str() == format!("{origin}/"),
            "allow_http grants whole origins: write {origin:?}"
        );
        ensure!(
            !origin.contains('*'),
            "allow_http takes no wildcards: list each origin"
        );
        Ok(Self(url))
    }
}

/// What a manifest may suggest.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Defaults {
    concurrency: Option<NonZeroUsize>,
    rate: Option<Rate>,
    order: Option<Order>,
    retry: Option<Vec<Span>>,
}

impl PluginConfig {
    /// Looks up the servers that `allow_sql` and `allow_redis` name.
    pub fn grant(
        &mut self,
        sql: &BTreeMap<Name, Database>,
        redis: &BTreeMap<Name, Redis>,
    ) -> Result<()> {
        for name in &self.allow_sql.0 {
            let database = sql
                .get(name.as_str())
                .with_context(|| format!("allow_sql names {name}, and there is no [sql.{name}]"))?;
            self.sql.insert(name.into(), database.clone());
        }
        for (name, prefixes) in &self.allow_redis {
            let server = redis.get(name).with_context(|| {
                format!("allow_redis names {name}, and there is no [redis.{name}]")
            })?;
            ensure!(
                !prefixes.0.iter().any(|prefix| prefix.ends_with('*')),
                "allow_redis takes prefixes, with no * after them"
            );
            let grant = RedisGrant {
                server: server.clone(),
                prefixes: prefixes.0.clone(),
            };
            self.redis.insert(name.clone(), grant);
        }
        Ok(())
    }

    /// Lays the operator's config over the defaults in the plugin's manifest.
    pub fn policy(&self, manifest_defaults: &[(String, String)]) -> Result<Policy> {
        // A string may come with or without its quotes.
        let value = |text: &String| {
            text.parse()
                .unwrap_or_else(|_| toml::Value::String(text.clone()))
        };
        let table: toml::Table = manifest_defaults
            .iter()
            .map(|(name, text)| (name.clone(), value(text)))
            .collect();
        let defaults: Defaults = serde_path_to_error::deserialize(table).map_err(|error| {
            anyhow::anyhow!(
                "its manifest has a bad default: {}: {}",
                error.path(),
                error.inner().message()
            )
        })?;

        // A manifest may lower the concurrency, but only the operator may raise it.
        let suggested = defaults.concurrency.map_or(DEFAULT_CONCURRENCY, |calls| {
            calls.get().min(DEFAULT_CONCURRENCY)
        });
        Ok(Policy {
            concurrency: self.concurrency.map_or(suggested, NonZeroUsize::get),
            rate: self.rate.or(defaults.rate),
            order: self.order.or(defaults.order).unwrap_or_default(),
            retry: self
                .retry
                .clone()
                .or(defaults.retry)
                .unwrap_or_else(|| DEFAULT_RETRY_MS.map(Span::from_ms).into()),
            breaker: self.breaker,
        })
    }

    /// The tenant's own value if it has one, and otherwise the plugin's.
    pub fn setting(&self, tenant: &str, name: &str) -> Option<String> {
        let overridden = self
            .tenants
            .get(tenant)
            .and_then(|tenant| tenant.settings.get(name));
        overridden.or_else(|| self.settings.get(name)).map(text_of)
    }

    pub fn allows_http(&self, url: &Url) -> bool {
        self.allow_http
            .iter()
            .any(|Origin(allowed)| allowed.origin() == url.origin())
    }
}
