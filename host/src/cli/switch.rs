//! `andon switch`

use anyhow::Result;
use clap::{Args, Subcommand};
use serde::Serialize;

use super::{
    client::Client,
    output::{Fields, print, print_rows},
};
use crate::api::types::Note;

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
    Off(Flip),
    /// Undo an `off`
    On(Flip),
}

#[derive(Args, Serialize)]
struct Flip {
    /// An event ID, such as 1:1 or equipment.reading
    #[arg(
        value_name = "EVENT",
        required_unless_present = "alert",
        conflicts_with = "alert"
    )]
    event_id: Option<String>,
    /// An alert's name
    #[arg(long, value_name = "NAME")]
    alert: Option<String>,
    /// Only for this tenant [default: for all]
    #[arg(long)]
    tenant: Option<String>,
    #[command(flatten)]
    #[serde(flatten)]
    note: Note,
    #[arg(skip)]
    on: bool,
}

impl Switch {
    pub(super) async fn run(self, client: &Client) -> Result<()> {
        let request = match self.verb {
            None | Some(Verb::List) => client.get(&["switches"]),
            Some(Verb::Off(flip)) => client.post(&["switches"]).json(&flip),
            Some(Verb::On(flip)) => client.post(&["switches"]).json(&Flip { on: true, ..flip }),
        };
        client.report(request, print_switches).await
    }
}

fn print_switches(list: Fields) -> Result<()> {
    let switches = list.list("items")?;
    if switches.is_empty() {
        return print("nothing is off");
    }
    print_rows(switches.iter().map(row))
}

fn row(switch: &Fields) -> Vec<String> {
    let what = if switch.has("alert") {
        format!("alert {} is muted", switch.text("alert"))
    } else {
        format!("event {} is off", switch.text("event_id"))
    };
    let whom = match switch.raw("tenant") {
        Some(tenant) => format!("for tenant {tenant}"),
        None => "for every tenant".to_owned(),
    };
    vec![what, whom]
}
