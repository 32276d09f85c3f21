//! Gives the same random commits to a real store and to the store in memory, and compares every
//! read after each. SQLite and PostgreSQL get the same seeds, so they agree with each other too.
//!
//! The PostgreSQL tests fail without a server. `scripts/test` starts one, and puts its URL in
//! `ANDON_TEST_POSTGRES_URL`. For a longer run, set `ANDON_CONFORMANCE_SEEDS` to a number of seeds.

mod commits;
mod host;
mod pair;
mod reads;
mod values;

use std::{env, ops::Range, thread, time::Duration};

use andon_model::{Commit, Event, Partition, Record, Step};
use fastrand::Rng;

use self::{
    commits::{any_arrivals, any_commit},
    host::Place,
    pair::Pair,
    values::any_event,
};

const COMMITS_PER_SEED: usize = 40;
/// The dedup clock runs only when a test lets it, so a short window cannot end by accident.
const SHORT_WINDOW: Duration = Duration::from_millis(40);

#[test]
fn sqlite_reads_as_the_store_in_memory_does() {
    for seed in seeds() {
        compare_random_commits(Place::sqlite(), 1, seed);
    }
}

#[test]
fn postgres_reads_as_the_store_in_memory_does() {
    for seed in seeds() {
        compare_random_commits(Place::postgres(), 1, seed);
    }
}

#[test]
fn postgres_gives_each_of_two_hosts_what_the_store_in_memory_does() {
    for seed in seeds() {
        compare_random_commits(Place::postgres(), 2, seed);
    }
}

#[test]
fn sqlite_keeps_a_uid_for_one_window_from_its_arrival() {
    a_uid_is_kept_within_its_window(Place::sqlite());
    a_discard_neither_ends_a_window_nor_begins_one(Place::sqlite());
}

#[test]
fn postgres_keeps_a_uid_for_one_window_from_its_arrival() {
    a_uid_is_kept_within_its_window(Place::postgres());
    a_discard_neither_ends_a_window_nor_begins_one(Place::postgres());
}

fn seeds() -> Range<u64> {
    let count = env::var("ANDON_CONFORMANCE_SEEDS").map_or(2, |count| count.parse().unwrap());
    0..count
}

fn compare_random_commits(place: Place, hosts: usize, seed: u64) {
    let mut rng = Rng::with_seed(seed);
    let mut pair = Pair::open(place, hosts, SHORT_WINDOW);
    for step in 0..COMMITS_PER_SEED {
        // The test harness shows this only if the test fails.
        println!("seed {seed}, commit {step}");
        let host = rng.usize(..hosts);
        let mut commit = any_commit(&mut rng, pair.host(host));
        pair.add_arrivals(host, &any_arrivals(&mut rng), &mut commit);
        let is_sent_twice = rng.u8(..8) == 0;
        pair.commit(host, commit, is_sent_twice);

        if step == COMMITS_PER_SEED / 2 {
            pair.let_state_settle();
        }
        match rng.u8(..20) {
            0 => pair.restart(host),
            1 => pair.crash(host),
            2 => pair.let_every_uid_expire(),
            3 | 4 => pair.maintain(false),
            5 | 6 if hosts > 1 => pair.share_partitions(rng.usize(..=Partition::COUNT)),
            _ => {}
        }
        pair.compare_reads(rng.usize(..hosts), rng.u64(..));
    }
}

fn a_uid_is_kept_within_its_window(place: Place) {
    let window = Duration::from_secs(10);
    let mut pair = Pair::open(place, 1, window);
    let event = any_event(&mut Rng::with_seed(0));
    assert!(pair.is_accepted(&event));

    // This is long enough for SQLite to move the uid from its log to a segment.
    thread::sleep(window / 15);
    pair.maintain(true);
    assert!(!pair.is_accepted(&event));
    pair.crash(0);
    assert!(!pair.is_accepted(&event));
}

fn a_discard_neither_ends_a_window_nor_begins_one(place: Place) {
    let mut pair = Pair::open(place, 1, SHORT_WINDOW);
    let event = any_event(&mut Rng::with_seed(0));
    assert!(pair.is_accepted(&event));
    pair.commit(0, discard(&event), false);
    assert!(!pair.is_accepted(&event), "a discard ended the window");

    thread::sleep(2 * SHORT_WINDOW);
    pair.maintain(false);
    assert!(
        !pair.is_accepted(&event),
        "time counted while intake was down"
    );

    // If each discard began the window again, it would never end.
    for _ in 0..8 {
        pair.pass_time(SHORT_WINDOW / 4);
        pair.commit(0, discard(&event), false);
    }
    assert!(pair.is_accepted(&event), "a discard made the window longer");
    assert!(!pair.is_accepted(&event));

    pair.let_every_uid_expire();
    pair.commit(0, discard(&event), false);
    pair.crash(0);
    assert!(
        pair.is_accepted(&event),
        "a discard began a window at a restart"
    );
}

fn discard(event: &Event) -> Commit {
    let step = Step::Discarded {
        id: 1,
        by: "ann".into(),
        why: "stale".into(),
    };
    Commit {
        history: vec![Record::new(event, 0, step)],
        ..Commit::default()
    }
}
