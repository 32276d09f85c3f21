//! As much of the host's clock and SQL types as the readers use. The real ones would bring in tokio and both database
//! clients.

pub struct Now {
    pub wall_ms: i64,
}

impl Now {
    pub fn read() -> Self {
        Self { wall_ms: 7 }
    }
}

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
