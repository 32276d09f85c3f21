//! Everything that must outlive the process, in SQLite or in PostgreSQL, behind the engine's
//! [`Store`], [`Writer`] and [`Coordinator`].
//!
//! All writing is a commit: plain data, numbered, applied whole or not at all, and safe to apply
//! again. [`WriteSet`] works out what a commit means, once for every store. Only the SQL differs.

mod encoding;
#[cfg(test)]
mod golden;
mod migrate;
mod postgres;
mod sqlite;
pub mod write_set;

use std::{path::Path, sync::Arc};

use andon_engine::{Coordinator, SingleHost, Store, Writer};
use andon_model::Retention;
use andon_sql::DatabaseUrl;
use anyhow::{Context, Result};

use self::sqlite::Sqlite;
pub use self::{
    migrate::migrate,
    postgres::{Heartbeat, Member, Postgres},
    sqlite::backup,
    write_set::WriteSet,
};

/// The context of every failed read.
const CANNOT_READ: &str = "cannot read the store";

/// Which store to open, and how.
#[derive(Clone, Copy)]
pub enum StoreSettings<'a> {
    /// A folder that this host has to itself.
    Sqlite {
        folder: &'a Path,
        retention: Retention,
        /// The size at which the store has no room for new events.
        budget_bytes: u64,
    },
    /// A database that the hosts of a service share.
    Postgres {
        url: &'a DatabaseUrl,
        service: &'a str,
        /// This host's name among the others.
        host: &'a str,
    },
}

/// An open store, as the engine's ports.
pub struct OpenStore {
    pub store: Arc<dyn Store>,
    pub writer: Box<dyn Writer>,
    pub coordinator: Arc<dyn Coordinator>,
    /// `Some` if other hosts may use the store too. The caller must then keep its lease.
    pub shared: Option<Arc<Postgres>>,
}

/// Opens a store, and creates it if there is none. A shared one is waited for, and joined.
pub async fn open(settings: StoreSettings<'_>) -> Result<OpenStore> {
    match settings {
        StoreSettings::Sqlite {
            folder,
            retention,
            budget_bytes,
        } => {
            let (store, writer) = Sqlite::open(folder, retention, budget_bytes)
                .with_context(|| format!("cannot open the store in {}", folder.display()))?;
            Ok(OpenStore {
                store,
                writer: Box::new(writer),
                coordinator: Arc::new(SingleHost),
                shared: None,
            })
        }
        StoreSettings::Postgres { url, service, host } => {
            let (store, writer) = Postgres::join(url, service, host)
                .await
                .context("cannot open the store in PostgreSQL")?;
            Ok(OpenStore {
                store: store.clone(),
                writer: Box::new(writer),
                coordinator: store.clone(),
                shared: Some(store),
            })
        }
    }
}
