//! What a failure costs a job, and when it runs again.

use crate::{config::Span, store::Progress};

/// Spends an attempt. Returns whether the schedule allows another.
pub(super) fn spend(progress: &mut Progress, schedule: &[Span], now_ms: i64) -> bool {
    let delay = schedule.get(progress.attempts_ms.len());
    progress.attempts_ms.push(now_ms);
    // Up to a fifth later, so that jobs which failed together do not return together.
    delay
        .inspect(|delay| progress.due_ms = now_ms + delay.ms() + fastrand::i64(0..=delay.ms() / 5))
        .is_some()
}

/// Puts a job off at no cost. Returns false if that has already gone on for a day.
pub(super) fn spare(progress: &mut Progress, delay_ms: u64, now_ms: i64) -> bool {
    let left_ms = *progress.spared_since_ms.get_or_insert(now_ms) + Span::DAY.ms() - now_ms;
    if left_ms > 0 {
        progress.due_ms = now_ms + delay_ms.min(left_ms.cast_unsigned()).cast_signed();
    }
    left_ms > 0
}

/// How much longer a job has to wait. If the wall clock has been set back since its due time was stored, the wait is
/// counted from the last time that the job saw, so that it does not grow by the step.
pub(super) fn wait_left_ms(progress: &Progress, now_ms: i64) -> i64 {
    let last_seen_ms = progress
        .attempts_ms
        .last()
        .copied()
        .max(progress.spared_since_ms)
        .unwrap_or_default();
    progress.due_ms - now_ms.max(last_seen_ms)
}
