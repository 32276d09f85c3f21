//! The memory allocator, tuned to give back what a burst has used.

use libmimalloc_sys::{mi_collect, mi_option_set, mi_option_t};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// `mi_option_purge_delay`, which the bindings leave out.
const PURGE_DELAY: mi_option_t = 15;
/// The default of a second nearly doubles resident memory under a bulk load.
const PURGE_DELAY_MS: std::ffi::c_long = 100;

pub fn tune() {
    // SAFETY: it takes no pointer, and no other thread has been started.
    unsafe { mi_option_set(PURGE_DELAY, PURGE_DELAY_MS) }
}

/// The allocator would keep what a thread has freed until its next busy spell.
pub fn return_free_memory() {
    // SAFETY: it takes no pointer, and may be called on any thread at any time.
    unsafe { mi_collect(true) }
}
