//! `sql`: statements on the databases in `allow_sql`, each database's in one transaction.

use andon_sql::{Rows, Value};

use super::Guest;
use crate::bindings::sql::{self as wit, Error};

impl wit::Host for Guest {
    async fn run(
        &mut self,
        database: String,
        statement: String,
        params: Vec<wit::Value>,
    ) -> wasmtime::Result<Result<wit::Rows, Error>> {
        let Some((name, pool)) = self.grants.databases.get_key_value(database.as_str()) else {
            return Ok(Err(Error::Denied(format!(
                "{database:.100} is not in this plugin's allow_sql"
            ))));
        };
        let transactions = &mut self.transactions;
        if let Some(fault) = &transactions.fault {
            return Ok(Err(Error::Failed(format!(
                "an earlier statement failed: {fault}"
            ))));
        }
        let found = transactions.open.iter().position(|(open, _)| open == name);
        let index = found.unwrap_or(transactions.open.len());
        if found.is_none() {
            // Waiting for a connection is not charged, unless the call holds another. Two such
            // calls could wait for each other, and only their time limits would end that.
            let transaction = if transactions.open.is_empty() {
                self.meter.wait_uncharged(pool.begin()).await
            } else {
                pool.begin().await
            };
            transactions.open.push((name.clone(), transaction));
            self.memory.connections_held = transactions.open.len();
        }

        let params: Vec<_> = params.into_iter().map(Value::from).collect();
        let (_, transaction) = &mut transactions.open[index];
        match transaction.run(&statement, &params).await {
            Ok(rows) => Ok(Ok(rows.into())),
            Err(fault) => {
                let reason = format!("{name}: {fault}");
                let error = if fault.may_pass() {
                    Error::Failed(reason)
                } else {
                    Error::Refused(reason)
                };
                transactions.fault = Some(fault);
                Ok(Err(error))
            }
        }
    }
}

impl From<Rows> for wit::Rows {
    fn from(result: Rows) -> Self {
        let convert_row = |row: Vec<Value>| row.into_iter().map(Into::into).collect();
        Self {
            columns: result.columns,
            rows: result.rows.into_iter().map(convert_row).collect(),
            affected: result.affected,
        }
    }
}

macro_rules! convert {
    ($($from:ty => $to:ty),*) => {$(
        impl From<$from> for $to {
            fn from(value: $from) -> Self {
                type From = $from;
                match value {
                    From::Null => Self::Null,
                    From::Boolean(flag) => Self::Boolean(flag),
                    From::Integer(number) => Self::Integer(number),
                    From::Float(number) => Self::Float(number),
                    From::Decimal(digits) => Self::Decimal(digits),
                    From::Text(text) => Self::Text(text),
                    From::Bytes(bytes) => Self::Bytes(bytes),
                    From::Json(json) => Self::Json(json),
                }
            }
        }
    )*};
}
convert!(wit::Value => Value, Value => wit::Value);
