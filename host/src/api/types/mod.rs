//! The API's requests and answers. The handlers and the CLI share them, and the OpenAPI document
//! is generated from them.
//!
//! The doc comments of these types and of their fields are published in that document. Fields
//! appear in an answer in the order in which they are declared.

mod alerts;
mod audit;
mod dead;
mod error;
mod event;
mod fields;
mod list;
mod plugins;
mod publish;
mod schema;
mod state;
mod status;
mod switches;
mod trace;

pub(super) use self::schema::PluginCommandSchema;
pub use self::{
    alerts::*, audit::*, dead::*, error::*, event::*, fields::*, list::*, plugins::*, publish::*,
    state::*, status::*, switches::*, trace::*,
};
