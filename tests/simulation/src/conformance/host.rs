//! One run of a host, connected both to a real store and to the store in memory.

use std::{env, sync::Arc};

use andon_engine::{Store, Writer};
use andon_model::{DeadFilter, DeadSearch, Event, Retention, Seq, new_uid};
use andon_sql::DatabaseUrl;
use andon_store::{OpenStore, StoreSettings};
use tempfile::TempDir;
use tokio::runtime::Runtime;

use crate::memory_store::{MemoryDatabase, MemoryStore, MemoryWriter, Sharing};

const URL_VARIABLE: &str = "ANDON_TEST_POSTGRES_URL";

/// Where a new, empty real store is kept.
pub enum Place {
    Sqlite(TempDir),
    /// Each service has a schema of its own.
    Postgres {
        url: DatabaseUrl,
        service: String,
    },
}

impl Place {
    pub fn sqlite() -> Self {
        Self::Sqlite(TempDir::with_prefix("andon-conformance-").unwrap())
    }

    pub fn postgres() -> Self {
        let Ok(url) = env::var(URL_VARIABLE) else {
            panic!("{URL_VARIABLE} must name a PostgreSQL database: run this with scripts/test");
        };
        Self::Postgres {
            url: url.try_into().unwrap(),
            service: format!("conformance-{}", new_uid()),
        }
    }

    pub fn sharing(&self) -> Sharing {
        match self {
            Self::Sqlite(_) => Sharing::SingleHost,
            Self::Postgres { .. } => Sharing::Shared,
        }
    }

    pub fn settings<'a>(&'a self, host: &'a str, retention: Retention) -> StoreSettings<'a> {
        match self {
            Self::Sqlite(folder) => StoreSettings::Sqlite {
                folder: folder.path(),
                retention,
                budget_bytes: 1 << 30,
            },
            Self::Postgres { url, service } => StoreSettings::Postgres { url, service, host },
        }
    }
}

pub struct Host {
    pub real: OpenStore,
    pub model: Arc<MemoryStore>,
    pub model_writer: MemoryWriter,
    /// New jobs are numbered above this.
    pub last_seq: Seq,
    /// Searches for all dead letters, which began before the latest commits.
    pub real_search: DeadSearch,
    pub model_search: DeadSearch,
}

impl Host {
    pub fn start(
        runtime: &Runtime,
        settings: StoreSettings,
        database: &MemoryDatabase,
        name: &str,
    ) -> Self {
        let real = runtime.block_on(andon_store::open(settings)).unwrap();
        let (model, model_writer) = MemoryStore::connect(database, name);
        assert_eq!(
            real.writer.last_commit_number(),
            model_writer.last_commit_number()
        );
        assert_eq!(real.writer.last_seq(), model_writer.last_seq());
        if let Some(inbox) = real.coordinator.inbox() {
            assert_eq!(inbox.host_id(), model.host_id());
        }
        Self {
            last_seq: model_writer.last_seq(),
            real_search: real.store.search_dead(DeadFilter::default()).unwrap(),
            model_search: model.search_dead(DeadFilter::default()).unwrap(),
            real,
            model,
            model_writer,
        }
    }

    pub fn is_shared(&self) -> bool {
        self.real.shared.is_some()
    }

    pub fn next_seq(&mut self) -> Seq {
        self.last_seq += 1;
        self.last_seq
    }

    /// Returns whether this is the event's first claim, on which both stores must agree.
    pub fn claim(&self, event: &Event) -> bool {
        let is_first = self.model.claim(event.fingerprint()).unwrap();
        let is_really_first = self.real.store.claim(event.fingerprint()).unwrap();
        assert_eq!(is_really_first, is_first, "the claim of {event:?}");
        is_first
    }

    pub fn begin_searches(&mut self) {
        self.real_search = self.real.store.search_dead(DeadFilter::default()).unwrap();
        self.model_search = self.model.search_dead(DeadFilter::default()).unwrap();
    }

    pub fn change_partitions(&mut self, runtime: &Runtime, share: usize) {
        self.last_seq = self.model.change_partitions(share).unwrap();
        let real_seq = runtime.block_on(self.real.coordinator.change_partitions(share));
        assert_eq!(real_seq.unwrap(), self.last_seq);
    }
}
