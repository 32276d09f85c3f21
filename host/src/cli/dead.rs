//! `andon dead`

use std::path::PathBuf;

use andon_model::{EventId, Name};
use anyhow::{Context, Result, ensure};
use clap::{Args, Subcommand};
use serde_json::value::RawValue;

use super::{
    client::Client,
    events_file::EventsFile,
    output::{Column, cell, print, print_fields, text},
};
use crate::api::types::{Choice, DeadItem, HostParsed, Note, Tally};

const COLUMNS: &[Column<DeadItem>] = &[
    ("ID", |letter| cell(&letter.id)),
    ("AT", |letter| cell(&letter.at)),
    ("PLUGIN", |letter| cell(&letter.plugin)),
    ("EVENT ID", |letter| {
        cell(&letter.event_id.map(|id| EventId(id).to_string()))
    }),
    ("UID", |letter| cell(&letter.uid)),
    ("KEY", |letter| cell(&letter.key)),
    ("ATTEMPTS", |letter| cell(&letter.attempts)),
    ("CAUSE", |letter| cell(&letter.cause)),
    ("REASON", |letter| cell(&letter.reason)),
];

#[derive(Subcommand)]
pub(super) enum Dead {
    /// List dead letters, oldest first
    List {
        #[command(flatten)]
        filter: Filter,
        /// Show at most this many
        #[arg(long)]
        limit: Option<usize>,
    },
    /// Show one whole, with its event and backtrace
    Show { id: u64 },
    /// Hand dead letters to their plugins again
    Replay {
        #[command(flatten)]
        selection: Selection,
        /// How fast, such as 100/s [default: 5000/s]
        #[arg(long)]
        rate: Option<String>,
        /// A file with the event to replay in place of the one dead letter chosen; - for standard
        /// input
        #[arg(long, value_name = "FILE")]
        corrected: Option<PathBuf>,
    },
    /// Delete dead letters for good
    Discard(Selection),
}

#[derive(Args)]
pub(super) struct Filter {
    /// Only this plugin's
    #[arg(long)]
    plugin: Option<Name>,
    /// Only with this cause: retry, reject, trap, timeout, limit, unhandled, unreadable, unroutable
    /// or broker
    #[arg(long)]
    cause: Option<String>,
    /// Only this tenant's
    #[arg(long)]
    tenant: Option<Name>,
    /// Only this key's
    #[arg(long)]
    key: Option<Name>,
    /// Only this event's
    #[arg(long)]
    uid: Option<Name>,
    /// Only those that died at or after this RFC 3339 time, or this long ago (2h)
    #[arg(long, value_name = "TIME")]
    since: Option<String>,
    /// Only those that died before this
    #[arg(long, value_name = "TIME")]
    until: Option<String>,
}

#[derive(Args)]
pub(super) struct Selection {
    /// Dead letters by id
    ids: Vec<u64>,
    #[command(flatten)]
    filter: Filter,
    /// Every dead letter
    #[arg(long)]
    all: bool,
    /// Only count them
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    note: Note,
}

impl From<Filter> for Choice {
    fn from(filter: Filter) -> Self {
        Self {
            plugin: filter.plugin,
            cause: filter.cause.map(HostParsed::Text),
            tenant: filter.tenant,
            key: filter.key,
            uid: filter.uid,
            since: filter.since,
            until: filter.until,
            ..Self::default()
        }
    }
}

impl From<Selection> for Choice {
    fn from(selection: Selection) -> Self {
        Self {
            ids: Some(selection.ids).filter(|ids| !ids.is_empty()),
            all: selection.all,
            dry_run: selection.dry_run,
            by: selection.note.by,
            why: selection.note.why,
            ..selection.filter.into()
        }
    }
}

impl Dead {
    pub(super) async fn run(self, client: &Client) -> Result<()> {
        match self {
            Self::List { filter, limit } => {
                let query = Choice::from(filter);
                client
                    .list("dead", &query, limit, COLUMNS, "no dead letters")
                    .await
            }
            Self::Show { id } => {
                client
                    .report(client.get(&["dead", &id.to_string()]), show)
                    .await
            }
            Self::Replay {
                selection,
                rate,
                corrected,
            } => {
                let choice = Choice {
                    rate: rate.map(HostParsed::Text),
                    event: corrected.map(one_event).transpose()?,
                    ..selection.into()
                };
                post(client, "replay", choice).await
            }
            Self::Discard(selection) => post(client, "discard", selection.into()).await,
        }
    }
}

async fn post(client: &Client, verb: &str, choice: Choice) -> Result<()> {
    let request = client.post(&["dead", verb]).json(&choice);
    client.report(request, print_tally).await
}

fn print_tally(tally: Tally) -> Result<()> {
    let would = if tally.dry_run { "would be " } else { "" };
    if let Some(count) = tally.replayed {
        print(format_args!("{count} {would}replayed"))?;
    }
    if let Some(count) = tally.discarded {
        print(format_args!("{count} {would}discarded"))?;
    }
    let switched_off = tally.switched_off;
    let others = tally.skipped.saturating_sub(switched_off);
    if switched_off > 0 {
        print(format_args!(
            "{switched_off} skipped: the event is switched off"
        ))?;
    }
    if others > 0 {
        print(format_args!(
            "{others} skipped: still unreadable, or no plugin subscribes"
        ))?;
    }
    Ok(())
}

fn one_event(path: PathBuf) -> Result<Box<RawValue>> {
    let mut file = EventsFile::open(&path)?;
    let (_line, event) = file
        .next()?
        .with_context(|| format!("{} holds no event", path.display()))?;
    let event = event.to_owned();
    ensure!(
        file.next()?.is_none(),
        "{} holds more than one event",
        path.display()
    );
    Ok(RawValue::from_string(event)?)
}

fn show(letter: DeadItem) -> Result<()> {
    print_fields(&[
        ("id", text(&letter.id)),
        ("at", text(&letter.at)),
        ("plugin", text(&letter.plugin)),
        ("version", text(&letter.version)),
        ("cause", text(&letter.cause)),
        ("reason", text(&letter.reason)),
        ("attempted at", text(&letter.attempted_at)),
        ("event", text(&letter.event)),
        ("message", text(&letter.message)),
        ("backtrace", text(&letter.backtrace)),
    ])
}
