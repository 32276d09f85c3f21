//! All that the engine does about alerts.
//!
//! A plugin raises and clears alerts in its calls. An open alert is kept twice: in the plugin's
//! state, where calls see it, and as a row of its own, where people do. Whenever people should
//! hear of a change, the host emits an event, which the channels subscribe to like any other.

mod delivery;
mod lifecycle;
mod recheck;

pub use self::lifecycle::{request_to_clear, settle};
pub(crate) use self::{
    delivery::{is_muted, send_result},
    lifecycle::clear_on_request,
    recheck::{recheck_data, recheck_ended, recheck_request, schedule_rechecks},
};
