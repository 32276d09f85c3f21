//! The memory allocator, tuned to give back what a burst has used.

use libmimalloc_sys::{mi_collect, mi_option_set_default, mi_option_t};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// `mi_option_purge_delay`, which the bindings leave out.
const PURGE_DELAY: mi_option_t = 15;
/// The default of a second nearly doubles resident memory under a bulk load.
const PURGE_DELAY_MS: std::ffi::c_long = 100;

/// `mi_option_page_full_retain`: the full pages of each size that a thread keeps to itself. Each
/// plugin has a thread.
const FULL_PAGES_KEPT: mi_option_t = 36;

pub fn tune() {
    for (option, value) in [(PURGE_DELAY, PURGE_DELAY_MS), (FULL_PAGES_KEPT, 0)] {
        // SAFETY: it takes no pointer, and no other thread has been started.
        unsafe { mi_option_set_default(option, value) }
    }
}

/// The allocator would keep what a thread has freed until its next busy spell.
pub fn return_free_memory() {
    // SAFETY: it takes no pointer, and may be called on any thread at any time.
    unsafe { mi_collect(true) }
}
