//! Turns the way in which a guest failed into a verdict.

use andon_model::{Cause, Failure, Verdict};
use anyhow::{Result, bail};
use bytesize::ByteSize;
use wasmtime::{Trap, WasmBacktrace};

use crate::{
    bindings as wit,
    config::PluginConfig,
    log::truncate,
    stop::{MAX_CALL_BYTES, Stop},
};

const MAX_REASON_BYTES: usize = 8 << 10;

impl From<wit::types::Failure> for Verdict {
    fn from(failure: wit::types::Failure) -> Self {
        let because = |cause, reason| Failure::new(cause, truncate(reason, MAX_REASON_BYTES));
        match failure {
            wit::types::Failure::Retry(reason) => Self::Retry(because(Cause::Retry, reason)),
            wit::types::Failure::Defer(delay_ms) => Self::Defer { delay_ms },
            wit::types::Failure::Reject(reason) => Self::Reject(because(Cause::Reject, reason)),
        }
    }
}

/// A call that traps is retried, unless it asked for what can never be granted.
pub(crate) fn verdict_of_trap(
    error: &wasmtime::Error,
    config: &PluginConfig,
    error_log: &str,
) -> Result<Verdict> {
    let failure = failure_of_trap(error, config, error_log)?;
    Ok(if failure.cause == Cause::Reject {
        Verdict::Reject(failure)
    } else {
        Verdict::Retry(failure)
    })
}

/// `error_log` is what the guest logged as errors, where a panic leaves its message and place.
/// `Err` means that the trap was the host's fault.
pub(crate) fn failure_of_trap(
    error: &wasmtime::Error,
    config: &PluginConfig,
    error_log: &str,
) -> Result<Failure> {
    let (cause, reason) = match (error.downcast_ref::<Stop>(), error.downcast_ref::<Trap>()) {
        (Some(Stop::Host(reason)), _) => bail!("{reason}"),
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
        (None, Some(Trap::UnreachableCodeReached)) if !error_log.is_empty() => {
            (Cause::Trap, error_log.to_owned())
        }
        _ if is_out_of_hostcall_fuel(error) => {
            let limit = ByteSize(MAX_CALL_BYTES as u64);
            (
                Cause::Limit,
                format!("the call handed the host a value of more than {limit}"),
            )
        }
        _ if error.is::<rustix::io::Errno>() => {
            bail!(
                "{}: raise `ulimit -v`, or lower limits.memory or the plugin's memory",
                error.root_cause()
            )
        }
        _ => {
            let reason = format!("{}\n{error_log}", error.root_cause());
            (Cause::Trap, reason.trim_end().to_owned())
        }
    };
    Ok(Failure {
        cause,
        reason: truncate(reason, MAX_REASON_BYTES),
        backtrace: error.downcast_ref().map(frames_of),
    })
}

/// wasmtime keeps this error's type private, so it is known by its text.
fn is_out_of_hostcall_fuel(error: &wasmtime::Error) -> bool {
    error
        .root_cause()
        .to_string()
        .contains("fuel allocated for hostcalls")
}

fn frames_of(backtrace: &WasmBacktrace) -> String {
    let text = backtrace.to_string();
    let frames = text
        .split_once('\n')
        .map_or("", |(_heading, frames)| frames);
    truncate(frames.to_owned(), MAX_REASON_BYTES)
}
