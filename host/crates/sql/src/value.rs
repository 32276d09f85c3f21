//! The values that go into a statement and the rows that come out, which are the same for both
//! databases.

use bytesize::ByteSize;

use crate::Fault;

const MAX_RESULT_BYTES: usize = 8 << 20;
/// What a value counts for in a result, beside its text or bytes.
const VALUE_OVERHEAD_BYTES: usize = 32;

/// A parameter of a statement, or one column of a row.
#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Null,
    Boolean(bool),
    Integer(i64),
    Float(f64),
    Decimal(String),
    Text(String),
    Bytes(Vec<u8>),
    Json(String),
}

impl Value {
    /// The length of its text or bytes, if it has any.
    pub(crate) fn content_bytes(&self) -> usize {
        match self {
            Self::Decimal(text) | Self::Text(text) | Self::Json(text) => text.len(),
            Self::Bytes(bytes) => bytes.len(),
            Self::Null | Self::Boolean(_) | Self::Integer(_) | Self::Float(_) => 0,
        }
    }
}

/// The result of a statement.
#[derive(Default)]
pub struct Rows {
    pub columns: Vec<String>,
    pub rows: Vec<Vec<Value>>,
    pub affected: u64,
    bytes: usize,
}

impl Rows {
    pub(crate) fn with_columns(columns: Vec<String>) -> Self {
        Self {
            columns,
            ..Self::default()
        }
    }

    /// Fails once the result has too many rows or bytes. A single row may be of any size.
    pub(crate) fn push(&mut self, row: Vec<Value>, max_rows: usize) -> Result<(), Fault> {
        self.bytes += row
            .iter()
            .map(|value| VALUE_OVERHEAD_BYTES + value.content_bytes())
            .sum::<usize>();
        self.rows.push(row);
        if self.rows.len() > max_rows {
            Err(Fault::TooLarge(format!(
                "the result has more than {max_rows} rows (max_rows)"
            )))
        } else if self.bytes > MAX_RESULT_BYTES && self.rows.len() > 1 {
            Err(Fault::TooLarge(format!(
                "the result is larger than {}",
                ByteSize(MAX_RESULT_BYTES as u64)
            )))
        } else {
            Ok(())
        }
    }
}
