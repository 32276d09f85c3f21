//! The values that a plugin keeps.

use andon_model::{Name, StateKey};
use axum::body::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use utoipa::{IntoParams, ToSchema};

use super::{fields::bytes_as_json, list::list_schema};

#[derive(Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct StateQuery {
    #[param(value_type = String)]
    pub plugin: Name,
    #[param(value_type = Option<String>)]
    pub tenant: Option<Name>,
    #[param(value_type = Option<String>)]
    pub key: Option<Name>,
    #[serde(skip_serializing)]
    pub after: Option<String>,
    #[serde(skip_serializing)]
    pub limit: Option<usize>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct StateItem {
    pub tenant: String,
    pub key: String,
    pub name: String,
    #[schema(value_type = Value)]
    pub value: Box<RawValue>,
}

list_schema!(States of #[schema(inline)] StateItem);

impl From<(StateKey, Bytes)> for StateItem {
    fn from((key, value): (StateKey, Bytes)) -> Self {
        Self {
            tenant: key.tenant.into(),
            key: key.key.into(),
            name: key.name.into(),
            value: bytes_as_json(&value),
        }
    }
}
