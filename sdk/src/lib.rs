//! Write Andon plugins in Rust.
//!
//! A plugin is a set of handlers, which [`handlers!`] subscribes to events. A handler takes the
//! event's data, decoded from JSON into the type of its first parameter, and a [`Context`]. If it
//! fails with `?`, the event is retried. If it returns [`reject`], the event becomes a dead letter.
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
mod decode;
mod error;
mod event_id;
mod export;
pub mod http;
mod mail;
mod outgoing;
mod plugin;
pub mod redis;
mod selector;
mod settings;
pub mod sql;
#[cfg(not(target_family = "wasm"))]
pub mod test;

pub use alert::{Alert, AlertReport, Level};
pub use context::Context;
pub use error::{Error, OrReject, Result, defer, reject, retry};
pub use event_id::EventId;
pub use mail::Mail;
pub use outgoing::Outgoing;
pub use plugin::Plugin;
pub use selector::{Module, Recheck, Selector, Timer};
pub use settings::setting;
pub use wit::andon::plugin::host::Level as LogLevel;

// The host's functions exist only in WebAssembly. Elsewhere the test kit provides them.
#[cfg(not(target_family = "wasm"))]
use self::test::imports;
#[cfg(target_family = "wasm")]
use self::wit::andon::plugin as imports;

/// What most plugins need, for `use andon_sdk::prelude::*`.
pub mod prelude {
    pub use std::time::Duration;

    pub use serde::{Deserialize, Serialize};
    pub use serde_json::{Value, json};

    #[cfg(not(target_family = "wasm"))]
    pub use crate::test;
    pub use crate::{
        Alert, AlertReport, Context, EventId, Level, LogLevel, Mail, Module, OrReject, Outgoing,
        Recheck, Result, Timer, defer, handlers, http, redis, reject, retry, sql, sql::Decimal,
    };
}

/// The bindings of `plugin.wit`. They are public only because [`handlers!`] expands to use them.
#[doc(hidden)]
pub mod wit {
    wit_bindgen::generate!({
        pub_export_macro: true,
        additional_derives: [PartialEq],
        default_bindings_module: "andon_sdk::wit",
    });
}
