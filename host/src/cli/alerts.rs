//! `andon alerts`

use anyhow::Result;
use clap::{Args, Subcommand};
use serde::Serialize;

use super::{
    client::Client,
    output::{Fields, Table, print, print_fields},
};
use crate::api::types::Note;

#[derive(Args)]
#[command(args_conflicts_with_subcommands = true)]
pub(super) struct Alerts {
    #[command(subcommand)]
    verb: Option<Verb>,
    #[command(flatten)]
    list: List,
}

#[derive(Subcommand)]
enum Verb {
    /// List alerts, oldest first
    List(List),
    /// Show one, with each message that was sent about it
    Show { id: u64 },
    /// Clear open alerts
    Clear {
        #[arg(required = true)]
        ids: Vec<u64>,
        #[command(flatten)]
        note: Note,
    },
}

#[derive(Args, Serialize)]
struct List {
    /// Which alerts
    #[arg(long, default_value = "open", value_parser = ["open", "cleared", "notice"])]
    status: String,
    /// Only those that this plugin raised
    #[arg(long)]
    plugin: Option<String>,
    /// Only this tenant's
    #[arg(long)]
    tenant: Option<String>,
    /// Show at most this many
    #[arg(long)]
    #[serde(skip)]
    limit: Option<usize>,
}

impl Alerts {
    pub(super) async fn run(self, client: &Client) -> Result<()> {
        match self.verb.unwrap_or(Verb::List(self.list)) {
            Verb::List(list) => {
                let mut columns = vec![
                    "id",
                    "raised_at",
                    "level",
                    "plugin",
                    "tenant",
                    "key",
                    "name",
                    "text",
                ];
                if list.status == "cleared" {
                    columns.push("cleared_by");
                }
                client
                    .list("alerts", &list, list.limit, &columns, "no such alerts")
                    .await
            }
            Verb::Show { id } => {
                client
                    .report(client.get(&["alerts", &id.to_string()]), show)
                    .await
            }
            Verb::Clear { ids, note } => {
                for id in ids {
                    let request = client
                        .post(&["alerts", &id.to_string(), "clear"])
                        .json(&note);
                    client
                        .report(request, |alert| {
                            print(format_args!("cleared {id}, {}", alert.text("name")))
                        })
                        .await?;
                }
                Ok(())
            }
        }
    }
}

fn show(alert: Fields) -> Result<()> {
    let names = [
        "id",
        "status",
        "level",
        "plugin",
        "tenant",
        "key",
        "name",
        "text",
        "to",
        "data",
        "raised_at",
        "updated_at",
        "cleared_at",
        "cleared_by",
    ];
    print_fields(&alert, &names)?;
    print("")?;
    match &*alert.list("sends")? {
        [] => print("no channel has taken it up"),
        sends => Table::new(&["at", "plugin", "outcome", "attempts", "reason", "uid"]).print(sends),
    }
}
