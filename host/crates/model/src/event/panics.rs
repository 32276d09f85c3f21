//! Turns a panic in a decoder into an error for the one message that caused it.
//!
//! Any other panic ends the host, which loses nothing. But a message that was not acked is
//! delivered again, so ending the host over it would be a crash loop that stops every queue.

use std::{
    cell::Cell,
    panic::{self, AssertUnwindSafe},
};

use anyhow::{Result, anyhow};

thread_local! {
    static CATCHING: Cell<bool> = const { Cell::new(false) };
}

/// `decode` must change nothing that outlives it, since it may be stopped halfway.
pub fn catch_panic<T>(decode: impl FnOnce() -> T) -> Result<T> {
    let was_catching = CATCHING.replace(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(decode));
    CATCHING.set(was_catching);
    // The panic's own message may quote the whole body, so it is left to the log.
    outcome.map_err(|_| {
        anyhow!("the decoder panicked, which is a bug in Andon: the host's log has the details")
    })
}

/// For the panic hook: whether a panic on this thread will be caught, and so must not end the
/// process.
pub fn is_catching_panics() -> bool {
    CATCHING.get()
}

/// A fail point for the tests, since no input is known to make a decoder panic. Release builds
/// leave it out.
#[cfg(debug_assertions)]
pub(super) fn fail_point(data: &str) {
    use std::{env, sync::LazyLock};

    static POISON: LazyLock<Option<String>> =
        LazyLock::new(|| env::var("ANDON_TEST_PANIC_ON_DATA").ok());
    assert!(
        POISON.as_deref() != Some(data),
        "the fail point was reached"
    );
}
