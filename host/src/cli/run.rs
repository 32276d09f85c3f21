//! `andon run`

use std::{
    io::{self, IsTerminal},
    panic, process, thread,
};

use andon_model::is_catching_panics;
use andon_sandbox::COMPILE_THREAD;
use anyhow::Result;
use clap::{Args, ValueEnum};
use tracing_subscriber::EnvFilter;

use crate::{config::Source, host};

#[derive(Args)]
pub(super) struct Run {
    /// How the log is written to standard error
    #[arg(long, env = "ANDON_LOG_FORMAT", default_value = "text")]
    log_format: LogFormat,
    /// Consume queues that a host with another store has been reading, once that host is gone
    #[arg(long)]
    take_over: bool,
}

#[derive(Clone, Copy, ValueEnum)]
pub(super) enum LogFormat {
    Text,
    /// One object a line
    Json,
}

impl Run {
    pub(super) async fn run(self, source: Source, json: bool) -> Result<()> {
        let format = if json {
            LogFormat::Json
        } else {
            self.log_format
        };
        set_up_process("info", format)?;
        host::run(source, self.take_over).await
    }
}

/// Sets the process up to be a host.
pub(super) fn set_up_process(default_level: &str, format: LogFormat) -> Result<()> {
    start_log(default_level, format)?;
    abort_on_panic();
    Ok(())
}

fn start_log(default_level: &str, format: LogFormat) -> Result<()> {
    let level = std::env::var("ANDON_LOG").unwrap_or_else(|_| default_level.to_owned());
    // A bare level is for Andon's crates only, whose names all begin with `andon`. Libraries log
    // too much, and lapin's errors come back to us anyway.
    let directives = if level.contains('=') {
        level
    } else {
        format!("andon={level}")
    };
    let filter = EnvFilter::try_new(directives)?;
    let log = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_target(false)
        .with_writer(io::stderr)
        .with_ansi(io::stderr().is_terminal())
        .log_internal_errors(false);
    match format {
        LogFormat::Text => log.init(),
        LogFormat::Json => log.json().flatten_event(true).init(),
    }
    Ok(())
}

/// A crash loses nothing, whereas a host with one thread gone would hang. Compiling a plugin and
/// decoding a message are exempt: they catch their panics, and would meet the same input again
/// after a restart.
fn abort_on_panic() {
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        report(panic);
        if thread::current().name() != Some(COMPILE_THREAD) && !is_catching_panics() {
            process::abort();
        }
    }));
}
