//! Reads events from a file of any size: JSON Lines, an array, or objects one after another.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;
use serde::de::IgnoredAny;

const READ_BYTES: usize = 1 << 20;
/// No host takes a larger request.
const MAX_EVENT_BYTES: usize = 256 << 20;

pub(super) struct EventsFile {
    name: String,
    reader: Box<dyn Read>,
    buffer: Vec<u8>,
    /// Where in `buffer` the unread part begins.
    start: usize,
    /// The line that `start` is on.
    line: usize,
    in_array: bool,
}

impl EventsFile {
    /// `-` is standard input.
    pub(super) fn open(path: &Path) -> Result<Self> {
        let name = path.display().to_string();
        Ok(match name.as_str() {
            "-" => Self::read(&name, io::stdin()),
            _ => Self::read(
                &name,
                File::open(path).with_context(|| format!("cannot read {name}"))?,
            ),
        })
    }

    pub(super) fn read(name: &str, source: impl Read + 'static) -> Self {
        // A byte order mark says whether it is UTF-16, which is then turned into UTF-8.
        let reader = Box::new(
            DecodeReaderBytesBuilder::new()
                .utf8_passthru(true)
                .strip_bom(true)
                .build(source),
        );
        Self {
            name: name.to_owned(),
            reader,
            buffer: Vec::new(),
            start: 0,
            line: 1,
            in_array: false,
        }
    }

    pub(super) fn place(&self, line: usize) -> String {
        format!("{}, line {line}", self.name)
    }

    /// The next event's JSON, and the line that it starts on.
    pub(super) fn next(&mut self) -> Result<Option<(usize, &str)>> {
        loop {
            match self.buffer.get(self.start).copied() {
                None if self.read_more()? => continue,
                None if self.in_array => bail!(
                    "{}: the file ends before its array does",
                    self.place(self.line)
                ),
                None => return Ok(None),
                Some(b'\n') => self.line += 1,
                Some(b' ' | b'\t' | b'\r' | b',') => {}
                Some(b'[') if !self.in_array => self.in_array = true,
                Some(b']') if self.in_array => self.in_array = false,
                Some(_) => break,
            }
            self.start += 1;
        }

        let line = self.line;
        let length = self.measure()?;
        let bytes = &self.buffer[self.start..][..length];
        self.start += length;
        self.line += bytes.iter().filter(|&&byte| byte == b'\n').count();
        let json = str::from_utf8(bytes).map_err(|_| {
            anyhow!(
                "{}: not valid UTF-8; save the file as UTF-8",
                self.place(line)
            )
        })?;
        Ok(Some((line, json)))
    }

    /// The length of the JSON value at `start`.
    fn measure(&mut self) -> Result<usize> {
        loop {
            let mut values = serde_json::Deserializer::from_slice(&self.buffer[self.start..])
                .into_iter::<IgnoredAny>();
            let Some(Err(error)) = values.next() else {
                return Ok(values.byte_offset());
            };
            let place = self.place(self.line);
            ensure!(
                self.buffer.len() - self.start < MAX_EVENT_BYTES,
                "{place}: the event is too large"
            );
            if !error.is_eof() {
                // The parser counts lines from the event's start, so its position is replaced.
                let text = error.to_string();
                let (cause, _position) = text.rsplit_once(" at line ").unwrap_or((&text, ""));
                bail!(
                    "{place}: the JSON is not valid: {cause} at line {} column {}",
                    self.line + error.line() - 1,
                    error.column()
                );
            }
            ensure!(self.read_more()?, "{place}: the JSON ends early");
        }
    }

    /// Returns whether there was more.
    fn read_more(&mut self) -> Result<bool> {
        self.buffer.drain(..self.start);
        self.start = 0;
        // The buffer doubles for a large event, since `measure` parses it from its start each time.
        let wanted = READ_BYTES.max(self.buffer.len()) as u64;
        let read = self
            .reader
            .by_ref()
            .take(wanted)
            .read_to_end(&mut self.buffer);
        Ok(read.with_context(|| format!("cannot read {}", self.name))? > 0)
    }
}
