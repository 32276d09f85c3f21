//! `andon switch`

use anyhow::Result;
use clap::{Args, Subcommand};
use reqwest::Method;
use serde::Serialize;

use super::{
    Client, Note,
    output::{Fields, print, print_rows},
};

#[derive(Args)]
pub(super) struct Switch {
    #[command(subcommand)]
    verb: Option<Verb>,
}

#[derive(Subcommand)]
enum Verb {
    /// List what is off
    List,
    /// Turn an event ID off, so that it is recorded but neither handled nor relayed; or mute an alert name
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
            None | Some(Verb::List) => client.request(Method::GET, &["switches"]),
            Some(Verb::Off(flip)) => client.request(Method::POST, &["switches"]).json(&flip),
            Some(Verb::On(flip)) => client
                .request(Method::POST, &["switches"])
                .json(&Flip { on: true, ..flip }),
        };
        let row = |switch: &Fields| {
            let what = match switch.raw("alert") {
                Some(_) => format!("alert {} is muted", switch.text("alert")),
                None => format!("event {} is off", switch.text("event_id")),
            };
            vec![
                what,
                switch
                    .raw("tenant")
                    .map_or("for every tenant".to_owned(), |tenant| {
                        format!("for tenant {tenant}")
                    }),
            ]
        };
        let report = client.report(request, |all| match &*all.list("items")? {
            [] => print("nothing is off"),
            switches => print_rows(switches.iter().map(row)),
        });
        report.await
    }
}
