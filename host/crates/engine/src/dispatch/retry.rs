//! What a failure costs a job, and when the job runs again. Its times are on the wall clock, since
//! they are stored.

use andon_model::{Progress, Span};

/// Spends an attempt. Returns whether the schedule allows another.
pub(super) fn spend_attempt(progress: &mut Progress, schedule: &[Span], now_ms: i64) -> bool {
    let delay = schedule.get(progress.attempts_ms.len());
    progress.attempts_ms.push(now_ms);
    let Some(delay) = delay else {
        return false;
    };
    // Up to a fifth later, so that jobs which failed together do not return together.
    let jitter_ms = fastrand::i64(0..=delay.ms() / 5);
    progress.due_ms = now_ms + delay.ms() + jitter_ms;
    true
}

/// Puts a job off without spending an attempt. Returns false if that has gone on for a day already.
pub(super) fn postpone(progress: &mut Progress, delay_ms: u64, now_ms: i64) -> bool {
    let since_ms = *progress.postponed_since_ms.get_or_insert(now_ms);
    let left_ms = since_ms + Span::DAY.ms() - now_ms;
    if left_ms <= 0 {
        return false;
    }
    progress.due_ms = now_ms + delay_ms.min(left_ms.cast_unsigned()).cast_signed();
    true
}

/// How much longer a job has to wait. If the wall clock has been set back since its due time was
/// stored, the wait is counted from the last time that the job saw, so that it does not grow by
/// the step.
pub(super) fn wait_left_ms(progress: &Progress, now_ms: i64) -> i64 {
    let last_attempt_ms = progress.attempts_ms.last().copied();
    let last_seen_ms = last_attempt_ms
        .max(progress.postponed_since_ms)
        .unwrap_or_default();
    progress.due_ms - now_ms.max(last_seen_ms)
}
