//! As much of andon-sql's types as the statement reader uses. The real ones would bring in tokio
//! and both database clients.

#[derive(Clone, Copy, PartialEq)]
pub enum Dialect {
    Postgres,
    MySql,
}

pub enum Value {
    Null,
    Decimal(String),
}

#[derive(Debug)]
pub enum Fault {
    Refused(#[expect(dead_code, reason = "the reason is for people")] String),
}
