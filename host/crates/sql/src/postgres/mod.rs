//! The PostgreSQL client layer, which the pools and Andon's own store share.

mod connection;
mod errors;
mod session;
mod values;

pub(crate) use self::connection::Connection;
pub use self::{
    errors::{is_out_of_connections, is_transient},
    session::Session,
};
