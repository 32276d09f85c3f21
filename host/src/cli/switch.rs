//! `andon switch`

use andon_model::{EventId, Name};
use anyhow::Result;
use clap::{Args, Subcommand};
use serde_json::Value;

use super::{
    client::Client,
    output::{line, print, print_rows},
};
use crate::api::types::{Flip, List, Note, SwitchItem};

#[derive(Args)]
pub(super) struct Switch {
    #[command(subcommand)]
    verb: Option<Verb>,
}

#[derive(Subcommand)]
enum Verb {
    /// List what is off
    List,
    /// Turn an event ID off, so that it is recorded but neither handled nor relayed; or mute an
    /// alert name
    Off(Subject),
    /// Undo an `off`
    On(Subject),
}

#[derive(Args)]
struct Subject {
    /// An event ID, such as 1:1 or equipment.reading
    #[arg(
        value_name = "EVENT",
        required_unless_present = "alert",
        conflicts_with = "alert"
    )]
    event_id: Option<String>,
    /// An alert's name
    #[arg(long, value_name = "NAME")]
    alert: Option<Name>,
    /// Only for this tenant [default: for all]
    #[arg(long)]
    tenant: Option<String>,
    #[command(flatten)]
    note: Note,
}

impl Subject {
    fn flip(self, on: bool) -> Flip {
        Flip {
            on,
            tenant: self.tenant.map(Value::String),
            event_id: self.event_id.map(Value::String),
            alert: self.alert,
            by: self.note.by,
            why: self.note.why,
        }
    }
}

impl Switch {
    pub(super) async fn run(self, client: &Client) -> Result<()> {
        let request = match self.verb {
            None | Some(Verb::List) => client.get(&["switches"]),
            Some(Verb::Off(subject)) => client.post(&["switches"]).json(&subject.flip(false)),
            Some(Verb::On(subject)) => client.post(&["switches"]).json(&subject.flip(true)),
        };
        client.report(request, print_switches).await
    }
}

fn print_switches(switches: List<SwitchItem>) -> Result<()> {
    if switches.items.is_empty() {
        return print("nothing is off");
    }
    print_rows(switches.items.iter().map(row))
}

fn row(switch: &SwitchItem) -> Vec<String> {
    let what = match switch.event_id {
        Some(id) => format!("event {} is off", EventId(id)),
        None => format!("alert {} is muted", line(&switch.alert)),
    };
    let whom = match &switch.tenant {
        // It is quoted as JSON, so that the empty tenant can be seen.
        Some(tenant) => format!("for tenant {}", Value::from(tenant.as_str())),
        None => "for every tenant".to_owned(),
    };
    vec![what, whom]
}
