//! `andon alerts`

use andon_model::{AlertStatus, Name};
use anyhow::Result;
use clap::{Args, Subcommand};

use super::{
    client::Client,
    output::{Column, Table, cell, line, print, print_fields, text},
};
use crate::api::types::{AlertItem, AlertQuery, Note, SendItem};

const COLUMNS: &[Column<AlertItem>] = &[
    ("ID", |alert| cell(&alert.id)),
    ("RAISED AT", |alert| cell(&alert.raised_at)),
    ("LEVEL", |alert| cell(&alert.level)),
    ("PLUGIN", |alert| cell(&alert.plugin)),
    ("TENANT", |alert| cell(&alert.tenant)),
    ("KEY", |alert| cell(&alert.key)),
    ("NAME", |alert| cell(&alert.name)),
    ("TEXT", |alert| cell(&alert.text)),
];

const SEND_COLUMNS: &[Column<SendItem>] = &[
    ("AT", |send| cell(&send.at)),
    ("PLUGIN", |send| cell(&send.plugin)),
    ("OUTCOME", |send| cell(&send.outcome)),
    ("ATTEMPTS", |send| cell(&send.attempts)),
    ("REASON", |send| cell(&send.reason)),
    ("UID", |send| cell(&send.uid)),
];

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

#[derive(Args)]
struct List {
    /// Which alerts
    #[arg(long, default_value = "open", value_parser = ["open", "cleared", "notice"])]
    status: String,
    /// Only those that this plugin raised
    #[arg(long)]
    plugin: Option<Name>,
    /// Only this tenant's
    #[arg(long)]
    tenant: Option<Name>,
    /// Show at most this many
    #[arg(long)]
    limit: Option<usize>,
}

impl Alerts {
    pub(super) async fn run(self, client: &Client) -> Result<()> {
        match self.verb.unwrap_or(Verb::List(self.list)) {
            Verb::List(list) => {
                let query = AlertQuery {
                    status: serde_json::from_value(list.status.into())?,
                    plugin: list.plugin,
                    tenant: list.tenant,
                    ..AlertQuery::default()
                };
                let mut columns = COLUMNS.to_vec();
                if query.status == AlertStatus::Cleared {
                    columns.push(("CLEARED BY", |alert| cell(&alert.cleared_by)));
                }
                client
                    .list("alerts", &query, list.limit, &columns, "no such alerts")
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
                        .report(request, |alert: AlertItem| {
                            print(format_args!("cleared {id}, {}", line(&alert.name)))
                        })
                        .await?;
                }
                Ok(())
            }
        }
    }
}

fn show(alert: AlertItem) -> Result<()> {
    print_fields(&[
        ("id", text(&alert.id)),
        ("status", text(&alert.status)),
        ("level", text(&alert.level)),
        ("plugin", text(&alert.plugin)),
        ("tenant", text(&alert.tenant)),
        ("key", text(&alert.key)),
        ("name", text(&alert.name)),
        ("text", text(&alert.text)),
        ("to", text(&alert.to)),
        ("data", text(&alert.data)),
        ("raised at", text(&alert.raised_at)),
        ("updated at", text(&alert.updated_at)),
        ("cleared at", text(&alert.cleared_at)),
        ("cleared by", text(&alert.cleared_by)),
    ])?;
    print("")?;
    match alert.sends.as_deref().unwrap_or_default() {
        [] => print("no channel has taken it up"),
        sends => Table::new(SEND_COLUMNS).print(sends),
    }
}
