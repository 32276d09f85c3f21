//! Prints the host's answers for people. Text from events cannot steer the terminal.

use std::{
    collections::BTreeMap,
    fmt::Display,
    io::{self, BufWriter, Write},
    ops::Deref,
};

use andon_model::{EventId, Printable};
use anyhow::Result;
use serde::Deserialize;
use serde_json::value::RawValue;
use tabwriter::TabWriter;

const MAX_CELL_CHARS: usize = 160;

/// A JSON object whose values are kept as written, so that long numbers keep their digits.
#[derive(Deserialize)]
pub(super) struct Fields(BTreeMap<String, Box<RawValue>>);

impl Fields {
    pub(super) fn parse_each(objects: &[impl Deref<Target = RawValue>]) -> Result<Vec<Self>> {
        objects
            .iter()
            .map(|object| Ok(serde_json::from_str(object.get())?))
            .collect()
    }

    /// A value's JSON. `None` if it is missing or null.
    pub(super) fn raw(&self, name: &str) -> Option<&str> {
        self.0
            .get(name)
            .map(|value| value.get())
            .filter(|json| *json != "null")
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.raw(name).is_some()
    }

    /// A value as text that may hold several lines, and control characters.
    fn string(&self, name: &str) -> String {
        let json = self.raw(name).unwrap_or_default();
        if name == "event_id"
            && let Ok(id) = json.parse()
        {
            EventId(id).to_string()
        } else if name == "differs" {
            describe_versions(json)
        } else if let Ok(text) = serde_json::from_str::<String>(json) {
            text
        } else if let Ok(texts) = serde_json::from_str::<Vec<String>>(json) {
            texts.join(" ")
        } else {
            json.to_owned()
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

/// `json` holds one host's version of each of some plugins.
fn describe_versions(json: &str) -> String {
    let versions: BTreeMap<String, Option<String>> = serde_json::from_str(json).unwrap_or_default();
    let each = versions
        .iter()
        .map(|(plugin, version)| format!("{plugin} {}", version.as_deref().unwrap_or("missing")));
    each.collect::<Vec<_>>().join(", ")
}

/// The name of a field, which is also the column's heading.
pub(super) type Column = &'static str;

pub(super) struct Table<'a> {
    columns: &'a [Column],
    is_heading_printed: bool,
}

impl<'a> Table<'a> {
    pub(super) fn new(columns: &'a [Column]) -> Self {
        Self {
            columns,
            is_heading_printed: false,
        }
    }

    /// Call it for each page. The heading comes once, before the first row.
    pub(super) fn print(&mut self, rows: &[Fields]) -> Result<()> {
        let mut lines = Vec::new();
        if !rows.is_empty() && !self.is_heading_printed {
            self.is_heading_printed = true;
            lines.push(
                self.columns
                    .iter()
                    .map(|column| column.replace('_', " ").to_uppercase())
                    .collect(),
            );
        }
        for row in rows {
            lines.push(
                self.columns
                    .iter()
                    .map(|column| cell(row, column))
                    .collect(),
            );
        }
        print_rows(lines)
    }
}

fn cell(row: &Fields, column: Column) -> String {
    match column {
        // State is shown whole, and as JSON.
        "value" => Printable(row.raw(column).unwrap_or("null")).to_string(),
        _ => shorten(row.text(column)),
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
    let rows = names
        .iter()
        .flat_map(|name| labelled_lines(&name.replace('_', " "), &fields.string(name)));
    print_rows(rows.map(Vec::from))
}

/// One row for each line of the text. Only the first has the label.
pub(super) fn labelled_lines(label: &str, text: &str) -> Vec<[String; 2]> {
    let row = |(index, line)| {
        let label = if index == 0 { label } else { "" };
        [label.to_owned(), Printable(line).to_string()]
    };
    text.lines().enumerate().map(row).collect()
}

pub(super) fn print_rows(rows: impl IntoIterator<Item = Vec<String>>) -> Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    let mut table = TabWriter::new(&mut out);
    for row in rows {
        writeln!(table, "{}", row.join("\t"))?;
    }
    table.flush()?;
    Ok(out.flush()?)
}

/// Unlike `println!`, does not panic when the reader has gone.
pub(super) fn print(line: impl Display) -> Result<()> {
    Ok(writeln!(io::stdout(), "{line}")?)
}
