//! Tells what one of the driver's errors means for the caller.

use std::{error::Error as _, io};

use anyhow::Error;
use tokio_postgres::error::{Severity, SqlState};

use crate::{Fault, Unreachable};

impl From<tokio_postgres::Error> for Fault {
    fn from(error: tokio_postgres::Error) -> Self {
        let broken =
            error.is_closed() || error.source().is_some_and(|cause| cause.is::<io::Error>());
        match error.as_db_error() {
            Some(server) if server.parsed_severity() != Some(Severity::Error) => {
                Self::Lost(server.message().to_owned())
            }
            Some(server) => Self::from_server(
                server.code().code(),
                server.message(),
                *server.code() == SqlState::UNIQUE_VIOLATION,
            ),
            None if broken => Self::Lost(format!("{:#}", Error::from(error))),
            None => Self::Failed(format!("{:#}", Error::from(error))),
        }
    }
}

/// The error itself, or, if no server could be reached, the error of each.
fn each_failure(error: &Error) -> Vec<&Error> {
    match error.downcast_ref::<Unreachable>() {
        Some(unreachable) => unreachable.errors().collect(),
        None => vec![error],
    }
}

/// Whether a server is up, but has no connection to spare.
pub fn is_out_of_connections(error: &Error) -> bool {
    each_failure(error).iter().any(|failure| {
        let code = failure.downcast_ref().and_then(tokio_postgres::Error::code);
        code == Some(&SqlState::TOO_MANY_CONNECTIONS)
    })
}

/// Whether waiting may mend it, as it would not a wrong password or certificate.
pub fn is_transient(error: &Error) -> bool {
    each_failure(error)
        .iter()
        .flat_map(|failure| failure.chain())
        .any(|cause| {
            // A certificate that does not verify is invalid data.
            let is_network = cause
                .downcast_ref()
                .is_some_and(|io: &io::Error| io.kind() != io::ErrorKind::InvalidData);
            is_network || cause.downcast_ref().is_some_and(is_transient_refusal)
        })
}

fn is_transient_refusal(error: &tokio_postgres::Error) -> bool {
    /// PgBouncer gives one SQLSTATE for everything, so only its words tell a mistake in the URL.
    const POOLER_MISTAKES: [&str; 5] = [
        "authentication",
        "no such",
        "rejected",
        "SSL",
        "unsupported",
    ];
    let Some(refusal) = error.as_db_error() else {
        return error.is_closed();
    };
    let state = refusal.code().code();
    match state.get(..2) {
        Some("08") => !POOLER_MISTAKES
            .iter()
            .any(|words| refusal.message().contains(words)),
        // A deadlock; too many connections or too little memory; a lock, or a database that is
        // closed for now; a server that is starting or stopping.
        Some("40" | "53" | "55" | "57") => true,
        _ => *refusal.code() == SqlState::READ_ONLY_SQL_TRANSACTION,
    }
}
