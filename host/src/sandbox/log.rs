//! What a guest says, through `host.log`, stdout or stderr, capped for each call.

use std::sync::Arc;

use super::{verdict::Stop, wit::host::Level};
use crate::{
    event::{Event, Name, TraceParent},
    printable::Printable,
};

const MAX_LINES: usize = 1000;
const MAX_LINE_BYTES: usize = 4 << 10;

pub(super) struct Log {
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
    last_words: String,
}

impl Log {
    pub(super) fn new(plugin: Name) -> Self {
        Self {
            plugin,
            event: None,
            trace: None,
            kept: None,
            lines: 0,
            partial: Default::default(),
            last_words: String::new(),
        }
    }

    pub(super) fn begin(&mut self, event: Arc<Event>, trace: Option<TraceParent>) {
        (self.event, self.trace, self.lines) = (Some(event), trace, 0);
    }

    /// Returns the call's last words.
    pub(super) fn end(&mut self) -> String {
        for stderr in [false, true] {
            let _ = self.flush(stderr);
        }
        self.event = None;
        std::mem::take(&mut self.last_words)
    }

    pub(super) fn line(&mut self, level: Level, message: String) -> Result<(), Stop> {
        self.lines += 1;
        if self.lines > MAX_LINES {
            return Err(Stop::Limit(format!(
                "the call logged more than {MAX_LINES} lines"
            )));
        }
        let message = cut(message, MAX_LINE_BYTES);
        let (plugin, text) = (self.plugin.as_str(), Printable(&message));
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
                let words = &mut self.last_words;
                words.extend([if words.is_empty() { "" } else { "\n" }, &message]);
                words.drain(
                    ..words.ceil_char_boundary(words.len().saturating_sub(MAX_LINE_BYTES + 8)),
                );
            }
        }
        Ok(())
    }

    pub(super) fn write(&mut self, stderr: bool, bytes: &[u8]) -> Result<(), Stop> {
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
        self.line(
            if stderr { Level::Error } else { Level::Info },
            String::from_utf8_lossy(line.trim_ascii_end()).into(),
        )
    }
}

/// Shortens text on a character boundary, and frees the rest.
pub(super) fn cut(text: String, max_bytes: usize) -> String {
    if text.len() <= max_bytes {
        text
    } else {
        format!("{}…", &text[..text.floor_char_boundary(max_bytes)])
    }
}
