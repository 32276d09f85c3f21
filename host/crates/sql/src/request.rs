//! What is asked of a connection, whichever database it leads to.

use crate::Value;

#[derive(Clone, Copy)]
pub(crate) enum Request<'a> {
    /// A plugin's statement. It begins a transaction, unless one is open.
    InTransaction {
        statement: &'a str,
        params: &'a [Value],
        max_rows: usize,
    },
    /// One of the host's own queries, which leaves no transaction open.
    Select { statement: &'a str, max_rows: usize },
    /// One of the host's own changes, which is committed at once.
    Execute { statement: &'a str },
}
