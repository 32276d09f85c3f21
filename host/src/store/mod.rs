//! Everything that must outlive the process, in SQLite or in PostgreSQL. The only SQL of Andon's own.
//!
//! All writing is a [`Commit`]: plain data, numbered, applied whole or not at all, and safe to apply again.

mod alert;
mod commit;
mod counts;
#[cfg(test)]
mod golden;
mod history;
mod migrate;
mod outbox;
mod partitions;
mod postgres;
mod reads;
mod rows;
mod sqlite;

use std::sync::Arc;

use anyhow::{Context, Result};
use serde::{Serialize, de::DeserializeOwned};

use self::sqlite::Sqlite;
pub use self::{
    alert::{
        Alert, AlertFilter, AlertLevel, AlertReport, AlertRow, AlertStatus, Carried, SendOutcome,
        SendResult,
    },
    commit::{Ask, Change, Commit, Inbound, Intake},
    counts::{Count, Counts},
    history::{Record, Source, Step},
    migrate::migrate,
    outbox::OutboxRow,
    partitions::{Partition, Partitions},
    postgres::{Heartbeat, InboxPage, Member, Postgres, ServicePlugin},
    reads::{DeadFilter, DeadSearch, Page, StateFilter},
    rows::{
        Cause, Cell, CellKind, DeadLetter, Deed, DuePlace, Failure, Job, Payload, PluginRecord,
        Progress, Scheduled, Seq, Standing, Switch, Target, Version,
    },
    sqlite::backup,
};
use crate::{
    config::{Config, StorePlace},
    event::Fingerprint,
};

/// Reads what has been committed. Its reads are in `reads.rs`, and they block.
#[derive(Clone)]
pub enum Store {
    Sqlite(Arc<Sqlite>),
    Postgres(Arc<Postgres>),
}

/// The one connection of this host that commits.
pub trait Writer: Send {
    /// The last commit's number, and the last job's.
    fn position(&self) -> (u64, Seq);

    /// Returns once the commit is durable, with the number of duplicates in each of its intakes.
    /// After an error, call it again with the same commit.
    fn commit(&mut self, commit: &Commit) -> Result<Vec<usize>>;

    /// Whether [`Self::tidy`] should not wait for its turn.
    fn is_untidy(&self) -> bool {
        false
    }

    /// Returns whether there is more to prune. `window_moves` says whether time counts towards the dedup window.
    fn tidy(&mut self, window_moves: bool) -> Result<bool>;

    /// After the last commit. Leaves the store in the form that is simplest to copy.
    fn close(self: Box<Self>) -> Result<()> {
        Ok(())
    }

    /// Why the store has no room for new events, if it has none.
    fn lack_of_room(&self) -> Result<Option<String>> {
        Ok(None)
    }
}

impl Store {
    /// A shared store is waited for, and joined under the name `host`.
    pub async fn open(config: &Config, host: &str) -> Result<(Self, Box<dyn Writer>)> {
        Ok(match &config.store {
            StorePlace::Folder(folder) => {
                let (store, writer) = Sqlite::open(folder, config.retention, config.limits.store.0)
                    .with_context(|| format!("cannot open the store in {}", folder.display()))?;
                (Self::Sqlite(store), Box::new(writer))
            }
            StorePlace::Postgres(url) => {
                let joined = Postgres::join(url, &config.service, host).await;
                let (store, writer) = joined.context("cannot open the store in PostgreSQL")?;
                (Self::Postgres(store), Box::new(writer))
            }
        })
    }

    /// `Some` if other hosts may use it too.
    pub fn shared(&self) -> Option<&Arc<Postgres>> {
        if let Self::Postgres(store) = self {
            Some(store)
        } else {
            None
        }
    }

    pub fn id(&self) -> u64 {
        match self {
            Self::Sqlite(store) => store.id,
            Self::Postgres(store) => store.id,
        }
    }

    /// Whether the work that goes by this name, such as a queue or a schedule, is this host's to do.
    pub fn holds(&self, name: &str) -> bool {
        self.shared()
            .is_none_or(|store| store.held().contains(Partition::named(name)))
    }

    /// Whether no other host can have been given this one's partitions.
    pub fn is_leased(&self) -> bool {
        self.shared().is_none_or(|store| store.is_leased())
    }

    /// Whether this is the first time within the window that the fingerprint is claimed. The caller must go on to
    /// commit a record with it. A shared store tells duplicates only as it commits an [`Intake`].
    pub fn claim(&self, fingerprint: Fingerprint) -> Result<bool> {
        if let Self::Sqlite(store) = self {
            store.claim(fingerprint)
        } else {
            Ok(true)
        }
    }

    /// Runs a read from async code.
    pub async fn blocking<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let store = self.clone();
        tokio::task::spawn_blocking(move || read(&store)).await?
    }

    /// What [`Change::remember`] has set.
    pub async fn remembered<T: DeserializeOwned + Send + 'static>(
        &self,
        cell: Cell,
    ) -> Result<Option<T>> {
        self.blocking(move |store| {
            Ok(store
                .cell("", &cell)?
                .map(|bytes| postcard::from_bytes(&bytes))
                .transpose()?)
        })
        .await
    }
}

fn pack(value: &impl Serialize) -> Result<Vec<u8>> {
    Ok(postcard::to_extend(value, Vec::with_capacity(512))?)
}
