//! The tests that run the seeds.

use std::{collections::BTreeSet, env, thread};

use crate::{Tally, run_seed};

const DEFAULT_SEEDS: u64 = 1000;
/// With one fault, many seeds may fail. These are enough to look at.
const MOST_FAILURES: usize = 10;

/// The default seeds must do each of these, or they would pass without having tested it.
const MUST_HAPPEN: &[&str] = &[
    "ack of duplicates",
    "alert told",
    "answer lost",
    "call hangs",
    "call in doubt",
    "caller told",
    "commit fails",
    "crash",
    "dead letter",
    "delayed",
    "deploy",
    "discarded",
    "emit",
    "new shares",
    "paused",
    "read fails",
    "replayed",
    "requeued by a rollback",
    "retry",
    "rolled back",
    "stale timer",
    "stop",
    "switched off",
    "timer done",
];

fn number_from(variable: &str) -> Option<u64> {
    let text = env::var(variable).ok()?;
    Some(
        text.parse()
            .unwrap_or_else(|_| panic!("{variable} must be a number, and is {text:?}")),
    )
}

#[test]
fn every_seed_keeps_every_promise() {
    if let Some(seed) = number_from("ANDON_SIMULATION_SEED") {
        let report = run_seed(seed, true);
        println!("{}", report.trace.join("\n"));
        assert_eq!(report.failure, None, "seed {seed}");
        return;
    }

    let seeds = number_from("ANDON_SIMULATION_SEEDS").unwrap_or(DEFAULT_SEEDS);
    let first = number_from("ANDON_SIMULATION_FIRST_SEED").unwrap_or(0);
    let mut tally = Tally::new();
    let mut failures = Vec::new();
    for seed in first..first + seeds {
        let report = run_seed(seed, false);
        for (kind, count) in report.tally {
            *tally.entry(kind).or_default() += count;
        }
        if let Some(failure) = report.failure {
            // At once, since a long run may be cut short.
            println!("ANDON_SIMULATION_SEED={seed} fails: {failure}");
            failures.push(seed);
        }
        if failures.len() == MOST_FAILURES {
            break;
        }
    }
    println!("{tally:?}");
    assert!(failures.is_empty(), "these seeds fail: {failures:?}");

    if seeds >= DEFAULT_SEEDS {
        let missing: Vec<_> = MUST_HAPPEN
            .iter()
            .filter(|kind| !tally.contains_key(*kind))
            .collect();
        assert!(missing.is_empty(), "no seed does these: {missing:?}");
    }
}

#[test]
fn two_runs_of_a_seed_have_the_same_trace() {
    let mut traces = BTreeSet::new();
    for seed in 0..40 {
        let first = run_seed(seed, true);
        // Another thread has other keys for its hash tables, and other generators of its own.
        let second = thread::spawn(move || run_seed(seed, true)).join().unwrap();
        for (one, other) in first.trace.iter().zip(&second.trace) {
            assert_eq!(one, other, "seed {seed}");
        }
        assert_eq!(first.trace.len(), second.trace.len(), "seed {seed}");
        assert_eq!(
            first.tally,
            run_seed(seed, false).tally,
            "seed {seed} runs otherwise with no trace"
        );
        assert!(
            traces.insert(first.trace),
            "seed {seed} runs as an earlier one does"
        );
    }
}
