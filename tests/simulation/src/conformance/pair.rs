//! A real store and the store in memory, to which everything is done alike.

use std::{collections::BTreeMap, sync::Arc, thread, time::Duration};

use andon_engine::{InboxRow, ServicePlugin, Writer};
use andon_model::{
    Change, Commit, Event, Inbound, InboxAppend, InboxEntry, Name, Partition, Record, Retention,
    Source, Span, Step, Target, WaitRequest,
};
use andon_store::Heartbeat;
use tokio::runtime::Runtime;

use super::{
    commits::Arrival,
    host::{Host, Place},
    reads::{self, assert_same},
};
use crate::memory_store::{MemoryDatabase, Sharing};

/// The store in memory prunes no history, and the commits' times are close to 1970.
const HISTORY_KEPT: Duration = Duration::from_hours(200 * 365 * 24);

pub struct Pair {
    hosts: Vec<Host>,
    database: MemoryDatabase,
    retention: Retention,
    /// The real id of each row, by its id in memory. Stores may leave different gaps between ids.
    real_ids: BTreeMap<u64, u64>,
    // These two come last, so that they are dropped after the hosts that use them.
    runtime: Runtime,
    place: Place,
}

impl Pair {
    pub fn open(place: Place, hosts: usize, dedup_window: Duration) -> Self {
        let mut pair = Self {
            hosts: Vec::new(),
            database: MemoryDatabase::new(place.sharing()),
            retention: Retention {
                dedup: Span(dedup_window),
                history: Span(HISTORY_KEPT),
            },
            real_ids: BTreeMap::new(),
            runtime: Runtime::new().unwrap(),
            place,
        };
        for index in 0..hosts {
            pair.start(index, Partition::COUNT / hosts);
        }
        pair
    }

    pub fn host(&mut self, index: usize) -> &mut Host {
        &mut self.hosts[index]
    }

    fn start(&mut self, index: usize, share: usize) {
        let name = format!("host-{index}");
        let settings = self.place.settings(&name, self.retention);
        let mut host = Host::start(&self.runtime, settings, &self.database, &name);
        if host.is_shared() {
            host.change_partitions(&self.runtime, share);
        }
        self.hosts.insert(index, host);
    }

    pub fn restart(&mut self, index: usize) {
        self.start_again(index, |writer| writer.close().unwrap());
    }

    pub fn crash(&mut self, index: usize) {
        self.start_again(index, drop);
    }

    fn start_again(&mut self, index: usize, end_writer: fn(Box<dyn Writer>)) {
        let Host { real, model, .. } = self.hosts.remove(index);
        if let Some(shared) = &real.shared {
            // This has the effect of an eviction, without the wait for the lease to run out.
            self.runtime.block_on(shared.leave()).unwrap();
        }
        // SQLite's folder stays locked for as long as the store lives.
        drop(real.store);
        end_writer(real.writer);
        self.start(index, model.held().count());
    }

    /// Gives the first of two hosts this many partitions, and the second the rest.
    pub fn share_partitions(&mut self, first_share: usize) {
        self.hosts[1].change_partitions(&self.runtime, 0);
        self.hosts[0].change_partitions(&self.runtime, first_share);
        self.hosts[1].change_partitions(&self.runtime, Partition::COUNT - first_share);
    }

    /// Does all the housekeeping that is due.
    pub fn maintain(&mut self, window_moves: bool) {
        for host in &mut self.hosts {
            while host.real.writer.maintain(window_moves).unwrap() {}
            if let Some(shared) = &host.real.shared {
                // The heartbeat tells the database whether this host's intake is up.
                let mut heartbeat = Heartbeat::new(shared.clone());
                self.runtime.block_on(heartbeat.beat(true, &[])).unwrap();
            }
        }
        if let Some(shared) = &self.hosts[0].real.shared {
            while self.runtime.block_on(shared.prune(self.retention)).unwrap() {}
            self.runtime.block_on(shared.sweep()).unwrap();
        }
    }

    /// SQLite moves state from a log to its table once it is a second old. Later reads must merge
    /// the two.
    pub fn let_state_settle(&mut self) {
        if self.place.sharing() == Sharing::SingleHost {
            thread::sleep(Duration::from_secs(1));
            self.maintain(false);
        }
    }

    /// Runs the dedup clock for at least this long.
    pub fn pass_time(&mut self, time: Duration) {
        thread::sleep(time);
        self.maintain(true);
        self.database.age_uids(time, self.retention.dedup.0);
    }

    pub fn let_every_uid_expire(&mut self) {
        let window = self.retention.dedup.0;
        // SQLite counts a uid's window from the housekeeping that moves it out of the log.
        self.pass_time(window / 4);
        self.pass_time(window + window / 4);
    }

    /// Takes events in as the engine does: by a claim, or through the inbox of a shared store.
    /// Returns how many of the claims were refused.
    pub fn add_arrivals(
        &self,
        index: usize,
        batches: &[Vec<Arrival>],
        commit: &mut Commit,
    ) -> usize {
        let host = &self.hosts[index];
        let mut refused = 0;
        for batch in batches {
            let mut entries = Vec::new();
            for Arrival {
                event,
                is_deduplicated,
            } in batch
            {
                let step = Step::Received {
                    event: event.clone(),
                    source: Source::Http,
                };
                let received = Record::new(event, event.time_ms, step);
                let is_first = host.claim(event);
                if host.is_shared() {
                    let inbound = Inbound {
                        event: event.clone(),
                        target: Ok(Target::Subscribers),
                        deliver_at_ms: None,
                        arrived_ms: event.time_ms,
                    };
                    entries.push(InboxEntry {
                        inbound,
                        received,
                        is_deduplicated: *is_deduplicated,
                    });
                } else if is_first || !is_deduplicated {
                    commit.history.push(received);
                } else {
                    refused += 1;
                }
            }
            if host.is_shared() {
                let wait = WaitRequest {
                    host: host.model.host_id(),
                    number: 1,
                    plugins: None,
                };
                let has_caller = commit.inbox_appends.is_empty();
                commit.inbox_appends.push(InboxAppend {
                    wait: has_caller.then_some(wait),
                    entries,
                });
            }
        }
        refused
    }

    /// Lets the event arrive at the first host, and returns whether it was taken as new.
    pub fn is_accepted(&mut self, event: &Arc<Event>) -> bool {
        let arrival = Arrival {
            event: event.clone(),
            is_deduplicated: true,
        };
        let mut commit = Commit::default();
        let refused = self.add_arrivals(0, &[vec![arrival]], &mut commit);
        let duplicates = self.commit(0, commit, false);
        refused + duplicates == 0
    }

    /// Numbers and applies a commit that names rows by their ids in memory. Returns how many
    /// duplicates it had. Sending it twice stands for an answer that was lost.
    pub fn commit(&mut self, index: usize, mut commit: Commit, is_sent_twice: bool) -> usize {
        let host = &mut self.hosts[index];
        commit.number = host.model_writer.last_commit_number() + 1;
        commit.last_seq = host.last_seq;
        let duplicates = host.model_writer.commit(&commit).unwrap();
        if is_sent_twice {
            host.model_writer.commit(&commit).unwrap();
        }

        for change in &mut commit.changes {
            if let Change::Unschedule { id }
            | Change::Relayed { id }
            | Change::TakeFromInbox { id } = change
            {
                *id = self.real_ids[id];
            }
        }
        assert_eq!(
            host.real.writer.commit(&commit).unwrap(),
            duplicates,
            "the duplicates"
        );
        if is_sent_twice {
            host.real.writer.commit(&commit).unwrap();
        }
        duplicates.iter().sum()
    }

    /// Compares every read on one host, with filters and page sizes that the seed chooses.
    pub fn compare_reads(&mut self, index: usize, seed: u64) {
        let host = &mut self.hosts[index];
        let real = reads::read_everything(&*host.real.store, &host.real_search, seed);
        let model = reads::read_everything(&*host.model, &host.model_search, seed);
        for (real, model) in real.iter().zip(&model) {
            assert_same(&model.question, &real.rows, &model.rows);
        }
        host.begin_searches();

        for host in &self.hosts {
            let model_ids = reads::removable_ids(&*host.model);
            let real_ids = reads::removable_ids(&*host.real.store);
            assert_eq!(real_ids.len(), model_ids.len());
            self.real_ids.extend(model_ids.into_iter().zip(real_ids));
        }
        if self.place.sharing() == Sharing::Shared {
            for index in 0..self.hosts.len() {
                self.compare_inboxes(index);
            }
            self.compare_service_plugins(index);
        }
    }

    fn compare_inboxes(&mut self, index: usize) {
        let host = &self.hosts[index];
        let inbox = host.real.coordinator.inbox().unwrap();
        let real = self.runtime.block_on(inbox.read(&[])).unwrap().rows;
        let model = host.model.read_inbox(&[], usize::MAX, 0).rows;
        let describe = |rows: &[InboxRow]| -> Vec<String> {
            rows.iter()
                .map(|row| format!("{:?} {:?}", row.wait, row.events))
                .collect()
        };
        assert_same("the inbox", &describe(&real), &describe(&model));
        for (model, real) in model.iter().zip(&real) {
            self.real_ids.insert(model.id, real.id);
        }

        let mut real = self.runtime.block_on(inbox.take_answers()).unwrap();
        let mut model = host.model.take_answers();
        real.sort();
        model.sort();
        assert_eq!(real, model, "the answers");
    }

    fn compare_service_plugins(&self, index: usize) {
        let host = &self.hosts[index];
        let real = self
            .runtime
            .block_on(host.real.coordinator.service_plugins())
            .unwrap();
        let describe = |plugins: BTreeMap<Name, ServicePlugin>| -> Vec<String> {
            plugins
                .iter()
                .map(|(name, plugin)| {
                    format!(
                        "{name} {:?} {:?}",
                        plugin.newest, plugin.subscriptions_elsewhere
                    )
                })
                .collect()
        };
        assert_same(
            "the service's plugins",
            &describe(real),
            &describe(host.model.service_plugins()),
        );
    }
}
