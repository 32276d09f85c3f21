//! `andon dead`

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::{Args, Subcommand};
use serde::Serialize;
use serde_json::value::RawValue;

use super::{
    client::Client,
    events_file::EventsFile,
    output::{Fields, print, print_fields},
};
use crate::api::types::Note;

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
        choice: Choice,
        /// How fast, such as 100/s [default: 5000/s]
        #[arg(long)]
        rate: Option<String>,
        /// A file with the event to replay in place of the one dead letter chosen; - for standard
        /// input
        #[arg(long, value_name = "FILE")]
        corrected: Option<PathBuf>,
    },
    /// Delete dead letters for good
    Discard(Choice),
}

#[derive(Args, Serialize)]
pub(super) struct Filter {
    /// Only this plugin's
    #[arg(long)]
    plugin: Option<String>,
    /// Only with this cause: retry, reject, trap, timeout, limit, unhandled, unreadable, unroutable
    /// or broker
    #[arg(long)]
    cause: Option<String>,
    /// Only this tenant's
    #[arg(long)]
    tenant: Option<String>,
    /// Only this key's
    #[arg(long)]
    key: Option<String>,
    /// Only this event's
    #[arg(long)]
    uid: Option<String>,
    /// Only those that died at or after this RFC 3339 time, or this long ago (2h)
    #[arg(long, value_name = "TIME")]
    since: Option<String>,
    /// Only those that died before this
    #[arg(long, value_name = "TIME")]
    until: Option<String>,
}

#[derive(Args, Serialize)]
pub(super) struct Choice {
    /// Dead letters by id
    #[serde(skip_serializing_if = "Vec::is_empty")]
    ids: Vec<u64>,
    #[command(flatten)]
    #[serde(flatten)]
    filter: Filter,
    /// Every dead letter
    #[arg(long)]
    all: bool,
    /// Only count them
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    #[serde(flatten)]
    note: Note,
}

/// The body of a replay or a discard.
#[derive(Serialize)]
struct Body {
    #[serde(flatten)]
    choice: Choice,
    rate: Option<String>,
    event: Option<Box<RawValue>>,
}

impl Dead {
    pub(super) async fn run(self, client: &Client) -> Result<()> {
        match self {
            Self::List { filter, limit } => {
                let columns = [
                    "id", "at", "plugin", "event_id", "uid", "key", "attempts", "cause", "reason",
                ];
                client
                    .list("dead", &filter, limit, &columns, "no dead letters")
                    .await
            }
            Self::Show { id } => {
                client
                    .report(client.get(&["dead", &id.to_string()]), show)
                    .await
            }
            Self::Replay {
                choice,
                rate,
                corrected,
            } => {
                let event = corrected.map(one_event).transpose()?;
                let body = Body {
                    choice,
                    rate,
                    event,
                };
                post(client, "replay", "replayed", body).await
            }
            Self::Discard(choice) => {
                let body = Body {
                    choice,
                    rate: None,
                    event: None,
                };
                post(client, "discard", "discarded", body).await
            }
        }
    }
}

/// `done` is the verb's past participle, and the answer's field that has the count.
async fn post(client: &Client, verb: &str, done: &str, body: Body) -> Result<()> {
    let request = client.post(&["dead", verb]).json(&body);
    client
        .report(request, |tally| {
            print_tally(&tally, done, body.choice.dry_run)
        })
        .await
}

fn print_tally(tally: &Fields, done: &str, is_dry_run: bool) -> Result<()> {
    let would = if is_dry_run { "would be " } else { "" };
    print(format_args!("{} {would}{done}", tally.text(done)))?;
    let count = |name| tally.text(name).parse::<u64>().unwrap_or_default();
    let switched_off = count("switched_off");
    let others = count("skipped").saturating_sub(switched_off);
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

fn show(letter: Fields) -> Result<()> {
    let names = [
        "id",
        "at",
        "plugin",
        "version",
        "cause",
        "reason",
        "attempted_at",
        "event",
        "message",
        "backtrace",
    ];
    print_fields(&letter, &names)
}
