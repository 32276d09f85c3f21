//! Statements on the databases in the plugin's `allow_sql`.
//!
//! A handler's statements on one database are one transaction, which is committed only if the
//! handler succeeds. A deadlock or a lost connection asks for a retry. A violated constraint
//! rejects the event.
//!
//! ```
//! # use andon_sdk::prelude::*;
//! #[derive(Deserialize)]
//! struct Item {
//!     sku: String,
//!     price: Decimal,
//! }
//!
//! fn on_sale(shelf: i64, cx: &mut Context) -> Result {
//!     let shop = cx.sql("shop");
//!     let select = "SELECT sku, price FROM items WHERE shelf = ?";
//!     for item in shop.query::<Item>(select, (shelf,))? {
//!         shop.execute("INSERT INTO offers VALUES (?, ? * 0.9)", (item.sku, item.price))?;
//!     }
//!     Ok(())
//! }
//! ```

mod decimal;
mod params;
mod value;

use serde::de::DeserializeOwned;
use serde_json::json;

pub use self::{decimal::Decimal, params::Params};
pub use crate::wit::andon::plugin::sql::{Rows, Value};
use crate::{
    Context, Result, decode::decode_sensitive, imports, reject, retry,
    wit::andon::plugin::sql::Error,
};

/// A handle on one database. Each `?` in a statement stands for a parameter.
pub struct Database<'a> {
    name: &'a str,
}

impl Context {
    /// Returns a handle on the database that the config declares as `[sql.NAME]`.
    pub fn sql<'a>(&mut self, database: &'a str) -> Database<'a> {
        Database { name: database }
    }
}

impl Database<'_> {
    /// Runs a statement, and returns how many rows it matched.
    pub fn execute(&self, statement: &str, params: impl Params) -> Result<u64> {
        Ok(self.run(statement, params)?.affected)
    }

    /// Runs a query, and decodes each row into a `T` whose fields are named after the columns.
    pub fn query<T: DeserializeOwned>(
        &self,
        statement: &str,
        params: impl Params,
    ) -> Result<Vec<T>> {
        let Rows { columns, rows, .. } = self.run(statement, params)?;
        rows.iter().map(|row| decode_row(&columns, row)).collect()
    }

    /// Runs a query, and returns the first column of the first row, or `None` if there is no row.
    pub fn value<T: DeserializeOwned>(
        &self,
        statement: &str,
        params: impl Params,
    ) -> Result<Option<T>> {
        let rows = self.run(statement, params)?.rows;
        let Some(value) = rows.first().and_then(|row| row.first()) else {
            return Ok(None);
        };
        decode_sensitive(value.to_json().as_bytes(), "the row").map(Some)
    }

    /// Runs a statement, and returns its columns and rows without decoding them.
    pub fn run(&self, statement: &str, params: impl Params) -> Result<Rows> {
        match imports::sql::run(self.name, statement, &params.into_values()) {
            Ok(rows) => Ok(rows),
            Err(Error::Denied(reason) | Error::Failed(reason)) => retry(reason),
            Err(Error::Refused(reason)) => reject(reason),
        }
    }
}

/// Decodes a row by way of a JSON object, so that it is read by the same rules as an event's data.
fn decode_row<T: DeserializeOwned>(columns: &[String], row: &[Value]) -> Result<T> {
    let mut fields = Vec::with_capacity(columns.len());
    for (column, value) in columns.iter().zip(row) {
        fields.push(format!("{}:{}", json!(column), value.to_json()));
    }
    let object = format!("{{{}}}", fields.join(","));
    decode_sensitive(object.as_bytes(), "the row")
}

impl Rows {
    /// For a test's stand-in database: the result of a statement that matched this many rows.
    pub fn affected(affected: u64) -> Self {
        Self {
            columns: Vec::new(),
            rows: Vec::new(),
            affected,
        }
    }

    /// For a test's stand-in database: the result of a query, with one row for each JSON object.
    pub fn of(objects: impl IntoIterator<Item = serde_json::Value>) -> Self {
        let mut result = Self::affected(0);
        for object in objects {
            let serde_json::Value::Object(fields) = object else {
                continue;
            };
            result.columns = fields.keys().cloned().collect();
            result
                .rows
                .push(fields.into_values().map(Value::from).collect());
        }
        result
    }
}
