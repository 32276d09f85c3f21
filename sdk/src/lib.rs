//! Write Andon plugins in Rust.
//!
//! A handler's parameter type is its decoder, `?` retries, and [`reject`] gives up.
//!
//! ```
//! use andon_sdk::prelude::*;
//!
//! #[derive(Deserialize)]
//! struct Pieces {
//!     good: u64,
//! }
//!
//! fn on_pieces(pieces: Pieces, cx: &mut Context) -> Result {
//!     cx.update("total", |total: &mut u64| *total += pieces.good)?;
//!     Ok(())
//! }
//!
//! handlers! { EventId::new(2, 2) => on_pieces }
//!
//! let run = test::deliver(on_pieces, "order-7", json!({ "good": 12 }));
//! assert_eq!(run.state("total"), Some(12));
//! ```

mod alert;
mod context;
mod data;
mod error;
pub mod http;
mod mail;
mod misfit;
mod outgoing;
mod plugin;
pub mod redis;
pub mod sql;
#[cfg(not(target_family = "wasm"))]
pub mod test;

pub use alert::{Alert, AlertReport, Level};
pub use context::{Context, setting};
pub use error::{Error, OrReject, Result, defer, reject, retry};
pub use mail::Mail;
pub use outgoing::Outgoing;
pub use plugin::{EventId, Module, Plugin, Recheck, Selector, Timer};
pub use wit::andon::plugin::host::Level as LogLevel;

#[cfg(not(target_family = "wasm"))]
use self::test::imports;
#[cfg(target_family = "wasm")]
use self::wit::andon::plugin as imports;

pub mod prelude {
    pub use std::time::Duration;

    pub use serde::{Deserialize, Serialize};
    pub use serde_json::{Value, json};

    #[cfg(not(target_family = "wasm"))]
    pub use crate::test;
    pub use crate::{
        Alert, AlertReport, Context, EventId, Level, LogLevel, Mail, Module, OrReject, Outgoing, Recheck, Result,
        Timer, defer, handlers, http, redis, reject, retry, sql, sql::Decimal,
    };
}

#[doc(hidden)]
pub mod wit {
    wit_bindgen::generate!({ pub_export_macro: true, additional_derives: [PartialEq], default_bindings_module: "andon_sdk::wit" });
}
