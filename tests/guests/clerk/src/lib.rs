//! Runs the statements and commands in the data's list `do`, and keeps the last answer as `answer`.

use andon_sdk::prelude::*;
use serde_json::value::RawValue;

#[derive(Deserialize)]
struct Script {
    r#do: Vec<Act>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Act {
    /// A database, a statement and its parameters.
    Sql(String, String, Vec<Param>),
    /// The same, going on if it fails.
    Careless(String, String),
    Redis(Vec<String>),
    Get(String),
    /// Emits 1:2, whose script is empty.
    Emit,
    /// Sets the state `large` to this many bytes.
    SetLarge(usize),
    /// Takes this many MiB of memory, until the call ends.
    Allocate(usize),
    Retry,
    Panic,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Param {
    Null,
    Bool(bool),
    Int(i64),
    Unsigned(u64),
    Float(f64),
    Decimal(Decimal),
    Text(String),
    Bytes(Vec<u8>),
    Json(Value),
}

impl From<Param> for sql::Value {
    fn from(param: Param) -> Self {
        match param {
            Param::Null => Self::Null,
            Param::Bool(flag) => flag.into(),
            Param::Int(number) => number.into(),
            Param::Unsigned(number) => number.into(),
            Param::Float(number) => number.into(),
            Param::Decimal(digits) => digits.into(),
            Param::Text(text) => text.into(),
            Param::Bytes(bytes) => bytes.into(),
            Param::Json(json) => json.into(),
        }
    }
}

fn perform(script: Script, cx: &mut Context) -> Result {
    let mut allocated: Vec<Vec<u8>> = Vec::new();
    for act in script.r#do {
        match act {
            Act::Sql(database, statement, params) => {
                let params: Vec<sql::Value> = params.into_iter().map(Into::into).collect();
                // As text, so that the test sees every digit.
                let rows = cx
                    .sql(&database)
                    .query::<Box<RawValue>>(&statement, params)?;
                cx.set("answer", &serde_json::to_string(&rows)?)?;
            }
            Act::Careless(database, statement) => drop(cx.sql(&database).execute(&statement, ())),
            Act::Redis(words) => {
                let reply = cx.redis("cache", words)?;
                cx.set(
                    "answer",
                    &reply.text().unwrap_or_else(|| format!("{reply:?}")),
                )?;
            }
            Act::Get(url) => drop(cx.http(http::Request::get(url))?),
            Act::Emit => cx.emit(EventId::new(1, 2), &json!({ "do": [] }))?,
            Act::SetLarge(bytes) => cx.set("large", &"x".repeat(bytes))?,
            Act::Allocate(mib) => {
                allocated.push(std::hint::black_box(Vec::with_capacity(mib << 20)))
            }
            Act::Retry => retry("not now")?,
            Act::Panic => panic!("the ledger is gone"),
        }
    }
    cx.update("calls", |calls: &mut u64| *calls += 1).map(drop)
}

handlers! { Module(1) => perform }
