//! How a call ended.

use std::fmt;

use anyhow::{Result, anyhow};
use bytesize::ByteSize;
use wasmtime::{Trap, WasmBacktrace};

use super::{Effects, log::cut, wit};
use crate::{
    config::PluginConfig,
    store::{Cause, Failure},
};

const MAX_REASON_BYTES: usize = 8 << 10;

#[derive(Debug)]
pub enum Verdict {
    Done(Effects),
    /// Nothing was called: it is a timer that was cancelled or replaced, or is about an alert that is no longer open.
    Cancelled,
    /// May pass later.
    Retry(Failure),
    Defer {
        delay_ms: u64,
    },
    /// Will never pass.
    Reject(Failure),
}

impl From<wit::types::Failure> for Verdict {
    fn from(failure: wit::types::Failure) -> Self {
        match failure {
            wit::types::Failure::Retry(reason) => {
                Self::Retry(Failure::new(Cause::Retry, cut(reason, MAX_REASON_BYTES)))
            }
            wit::types::Failure::Defer(delay_ms) => Self::Defer { delay_ms },
            wit::types::Failure::Reject(reason) => {
                Self::Reject(Failure::new(Cause::Reject, cut(reason, MAX_REASON_BYTES)))
            }
        }
    }
}

/// Why the host ended a call.
#[derive(Debug)]
pub(super) enum Stop {
    Timeout,
    OutOfMemory,
    /// Another of the limits on one call.
    Limit(String),
    /// The guest asked for what can never be granted.
    Misuse(String),
    /// No fault of the guest's.
    Host(String),
}

impl fmt::Display for Stop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

impl std::error::Error for Stop {}

/// `last_words` is what the guest logged as errors, where a panic leaves its message and place.
pub(super) fn judge(
    error: &wasmtime::Error,
    config: &PluginConfig,
    last_words: &str,
) -> Result<Verdict> {
    let (cause, reason) = match (error.downcast_ref::<Stop>(), error.downcast_ref::<Trap>()) {
        (Some(Stop::Host(reason)), _) => return Err(anyhow!("{reason}")),
        (Some(Stop::Timeout), _) => (
            Cause::Timeout,
            format!("the call passed its timeout of {:?}", config.timeout.0),
        ),
        (Some(Stop::OutOfMemory), _) => (
            Cause::Limit,
            format!("the instance passed its memory limit of {}", config.memory),
        ),
        (Some(Stop::Limit(reason)), _) => (Cause::Limit, reason.clone()),
        (Some(Stop::Misuse(reason)), _) => (Cause::Reject, reason.clone()),
        (None, Some(Trap::StackOverflow)) => (Cause::Trap, "the stack overflowed".to_owned()),
        (None, Some(Trap::UnreachableCodeReached)) if !last_words.is_empty() => {
            (Cause::Trap, last_words.to_owned())
        }
        // wasmtime keeps this error's type private.
        _ if error
            .root_cause()
            .to_string()
            .contains("fuel allocated for hostcalls") =>
        {
            let limit = ByteSize(super::effects::MAX_CALL_BYTES as u64);
            (
                Cause::Limit,
                format!("the call handed the host a value of more than {limit}"),
            )
        }
        _ if error.is::<rustix::io::Errno>() => {
            return Err(anyhow!(
                "{}: raise `ulimit -v`, or lower limits.memory or the plugin's memory",
                error.root_cause()
            ));
        }
        _ => (
            Cause::Trap,
            format!("{}\n{last_words}", error.root_cause())
                .trim_end()
                .to_owned(),
        ),
    };
    let backtrace = error.downcast_ref::<WasmBacktrace>().map(|trace| {
        let frames = trace.to_string();
        cut(
            frames
                .split_once('\n')
                .map_or("", |(_heading, frames)| frames)
                .to_owned(),
            MAX_REASON_BYTES,
        )
    });
    let failure = Failure {
        cause,
        reason: cut(reason, MAX_REASON_BYTES),
        backtrace,
    };
    Ok(if cause == Cause::Reject {
        Verdict::Reject(failure)
    } else {
        Verdict::Retry(failure)
    })
}
