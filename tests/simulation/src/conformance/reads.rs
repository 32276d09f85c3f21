//! Puts every question of [`Store`] to a store, and writes down the answers in a form that can be
//! compared.
//!
//! Stores may end a page early, and may leave different gaps between the ids that they give to
//! rows. So each list is read to its end, a few rows at a time, and those ids are left out.

use std::fmt::Debug;

use andon_engine::Store;
use andon_model::{
    AlertFilter, AlertRow, DeadFilter, DeadLetter, DeadSearch, Destination, DuePlace, Job, Name,
    OutboxRow, Page, Seq, StateFilter, StateKey,
};
use anyhow::Result;
use fastrand::Rng;

use super::values::{
    ALERT_STATUSES, CAUSES, KEYS, PLUGINS, TENANTS, VERSIONS, any_state_key, any_time_ms, any_uid,
    lines, maybe, pick,
};

pub const ALL_ROWS: Page = Page {
    after: 0,
    rows: 10_000,
};

pub struct Answer {
    pub question: String,
    pub rows: Vec<String>,
}

pub fn assert_same(question: &str, real: &[String], model: &[String]) {
    for index in 0..real.len().max(model.len()) {
        let real = real.get(index).map_or("no row", String::as_str);
        let model = model.get(index).map_or("no row", String::as_str);
        assert!(
            real == model,
            "{question}, row {index}:\n     real: {real}\nin memory: {model}"
        );
    }
}

/// Stores that hold the same are asked the same questions for the same seed.
pub fn read_everything(store: &dyn Store, earlier_search: &DeadSearch, seed: u64) -> Vec<Answer> {
    let mut rng = Rng::with_seed(seed);
    let page_rows = rng.usize(2..12);
    let mut reader = Reader {
        store,
        rng,
        page_rows,
        answers: Vec::new(),
    };
    reader.counts();
    reader.state();
    reader.history();
    reader.waiting();
    reader.dead_letters(earlier_search);
    reader.scheduled();
    reader.outbox();
    reader.alerts();
    reader.operators_records();
    reader.plugins();
    reader.answers
}

/// The ids of a host's scheduled events and outbox rows, in an order that all stores share.
pub fn removable_ids(store: &dyn Store) -> Vec<u64> {
    let due = store.due(DuePlace::START, i64::MAX, ALL_ROWS.rows).unwrap();
    let mut ids: Vec<u64> = due.iter().map(|(place, _)| place.id).collect();
    for line in lines() {
        ids.extend(
            store
                .outbox(&line, ALL_ROWS)
                .unwrap()
                .iter()
                .map(|row| row.id),
        );
    }
    ids
}

struct Reader<'a> {
    store: &'a dyn Store,
    rng: Rng,
    page_rows: usize,
    answers: Vec<Answer>,
}

impl Reader<'_> {
    fn note(&mut self, question: impl Into<String>, rows: impl IntoIterator<Item: Debug>) {
        let rows = rows.into_iter().map(|row| format!("{row:?}")).collect();
        self.answers.push(Answer {
            question: question.into(),
            rows,
        });
    }

    /// `read_page` is given the last row so far, and the most rows to return.
    fn all_pages<T>(&self, read_page: impl Fn(Option<&T>, usize) -> Result<Vec<T>>) -> Vec<T> {
        let mut rows = Vec::new();
        loop {
            let page = read_page(rows.last(), self.page_rows).unwrap();
            if page.is_empty() {
                return rows;
            }
            assert!(page.len() <= self.page_rows, "a page is too long");
            assert!(rows.len() < ALL_ROWS.rows, "the pages do not end");
            rows.extend(page);
        }
    }

    fn all_pages_by_id<T>(
        &self,
        id: fn(&T) -> u64,
        read_page: impl Fn(Page) -> Result<Vec<T>>,
    ) -> Vec<T> {
        self.all_pages(|last, rows| {
            read_page(Page {
                after: last.map_or(0, id),
                rows,
            })
        })
    }

    fn maybe_name(&mut self, names: &[&str]) -> Option<Name> {
        maybe(&mut self.rng, 2, |rng| pick(rng, names).into())
    }

    fn counts(&mut self) {
        // A count that has gone back to zero may keep its row.
        let counts = self.store.counts().unwrap().0;
        self.note("counts", counts.iter().filter(|(_, n)| **n != 0));
    }

    fn state(&mut self) {
        for plugin in PLUGINS {
            let filter = StateFilter {
                plugin: plugin.into(),
                tenant: self.maybe_name(&TENANTS),
                key: self.maybe_name(&KEYS),
            };
            let values = self.all_pages(|last: Option<&(StateKey, _)>, rows| {
                self.store.state(&filter, last.map(|(key, _)| key), rows)
            });
            self.note(format!("state for {filter:?}"), &values);

            let listed = values.first().map(|(key, _)| key.clone());
            let others = [any_state_key(&mut self.rng), any_state_key(&mut self.rng)];
            for key in listed.into_iter().chain(others) {
                let value = self.store.value(plugin, &key).unwrap();
                self.note(format!("value of {plugin:?} for {key:?}"), value);
            }
        }
    }

    fn history(&mut self) {
        for _ in 0..2 {
            let uid = any_uid(&mut self.rng);
            self.note(
                format!("history of {uid}"),
                self.store.history(&uid).unwrap(),
            );
        }
    }

    fn waiting(&mut self) {
        for plugin in PLUGINS {
            let with_dead_letters = self.rng.bool();
            let jobs = self.all_pages_by_id(
                |job: &Job| job.seq,
                |page| self.store.waiting(plugin, page, with_dead_letters),
            );
            self.note(
                format!("waiting for {plugin:?}, with_dead_letters: {with_dead_letters}"),
                &jobs,
            );
            self.note(
                format!("first_waiting for {plugin:?}"),
                self.store.first_waiting(plugin).unwrap(),
            );
            if let Some(job) = self.rng.choice(&jobs) {
                self.by_number(job.seq);
                self.by_number(job.seq + 1);
            }
        }

        let plugin = pick(&mut self.rng, &PLUGINS);
        let mut unfinished = Vec::new();
        self.store
            .visit_unfinished(plugin, &mut |seq, event| {
                unfinished.push((seq, event.clone()))
            })
            .unwrap();
        self.note(format!("visit_unfinished for {plugin:?}"), unfinished);
    }

    fn by_number(&mut self, seq: Seq) {
        self.note(
            format!("waiting_job {seq}"),
            self.store.waiting_job(seq).unwrap(),
        );
        self.note(
            format!("dead_letter {seq}"),
            self.store.dead_letter(seq).unwrap(),
        );
    }

    fn dead_letters(&mut self, earlier_search: &DeadSearch) {
        self.note(
            "dead, for a search that began earlier",
            self.all_dead(earlier_search),
        );

        let all = self.all_dead(&self.store.search_dead(DeadFilter::default()).unwrap());
        self.note("dead", &all);
        for _ in 0..3 {
            let filter = self.any_dead_filter(&all);
            let search = self.store.search_dead(filter.clone()).unwrap();
            self.note(format!("dead for {filter:?}"), self.all_dead(&search));
        }
    }

    fn all_dead(&self, search: &DeadSearch) -> Vec<DeadLetter> {
        self.all_pages_by_id(
            |letter: &DeadLetter| letter.id,
            |page| self.store.dead(search, page),
        )
    }

    fn any_dead_filter(&mut self, letters: &[DeadLetter]) -> DeadFilter {
        let rng = &mut self.rng;
        let any_ids = |rng: &mut Rng| {
            let mut ids: Vec<Seq> = letters
                .iter()
                .map(|letter| letter.id + rng.u64(..2))
                .collect();
            rng.shuffle(&mut ids);
            ids
        };
        DeadFilter {
            ids: maybe(rng, 4, any_ids),
            plugin: maybe(rng, 4, |rng| pick(rng, &PLUGINS).into()),
            cause: maybe(rng, 4, |rng| pick(rng, &CAUSES)),
            tenant: maybe(rng, 4, |rng| pick(rng, &TENANTS).into()),
            key: maybe(rng, 4, |rng| pick(rng, &KEYS).into()),
            uid: maybe(rng, 8, any_uid),
            since_ms: maybe(rng, 4, any_time_ms),
            until_ms: maybe(rng, 4, any_time_ms),
        }
    }

    fn scheduled(&mut self) {
        let start = pick(&mut self.rng, &[DuePlace::START, DuePlace::START_OF_TIMED]);
        for (start, until_ms) in [
            (DuePlace::START, i64::MAX),
            (start, any_time_ms(&mut self.rng)),
        ] {
            let due = self.all_pages(|last: Option<&(DuePlace, _)>, rows| {
                self.store
                    .due(last.map_or(start, |(place, _)| *place), until_ms, rows)
            });
            let rows = due
                .iter()
                .map(|(place, scheduled)| (place.due_ms, scheduled));
            self.note(format!("due after {start:?} until {until_ms}"), rows);
        }

        let after_ms = any_time_ms(&mut self.rng);
        let before_ms = after_ms + self.rng.i64(0..4);
        let next_ms = self.store.next_due_ms(after_ms, before_ms).unwrap();
        self.note(
            format!("next_due_ms between {after_ms} and {before_ms}"),
            next_ms,
        );
    }

    fn outbox(&mut self) {
        let mut destinations = self.store.destinations().unwrap();
        destinations.sort_by_key(Destination::to_string);
        self.note("destinations", destinations);
        for line in lines() {
            let rows = self.all_pages_by_id(
                |row: &OutboxRow| row.id,
                |page| self.store.outbox(&line, page),
            );
            self.note(
                format!("outbox for {line}"),
                rows.iter().map(|row| (&row.event, &row.publication)),
            );
        }
    }

    fn alerts(&mut self) {
        for status in ALERT_STATUSES {
            let filter = AlertFilter {
                status,
                plugin: self.maybe_name(&PLUGINS),
                tenant: self.maybe_name(&TENANTS),
            };
            let rows = self.all_pages_by_id(
                |row: &AlertRow| row.id,
                |page| self.store.alerts(&filter, page),
            );
            self.note(
                format!("alerts for {filter:?}"),
                rows.iter().map(|row| (row.rechecking, &row.alert)),
            );
            for row in rows {
                let again = self.store.alert(row.id).unwrap();
                let uid = row.alert.uid;
                self.note(
                    format!("alert {uid}"),
                    again.map(|row| (row.rechecking, row.alert)),
                );
                self.note(format!("sends of {uid}"), self.store.sends(row.id).unwrap());
            }
        }
        self.note(
            "an alert that never was",
            self.store.alert(1 << 40).unwrap(),
        );
    }

    fn operators_records(&mut self) {
        self.note("switches", self.store.switches().unwrap());
        let entries = self.all_pages_by_id(|(id, _): &(u64, _)| *id, |page| self.store.audit(page));
        self.note("audit", entries.iter().map(|(_, entry)| entry));
    }

    fn plugins(&mut self) {
        self.note("plugins", self.store.plugins().unwrap());
        for version in VERSIONS {
            self.note(format!("wasm of {version}"), self.store.wasm(version).ok());
        }
    }
}
