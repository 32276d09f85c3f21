//! What a guest says, through `host.log`, stdout or stderr, capped for each call.

use std::sync::Arc;

use andon_model::{Event, Name, Printable, TraceParent};

use crate::{bindings::host::Level, stop::Stop};

const MAX_LINES: usize = 1000;
const MAX_LINE_BYTES: usize = 4 << 10;
/// Room for one line of the greatest length, with its ellipsis.
const MAX_ERROR_LOG_BYTES: usize = MAX_LINE_BYTES + 8;

pub(crate) struct Log {
    plugin: Name,
    event: Option<Arc<Event>>,
    /// The call's place in a trace.
    trace: Option<TraceParent>,
    /// Where lines are kept as well, with their levels, if anywhere.
    pub kept: Option<Vec<(&'static str, String)>>,
    lines: usize,
    /// The unfinished line on stdout, and on stderr.
    partial: [Vec<u8>; 2],
    /// The latest of what the call logged as an error.
    error_log: String,
}

impl Log {
    pub(crate) fn new(plugin: Name) -> Self {
        Self {
            plugin,
            event: None,
            trace: None,
            kept: None,
            lines: 0,
            partial: Default::default(),
            error_log: String::new(),
        }
    }

    pub(crate) fn begin(&mut self, event: Arc<Event>, trace: Option<TraceParent>) {
        self.event = Some(event);
        self.trace = trace;
        self.lines = 0;
    }

    /// Returns the latest of what the call logged as errors.
    pub(crate) fn end(&mut self) -> String {
        for stderr in [false, true] {
            let _ = self.flush(stderr);
        }
        self.event = None;
        std::mem::take(&mut self.error_log)
    }

    pub(crate) fn line(&mut self, level: Level, message: String) -> Result<(), Stop> {
        self.lines += 1;
        if self.lines > MAX_LINES {
            return Err(Stop::Limit(format!(
                "the call logged more than {MAX_LINES} lines"
            )));
        }
        let message = truncate(message, MAX_LINE_BYTES);
        let plugin = self.plugin.as_str();
        let text = Printable(&message);
        let uid = self.event.as_ref().map(|event| event.uid.as_str());
        let trace_id = self.trace.map(TraceParent::trace_id);
        if let Some(kept) = &mut self.kept {
            kept.push((
                ["debug", "info", "warn", "error"][level as usize],
                message.clone(),
            ));
        }
        match level {
            Level::Debug => tracing::debug!(plugin, uid, trace_id, "{text}"),
            Level::Info => tracing::info!(plugin, uid, trace_id, "{text}"),
            Level::Warn => tracing::warn!(plugin, uid, trace_id, "{text}"),
            Level::Error => {
                tracing::error!(plugin, uid, trace_id, "{text}");
                self.remember_error(&message);
            }
        }
        Ok(())
    }

    fn remember_error(&mut self, message: &str) {
        let log = &mut self.error_log;
        if !log.is_empty() {
            log.push('\n');
        }
        log.push_str(message);
        let excess = log.len().saturating_sub(MAX_ERROR_LOG_BYTES);
        log.drain(..log.ceil_char_boundary(excess));
    }

    pub(crate) fn write(&mut self, stderr: bool, bytes: &[u8]) -> Result<(), Stop> {
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            let partial = &mut self.partial[usize::from(stderr)];
            partial.extend_from_slice(piece);
            if piece.ends_with(b"\n") || partial.len() > MAX_LINE_BYTES {
                self.flush(stderr)?;
            }
        }
        Ok(())
    }

    fn flush(&mut self, stderr: bool) -> Result<(), Stop> {
        let line = std::mem::take(&mut self.partial[usize::from(stderr)]);
        if line.is_empty() {
            return Ok(());
        }
        let level = if stderr { Level::Error } else { Level::Info };
        self.line(level, String::from_utf8_lossy(line.trim_ascii_end()).into())
    }
}

/// Shortens text on a character boundary, and frees the rest.
pub(crate) fn truncate(text: String, max_bytes: usize) -> String {
    if text.len() <= max_bytes {
        text
    } else {
        format!("{}…", &text[..text.floor_char_boundary(max_bytes)])
    }
}
