//! `andon run`

use std::{
    io::{self, IsTerminal},
    panic, process, thread,
};

use anyhow::Result;
use tracing_subscriber::EnvFilter;

use crate::{config::Source, host, sandbox::COMPILE_THREAD};

pub(super) async fn run(source: Source) -> Result<()> {
    // Libraries log too much, and lapin's errors come back to us anyway.
    let level = std::env::var("ANDON_LOG").unwrap_or_else(|_| "info".to_owned());
    let filter = EnvFilter::try_new(if level.contains('=') { level } else { format!("andon={level}") })?;
    tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_target(false)
        .with_writer(io::stderr)
        .with_ansi(io::stderr().is_terminal())
        .log_internal_errors(false)
        .init();

    // A crash loses nothing, whereas a host with one thread gone would hang.
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        report(panic);
        if thread::current().name() != Some(COMPILE_THREAD) {
            process::abort();
        }
    }));
    host::run(source).await
}
