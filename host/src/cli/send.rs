//! `andon send`

use std::{
    io::{Read, Seek, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Error, Result, anyhow, ensure};
use clap::Args;
use indicatif::{ProgressBar, ProgressStyle};
use reqwest::Method;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::{
    Client,
    client::Refused,
    events_file::EventsFile,
    output::{Table, print},
};
use crate::{event::describe_json_error, printable::Printable};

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

#[derive(Args, Serialize)]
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

#[derive(Default, Deserialize, Serialize)]
struct Sent {
    accepted: usize,
    duplicates: usize,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    results: Vec<Box<RawValue>>,
}

/// One request's worth of a file.
struct Part {
    first_line: usize,
    events: usize,
    bytes: usize,
}

impl Send {
    pub(super) async fn run(mut self, client: &Client) -> Result<()> {
        let Some(path) = &self.file else {
            let request = client
                .request(Method::POST, &["events"])
                .query(&[("wait", self.wait)])
                .body(self.envelope()?);
            let report = client.report(request, |sent| {
                let what = if sent.text("duplicates") == "0" {
                    "accepted"
                } else {
                    "already seen, so dropped:"
                };
                print(format_args!("{what} {}", sent.text("uids")))?;
                Table::new(&["plugin", "outcome", "reason"]).print(&sent.list("results")?)
            });
            return report.await.map_err(|error| at_event(error, |_| None));
        };
        let sent = self.send_file(path, client).await?;
        if client.json {
            return print(serde_json::to_string(&sent)?);
        }
        let results = sent
            .results
            .iter()
            .map(|result| serde_json::from_str(result.get()))
            .collect::<Result<Vec<_>, _>>()?;
        Table::new(&["uid", "plugin", "outcome", "reason"]).print(&results)?;
        print(format_args!(
            "{} accepted, {} duplicates",
            sent.accepted, sent.duplicates
        ))
    }

    fn envelope(&mut self) -> Result<String> {
        #[derive(Serialize)]
        struct Envelope<'a> {
            #[serde(flatten)]
            event: &'a OneEvent,
            data: Option<Box<RawValue>>,
        }

        let data = self.data.take().or(self.data_option.take());
        if let Some(whole) = self
            .event
            .event_id
            .take_if(|text| text.trim_start().starts_with(['{', '[']))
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
            return Ok(whole);
        }
        let data = data
            .map(RawValue::from_string)
            .transpose()
            .map_err(|error| anyhow!("the data: {}", describe_json_error(&error)))?;
        self.event
            .uid
            .get_or_insert_with(|| uuid::Uuid::new_v4().to_string());
        Ok(serde_json::to_string(&Envelope {
            event: &self.event,
            data,
        })?)
    }

    /// The host checks the whole file first, so a fault on its last line leaves nothing half sent.
    async fn send_file(&self, path: &Path, client: &Client) -> Result<Sent> {
        let post = |query, body: Vec<u8>| {
            client.send(
                client
                    .request(Method::POST, &["events"])
                    .query(&[query])
                    .body(body),
            )
        };
        let bar = ProgressBar::no_length().with_style(ProgressStyle::with_template(
            "checking {spinner} {human_pos} events",
        )?);
        let (mut file, mut spool, mut parts) =
            (EventsFile::open(path)?, tempfile::tempfile()?, Vec::new());
        loop {
            let (mut body, mut lines) = (Vec::new(), Vec::new());
            while body.len() < REQUEST_BYTES
                && let Some((line, json)) = file.next().context("nothing was sent")?
            {
                writeln!(body, "{json}")?;
                lines.push(line);
            }
            let Some(&first_line) = lines.first() else {
                break;
            };
            spool
                .write_all(&body)
                .context("cannot write to the temporary folder")?;
            parts.push(Part {
                first_line,
                events: lines.len(),
                bytes: body.len(),
            });
            let place = |index: usize| lines.get(index).map(|line| file.place(*line));
            post(("dry_run", true), body)
                .await
                .map_err(|error| at_event(error, place))
                .context("nothing was sent")?;
            bar.inc(lines.len() as u64);
        }

        ensure!(!parts.is_empty(), "{} holds no events", path.display());
        bar.set_length(bar.position());
        bar.reset();
        bar.set_style(ProgressStyle::with_template(
            "sending {wide_bar} {human_pos}/{human_len} events, {eta} left",
        )?);
        spool.rewind()?;
        let mut total = Sent::default();
        for part in parts {
            let mut body = vec![0; part.bytes];
            spool.read_exact(&mut body)?;
            let answer = post(("wait", self.wait), body).await.with_context(|| {
                format!(
                    "only the events before {} are known to be in",
                    file.place(part.first_line)
                )
            })?;
            let sent: Sent = serde_json::from_str(&answer)?;
            (total.accepted, total.duplicates) = (
                total.accepted + sent.accepted,
                total.duplicates + sent.duplicates,
            );
            total.results.extend(sent.results);
            bar.inc(part.events as u64);
        }
        bar.finish_and_clear();
        Ok(total)
    }
}

/// Puts the event's place in the user's terms, where the host gave its place in the request.
fn at_event(error: Error, place: impl Fn(usize) -> Option<String>) -> Error {
    let Some(event) = error
        .downcast_ref::<Refused>()
        .and_then(|refused| refused.event.as_ref())
    else {
        return error;
    };
    let cause = anyhow!("{}", Printable(&event.error));
    place(event.index).into_iter().fold(cause, Error::context)
}
