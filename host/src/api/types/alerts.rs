//! Alerts, and the messages that were sent about them.

use andon_model::{
    AlertLevel, AlertReport, AlertRow, AlertStatus, Name, SendOutcome, SendResult, rfc3339,
};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use utoipa::{IntoParams, ToSchema, openapi::ObjectBuilder};

use super::{list::list_schema, schema::variants_of};

#[derive(Default, Serialize, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct AlertQuery {
    #[param(schema_with = status_with_default)]
    pub status: AlertStatus,
    #[param(value_type = Option<String>)]
    pub plugin: Option<Name>,
    #[param(value_type = Option<String>)]
    pub tenant: Option<Name>,
    #[serde(skip_serializing)]
    pub after: u64,
    #[serde(skip_serializing)]
    pub limit: Option<usize>,
}

fn status_with_default() -> ObjectBuilder {
    variants_of::<AlertStatus>().default(serde_json::to_value(AlertStatus::default()).ok())
}

#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Alert)]
pub struct AlertItem {
    pub id: u64,
    pub uid: String,
    pub plugin: String,
    pub tenant: String,
    #[schema(required)]
    pub key: Option<String>,
    pub name: String,
    #[schema(schema_with = variants_of::<AlertLevel>)]
    pub level: AlertLevel,
    pub text: String,
    pub to: Vec<String>,
    #[schema(value_type = Value)]
    pub data: Box<RawValue>,
    #[schema(schema_with = variants_of::<AlertStatus>)]
    pub status: AlertStatus,
    #[schema(format = DateTime)]
    pub raised_at: String,
    #[schema(format = DateTime)]
    pub updated_at: String,
    pub cleared_at: Option<String>,
    pub cleared_by: Option<String>,
    /// Only where one alert is asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(inline, nullable = false)]
    pub sends: Option<Vec<SendItem>>,
}

list_schema!(Alerts of AlertItem);

impl From<AlertRow> for AlertItem {
    fn from(AlertRow { id, alert, .. }: AlertRow) -> Self {
        // Every field is named, so that one which plugins gain cannot be left out of the API.
        let AlertReport {
            uid,
            plugin,
            tenant,
            key,
            name,
            level,
            text,
            to,
            data,
            status,
            raised_at,
            updated_at,
            cleared_at,
            cleared_by,
        } = alert.into();
        Self {
            id,
            uid: uid.into(),
            plugin: plugin.into(),
            tenant: tenant.into(),
            key: key.map(String::from),
            name: name.into(),
            level,
            text,
            to,
            data,
            status,
            raised_at,
            updated_at,
            cleared_at,
            cleared_by,
            sends: None,
        }
    }
}

/// One message about an alert, through one channel.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct SendItem {
    #[schema(format = DateTime)]
    pub at: String,
    pub attempts: u32,
    #[schema(schema_with = variants_of::<SendOutcome>)]
    pub outcome: SendOutcome,
    pub plugin: String,
    pub reason: Option<String>,
    /// The event whose trace has every attempt.
    pub uid: Option<String>,
}

impl From<(Name, SendResult)> for SendItem {
    fn from((plugin, send): (Name, SendResult)) -> Self {
        Self {
            at: rfc3339(send.at_ms),
            attempts: send.attempt,
            outcome: send.outcome,
            plugin: plugin.into(),
            reason: send.reason,
            uid: send.uid.map(String::from),
        }
    }
}
