//! `andon send`

use std::{
    fs::File,
    io::{Read, Seek, Write},
    mem::take,
    path::{Path, PathBuf},
};

use andon_model::{Printable, describe_json_error};
use anyhow::{Context, Error, Result, anyhow, ensure};
use clap::Args;
use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;
use serde_json::value::RawValue;

use super::{
    client::Client,
    events_file::EventsFile,
    output::{Column, Table, cell, line, print},
};
use crate::api::types::{Envelope, ErrorBody, EventsQuery, Published, ResultItem};

const COLUMNS: &[Column<ResultItem>] = &[
    ("UID", |result| cell(&result.uid)),
    ("PLUGIN", |result| cell(&result.plugin)),
    ("OUTCOME", |result| cell(&result.outcome)),
    ("REASON", |result| cell(&result.reason)),
];

const REQUEST_BYTES: usize = 1 << 20;

#[derive(Args)]
pub(super) struct Send {
    #[command(flatten)]
    event: OneEvent,
    /// The event's data, as JSON
    #[arg(conflicts_with = "data_option")]
    data: Option<String>,
    /// The same as DATA
    #[arg(long = "data", value_name = "JSON")]
    data_option: Option<String>,
    /// A file of events, as JSON Lines or an array; - for standard input
    #[arg(long, short, conflicts_with_all = ["OneEvent", "data", "data_option"])]
    file: Option<PathBuf>,
    /// Wait until each plugin has tried each event, and show the outcomes
    #[arg(long, short)]
    wait: bool,
}

#[derive(Args, Default)]
struct OneEvent {
    /// An event ID such as 1:1 or equipment.reading, or a whole event as JSON
    #[arg(
        value_name = "EVENT",
        required_unless_present = "file",
        allow_negative_numbers = true
    )]
    event_id: Option<String>,
    /// The business object, which selects the state and the order
    #[arg(long)]
    key: Option<String>,
    /// The tenant that the event belongs to
    #[arg(long)]
    tenant: Option<String>,
    /// What a duplicate is recognised by [default: a new one]
    #[arg(long)]
    uid: Option<String>,
    /// Hold the event until this RFC 3339 time
    #[arg(long, value_name = "TIME")]
    deliver_at: Option<String>,
}

/// What came of a whole file.
#[derive(Default, Serialize)]
struct Sent {
    accepted: usize,
    duplicates: usize,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    results: Vec<ResultItem>,
}

/// A file's events, which the host has checked. They are kept, since standard input can be read
/// only once and a file may change.
struct Spool {
    file: File,
    parts: Vec<Part>,
}

/// One request's worth of a spool.
struct Part {
    first_line: usize,
    events: usize,
    bytes: usize,
}

impl Send {
    pub(super) async fn run(mut self, client: &Client) -> Result<()> {
        let Some(path) = &self.file else {
            let request = client
                .post(&["events"])
                .query(&self.query())
                .body(self.envelope()?);
            let reported = client.report(request, print_one).await;
            return reported.map_err(|error| at_event(error, |_| None));
        };
        let sent = self.send_file(path, client).await?;
        if client.json {
            return print(serde_json::to_string(&sent)?);
        }
        Table::new(COLUMNS).print(&sent.results)?;
        print(format_args!(
            "{} accepted, {} duplicates",
            sent.accepted, sent.duplicates
        ))
    }

    fn query(&self) -> EventsQuery {
        EventsQuery {
            wait: Some(self.wait.to_string()),
            dry_run: false,
        }
    }

    fn envelope(&mut self) -> Result<String> {
        let data = self.data.take().or(self.data_option.take());
        if let Some(text) = &self.event.event_id
            && text.trim_start().starts_with(['{', '['])
        {
            let OneEvent {
                key,
                tenant,
                uid,
                deliver_at,
                ..
            } = &self.event;
            ensure!(
                [key, tenant, uid, deliver_at, &data]
                    .iter()
                    .all(|part| part.is_none()),
                "a whole event takes no other fields beside it"
            );
            return Ok(text.clone());
        }
        let data = data
            .map(RawValue::from_string)
            .transpose()
            .map_err(|error| anyhow!("the data: {}", describe_json_error(&error)))?;
        let event = take(&mut self.event);
        let uid = event
            .uid
            .unwrap_or_else(|| uuid::Uuid::new_v4().to_string());
        Ok(serde_json::to_string(&Envelope {
            event_id: event.event_id.unwrap_or_default(),
            key: event.key,
            tenant: event.tenant,
            uid: Some(uid),
            deliver_at: event.deliver_at,
            data,
            ..Envelope::default()
        })?)
    }

    /// The host checks the whole file first, so a fault on its last line leaves nothing half sent.
    async fn send_file(&self, path: &Path, client: &Client) -> Result<Sent> {
        let checking = ProgressStyle::with_template("checking {spinner} {human_pos} events")?;
        let bar = ProgressBar::no_length().with_style(checking);
        let mut events = EventsFile::open(path)?;
        let mut spool = check_all(&mut events, client, &bar).await?;
        ensure!(
            !spool.parts.is_empty(),
            "{} holds no events",
            path.display()
        );

        bar.set_length(bar.position());
        bar.reset();
        bar.set_style(ProgressStyle::with_template(
            "sending {wide_bar} {human_pos}/{human_len} events, {eta} left",
        )?);
        spool.file.rewind()?;
        let mut total = Sent::default();
        for part in spool.parts {
            let mut body = vec![0; part.bytes];
            spool.file.read_exact(&mut body)?;
            let request = client.post(&["events"]).query(&self.query()).body(body);
            let answer = client.send(request).await.with_context(|| {
                let place = events.place(part.first_line);
                format!("only the events before {place} are known to be in")
            })?;
            let sent: Published = serde_json::from_str(&answer)?;
            total.accepted += sent.accepted;
            total.duplicates += sent.duplicates;
            total.results.extend(sent.results.unwrap_or_default());
            bar.inc(part.events as u64);
        }
        bar.finish_and_clear();
        Ok(total)
    }
}

/// Sends every event to the host as a dry run.
async fn check_all(events: &mut EventsFile, client: &Client, bar: &ProgressBar) -> Result<Spool> {
    let mut spool = Spool {
        file: tempfile::tempfile()?,
        parts: Vec::new(),
    };
    loop {
        let mut body = Vec::new();
        let mut lines = Vec::new();
        while body.len() < REQUEST_BYTES
            && let Some((line, json)) = events.next().context("nothing was sent")?
        {
            writeln!(body, "{json}")?;
            lines.push(line);
        }
        let Some(&first_line) = lines.first() else {
            return Ok(spool);
        };
        spool
            .file
            .write_all(&body)
            .context("cannot write to the temporary folder")?;
        spool.parts.push(Part {
            first_line,
            events: lines.len(),
            bytes: body.len(),
        });

        let request = client
            .post(&["events"])
            .query(&EventsQuery {
                wait: None,
                dry_run: true,
            })
            .body(body);
        if let Err(error) = client.send(request).await {
            let place = |index: usize| lines.get(index).map(|line| events.place(*line));
            return Err(at_event(error, place).context("nothing was sent"));
        }
        bar.inc(lines.len() as u64);
    }
}

fn print_one(sent: Published) -> Result<()> {
    let what = if sent.duplicates == 0 {
        "accepted"
    } else {
        "already seen, so dropped:"
    };
    print(format_args!("{what} {}", line(&sent.uids)))?;
    let without_uid = &COLUMNS[1..];
    Table::new(without_uid).print(&sent.results.unwrap_or_default())
}

/// Puts the event's place in the user's terms, where the host gave its place in the request.
fn at_event(error: Error, place: impl Fn(usize) -> Option<String>) -> Error {
    let Some(ErrorBody {
        event: Some(event), ..
    }) = error.downcast_ref()
    else {
        return error;
    };
    let cause = anyhow!("{}", Printable(&event.error));
    match place(event.index) {
        Some(place) => cause.context(place),
        None => cause,
    }
}
