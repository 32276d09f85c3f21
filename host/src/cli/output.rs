//! Prints the host's answers for people. Text from events cannot steer the terminal.

use std::{
    collections::BTreeMap,
    fmt::Display,
    io::{self, BufWriter, Write},
};

use anyhow::Result;
use serde::Deserialize;
use serde_json::value::RawValue;
use tabwriter::TabWriter;

use crate::{event::EventId, printable::Printable};

const MAX_CELL_CHARS: usize = 160;

/// A JSON object whose values are kept as written, so that long numbers keep their digits.
#[derive(Deserialize)]
pub(super) struct Fields(BTreeMap<String, Box<RawValue>>);

impl Fields {
    pub(super) fn raw(&self, name: &str) -> Option<&str> {
        self.0
            .get(name)
            .map(|value| value.get())
            .filter(|json| *json != "null")
    }

    /// A value as text that may hold several lines.
    pub(super) fn string(&self, name: &str) -> String {
        let json = self.raw(name).unwrap_or_default();
        match (name, json.parse()) {
            ("event_id", Ok(id)) => EventId(id).to_string(),
            ("differs", _) => {
                let versions: BTreeMap<String, Option<String>> =
                    serde_json::from_str(json).unwrap_or_default();
                let each = versions.iter().map(|(name, version)| {
                    format!("{name} {}", version.as_deref().unwrap_or("missing"))
                });
                each.collect::<Vec<_>>().join(", ")
            }
            _ => serde_json::from_str(json)
                .or_else(|_| serde_json::from_str(json).map(|items: Vec<String>| items.join(" ")))
                .unwrap_or_else(|_| json.to_owned()),
        }
    }

    /// A value as text on one line.
    pub(super) fn text(&self, name: &str) -> String {
        Printable(&self.string(name)).to_string()
    }

    pub(super) fn list(&self, name: &str) -> Result<Vec<Self>> {
        Ok(serde_json::from_str(self.raw(name).unwrap_or("[]"))?)
    }
}

/// The name of a field, which is also the column's heading.
pub(super) type Column = &'static str;

pub(super) struct Table<'a> {
    columns: &'a [Column],
    has_heading: bool,
}

impl<'a> Table<'a> {
    pub(super) fn new(columns: &'a [Column]) -> Self {
        Self {
            columns,
            has_heading: false,
        }
    }

    pub(super) fn print(&mut self, rows: &[Fields]) -> Result<()> {
        let heading = !rows.is_empty() && !std::mem::replace(&mut self.has_heading, true);
        let heading = heading.then(|| {
            self.columns
                .iter()
                .map(|column| column.replace('_', " ").to_uppercase())
                .collect()
        });
        let cell = |row: &Fields, column| match column {
            // State is shown whole, and as JSON.
            "value" => Printable(row.raw(column).unwrap_or("null")).to_string(),
            _ => shorten(row.text(column)),
        };
        print_rows(heading.into_iter().chain(rows.iter().map(|row| {
            self.columns
                .iter()
                .map(|column| cell(row, *column))
                .collect()
        })))
    }
}

fn shorten(text: String) -> String {
    match text.char_indices().nth(MAX_CELL_CHARS) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None if text.is_empty() => "-".to_owned(),
        None => text,
    }
}

/// One row for each line of each field that has a value.
pub(super) fn print_fields(fields: &Fields, names: &[&str]) -> Result<()> {
    print_rows(names.iter().flat_map(|name| {
        let lines: Vec<_> = fields
            .string(name)
            .lines()
            .map(|line| Printable(line).to_string())
            .collect();
        let labels = [name.replace('_', " ")]
            .into_iter()
            .chain(std::iter::repeat(String::new()));
        labels.zip(lines).map(|(label, line)| vec![label, line])
    }))
}

pub(super) fn print_rows(rows: impl IntoIterator<Item = Vec<String>>) -> Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    let mut table = TabWriter::new(&mut out);
    rows.into_iter()
        .try_for_each(|row| writeln!(table, "{}", row.join("\t")))?;
    table.flush()?;
    Ok(out.flush()?)
}

/// Unlike `println!`, does not panic when the reader has gone.
pub(super) fn print(line: impl Display) -> Result<()> {
    Ok(writeln!(io::stdout(), "{line}")?)
}
