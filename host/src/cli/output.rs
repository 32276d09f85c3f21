//! Prints the host's answers for people. Text from events cannot steer the terminal.

use std::{
    fmt::Display,
    io::{self, BufWriter, Write},
};

use andon_model::Printable;
use anyhow::Result;
use serde::Serialize;
use tabwriter::TabWriter;

const MAX_CELL_CHARS: usize = 160;

/// A field of an answer as text, which may hold several lines and control characters. Null is
/// empty, a string has no quotes, strings in a list have spaces between, and all else is JSON.
pub(super) fn text(value: &impl Serialize) -> String {
    let json = serde_json::to_string(value).unwrap_or_default();
    if let Ok(text) = serde_json::from_str::<Option<String>>(&json) {
        text.unwrap_or_default()
    } else if let Ok(texts) = serde_json::from_str::<Vec<String>>(&json) {
        texts.join(" ")
    } else {
        json
    }
}

/// A field as text on one line.
pub(super) fn line(value: &impl Serialize) -> String {
    Printable(&text(value)).to_string()
}

/// A field as text that fits a table.
pub(super) fn cell(value: &impl Serialize) -> String {
    shorten(line(value))
}

/// A heading, and what a row shows under it.
pub(super) type Column<Row> = (&'static str, fn(&Row) -> String);

pub(super) struct Table<'a, Row> {
    columns: &'a [Column<Row>],
    is_heading_printed: bool,
}

impl<'a, Row> Table<'a, Row> {
    pub(super) fn new(columns: &'a [Column<Row>]) -> Self {
        Self {
            columns,
            is_heading_printed: false,
        }
    }

    /// Call it for each page. The heading comes once, before the first row.
    pub(super) fn print(&mut self, rows: &[Row]) -> Result<()> {
        let mut lines = Vec::new();
        if !rows.is_empty() && !self.is_heading_printed {
            self.is_heading_printed = true;
            let headings = self.columns.iter().map(|(heading, _)| heading.to_string());
            lines.push(headings.collect());
        }
        for row in rows {
            lines.push(self.columns.iter().map(|(_, show)| show(row)).collect());
        }
        print_rows(lines)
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
pub(super) fn print_fields(fields: &[(&str, String)]) -> Result<()> {
    let rows = fields
        .iter()
        .flat_map(|(label, text)| labelled_lines(label, text));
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
