//! Switches, which turn an event ID off or mute an alert name.

use andon_model::Name;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use super::{
    list::list_schema,
    schema::{integer_or_string, string_integer_or_null},
};

/// Give either `event_id` or `alert`.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Flip {
    pub on: bool,
    #[schema(schema_with = string_integer_or_null)]
    pub tenant: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(schema_with = integer_or_string)]
    pub event_id: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, nullable = false)]
    pub alert: Option<Name>,
    pub by: Option<String>,
    #[serde(default)]
    pub why: String,
}

/// A switch that is off.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct SwitchItem {
    #[schema(value_type = Option<String>)]
    pub alert: Option<Name>,
    #[schema(value_type = Option<u64>)]
    pub event_id: Option<u32>,
    /// Null for every tenant.
    #[schema(value_type = Option<String>)]
    pub tenant: Option<Name>,
}

list_schema!(Switches of #[schema(inline)] SwitchItem);
