//! The rows of the result.

use std::{
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use rig::Rig;

/// `ANDON_BENCH_RUNS=1` gives a quick look.
const RUNS: usize = 3;

/// The highest peak of any host since the last row.
static PEAK_MIB: AtomicU64 = AtomicU64::new(0);

pub fn note_memory(rig: &Rig) {
    PEAK_MIB.fetch_max(rig.memory_mib().1, Relaxed);
}

/// The median of each figure that `run` gives. Figures to be compared come from one `run`, so they take turns.
pub async fn medians<const N: usize>(mut run: impl AsyncFnMut() -> [f64; N]) -> [f64; N] {
    let mut runs = Vec::new();
    for _ in 0..std::env::var("ANDON_BENCH_RUNS").map_or(RUNS, |runs| runs.parse().unwrap()) {
        runs.push(run().await);
    }
    std::array::from_fn(|figure| percentile(runs.iter().map(|run| run[figure]).collect(), 50))
}

pub fn percentile(mut values: Vec<f64>, percent: usize) -> f64 {
    values.sort_by(f64::total_cmp);
    values[(values.len() * percent / 100).min(values.len() - 1)]
}

pub fn ms(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1000.0
}

pub fn heading() {
    println!(
        "| Case | Andon | Baseline | Result | Target | Peak memory |\n|---|--:|---|--:|---|--:|"
    );
}

fn row(case: &str, andon: &str, baseline: &str, result: &str, target: &str, met: bool) {
    let memory = Some(PEAK_MIB.swap(0, Relaxed))
        .filter(|mib| *mib > 0)
        .map_or(String::new(), |mib| format!("{mib} MiB"));
    println!(
        "| {case} | {andon} | {baseline} | {result} | {target}{} | {memory} |",
        if met { "" } else { ", **missed**" }
    );
}

fn per_second(rate: f64) -> String {
    let rounded = if rate < 10_000.0 {
        rate.round() as u64
    } else {
        (rate / 100.0).round() as u64 * 100
    };
    if rounded < 1000 {
        format!("{rounded}/s")
    } else {
        format!("{},{:03}/s", rounded / 1000, rounded % 1000)
    }
}

/// A rate against a baseline's, which it should be at least `target` times.
pub fn ratio(case: &str, andon: f64, (name, baseline): (&str, f64), target: Option<f64>) {
    let (result, goal) = (
        format!("{:.2}x", andon / baseline),
        target.map_or(String::new(), |target| format!("≥ {target:.2}x")),
    );
    let met = target.is_none_or(|target| andon / baseline >= target);
    row(
        case,
        &per_second(andon),
        &format!("{}, {name}", per_second(baseline)),
        &result,
        &goal,
        met,
    );
}

/// A figure that should stay under `limit`.
pub fn under(case: &str, figure: f64, unit: &str, baseline: &str, limit: f64) {
    row(
        case,
        &format!("{figure:.1} {unit}"),
        baseline,
        "",
        &format!("< {limit:.1} {unit}"),
        figure < limit,
    );
}

pub fn figure(case: &str, figure: f64, unit: &str) {
    row(case, &format!("{figure:.1} {unit}"), "", "", "", true);
}

/// A time on a large store against the same on a small one.
pub fn times(case: &str, large_ms: f64, small_ms: f64) {
    row(
        case,
        &format!("{large_ms:.1} ms"),
        &format!("{small_ms:.1} ms, on a small store"),
        &format!("{:.1}x", large_ms / small_ms),
        "",
        true,
    );
}
