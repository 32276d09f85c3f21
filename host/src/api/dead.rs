//! `/v1/dead`: lists, shows, replays and discards dead letters.

use std::{sync::Arc, time::Duration};

use anyhow::Context;
use axum::{
    Json,
    extract::{Path, State, rejection::PathRejection},
    http::StatusCode,
};
use base64::prelude::*;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json, value::RawValue};

use super::{
    App, Refusal,
    audit::Note,
    reply::{Answer, Ask, List, Query, page},
    trace::EventItem,
};
use crate::{
    config::{Rate, Span},
    event::{Name, now_ms, parse_time, rfc3339},
    host::Host,
    printable::Printable,
    replay::{self, Action},
    store::{Cause, DeadFilter, DeadLetter, Page, Payload, Seq},
};

const DEFAULT_RATE: Rate = Rate {
    interval: Duration::from_micros(200),
};

/// A list's query, and the body of a replay or a discard.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Choice {
    plugin: Option<Name>,
    cause: Option<Cause>,
    tenant: Option<Name>,
    key: Option<Name>,
    uid: Option<Name>,
    since: Option<String>,
    until: Option<String>,

    after: Seq,
    limit: Option<usize>,

    ids: Option<Vec<Seq>>,
    all: bool,
    dry_run: bool,
    by: Option<String>,
    why: String,
    rate: Option<Rate>,
    event: Option<Box<RawValue>>,
}

impl Choice {
    fn describe(&self) -> String {
        let Self {
            ids,
            plugin,
            cause,
            tenant,
            key,
            uid,
            since,
            until,
            ..
        } = self;
        let ids = ids.as_ref().map(|ids| &ids[..ids.len().min(100)]);
        let mut parts = json!({
            "ids": ids, "plugin": plugin, "cause": cause, "tenant": tenant, "key": key, "uid": uid, "since": since, "until": until,
        });
        let parts = parts
            .as_object_mut()
            .into_iter()
            .flatten()
            .filter(|(_, value)| !value.is_null());
        parts.fold("dead letters".to_owned(), |text, (name, value)| {
            format!("{text}, {name} {value}")
        })
    }

    fn filter(&self) -> Result<DeadFilter, Refusal> {
        let time = |text: &String| {
            let time_ms =
                parse_time(text).or_else(|| Some(now_ms() - text.parse::<Span>().ok()?.ms()));
            time_ms.ok_or_else(|| {
                Refusal::bad(format!(
                    "{text} is not a time such as 2027-01-02T03:04:05Z, or an age such as 2h"
                ))
            })
        };
        Ok(DeadFilter {
            ids: self.ids.clone(),
            plugin: self.plugin.clone(),
            cause: self.cause,
            tenant: self.tenant.clone(),
            key: self.key.clone(),
            uid: self.uid.clone(),
            since_ms: self.since.as_ref().map(time).transpose()?,
            until_ms: self.until.as_ref().map(time).transpose()?,
        })
    }
}

#[derive(Serialize)]
pub(super) struct DeadItem {
    id: Seq,
    uid: Option<Name>,
    event_id: Option<u32>,
    tenant: Option<Name>,
    key: Option<Name>,
    plugin: Option<Name>,
    version: Option<String>,
    cause: Cause,
    reason: String,
    attempts: usize,
    at: String,
}

impl From<&DeadLetter> for DeadItem {
    fn from(letter: &DeadLetter) -> Self {
        let event = letter.event();
        Self {
            id: letter.id,
            uid: event.map(|event| event.uid.clone()),
            event_id: event.map(|event| event.id.0),
            tenant: event.map(|event| event.tenant.clone()),
            key: event.and_then(|event| event.key.clone()),
            plugin: letter.plugin.clone(),
            version: letter.version.map(|version| version.to_string()),
            cause: letter.failure.cause,
            reason: letter.failure.reason.clone(),
            attempts: letter.attempts_ms.len(),
            at: rfc3339(letter.at_ms),
        }
    }
}

#[derive(Serialize)]
pub(super) struct DeadDetail {
    #[serde(flatten)]
    item: DeadItem,
    attempted_at: Vec<String>,
    backtrace: Option<String>,
    event: Option<EventItem>,
    /// For a message that could not be read.
    message: Option<Value>,
}

pub(super) async fn list(State(host): App, Query(choice): Query<Choice>) -> Answer<List<DeadItem>> {
    let filter = choice.filter()?;
    let list = host.pipeline.store.blocking(move |store| {
        let search = store.search_dead(filter)?;
        let read = |last: Option<&DeadLetter>, rows| {
            store.dead(
                &search,
                Page {
                    after: last.map_or(choice.after, |letter| letter.id),
                    rows,
                },
            )
        };
        page(
            choice.limit,
            read,
            |letter| letter.id.to_string(),
            |letter| DeadItem::from(&letter),
        )
    });
    Ok(Json(list.await?))
}

pub(super) async fn groups(State(host): App) -> Answer<List<Value>> {
    let counts = host.pipeline.store.blocking(|store| store.counts()).await?;
    let group =
        |(plugin, cause, count)| json!({ "plugin": plugin, "cause": cause, "count": count });
    Ok(Json(List {
        items: counts.dead_groups().map(group).collect(),
        next: None,
    }))
}

pub(super) async fn show(
    State(host): App,
    id: Result<Path<Seq>, PathRejection>,
) -> Answer<DeadDetail> {
    let Path(id) = id?;
    let found = host
        .pipeline
        .store
        .blocking(move |store| store.dead_letter(id))
        .await?;
    let letter = found.ok_or_else(|| {
        Refusal::new(
            StatusCode::NOT_FOUND,
            format!("there is no dead letter {id}"),
        )
    })?;
    let message = match &letter.payload {
        Payload::Event(_) => None,
        Payload::Unreadable(body) => Some(json!({
            "body": str::from_utf8(&body.bytes).ok(),
            "body_base64": BASE64_STANDARD.encode(&body.bytes),
            "content_type": body.content_type,
            "content_encoding": body.content_encoding,
            "message_id": body.message_id,
            "exchange": body.exchange,
            "routing_key": body.routing_key,
        })),
    };
    Ok(Json(DeadDetail {
        item: DeadItem::from(&letter),
        attempted_at: letter.attempts_ms.iter().copied().map(rfc3339).collect(),
        event: letter.event().map(|event| EventItem::from(&**event)),
        backtrace: letter.failure.backtrace,
        message,
    }))
}

pub(super) async fn replay(State(host): App, Ask(choice): Ask<Choice>) -> Answer<Value> {
    if choice.event.is_some() && choice.ids.as_ref().is_none_or(|ids| ids.len() != 1) {
        return Err(Refusal::bad(
            "a corrected event replaces one dead letter: give exactly one id",
        ));
    }
    let corrected = choice
        .event
        .as_ref()
        .map(|json| {
            host.config()
                .envelope
                .decode_text(json.get(), None, now_ms())
        })
        .transpose();
    let corrected = corrected
        .context("the corrected event")
        .map_err(Refusal::bad)?
        .map(Box::new);
    let action = Action::Replay {
        rate: choice.rate.unwrap_or(DEFAULT_RATE),
        corrected,
    };
    act(host, choice, action, "replayed").await
}

pub(super) async fn discard(State(host): App, Ask(choice): Ask<Choice>) -> Answer<Value> {
    act(host, choice, Action::Discard, "discarded").await
}

async fn act(host: Arc<Host>, choice: Choice, action: Action, done: &'static str) -> Answer<Value> {
    if choice.after != 0 || choice.limit.is_some() {
        return Err(Refusal::bad(
            "after and limit are for lists; choose with ids or a filter",
        ));
    }
    let (filter, dry_run) = (choice.filter()?, choice.dry_run);
    if filter == DeadFilter::default() && !choice.all {
        return Err(Refusal::bad(
            "say which dead letters: ids, a filter such as plugin, or all",
        ));
    }
    if let Some(plugin) = filter
        .plugin
        .as_ref()
        .filter(|plugin| !plugin.is_empty() && !host.plugins.exists(plugin))
    {
        return Err(Refusal::no_plugin(plugin));
    }
    let verb = if matches!(action, Action::Discard) {
        "discard"
    } else {
        "replay"
    };
    let deed = Note {
        by: choice.by.clone(),
        why: choice.why.clone(),
    }
    .deed(verb, choice.describe())?;
    let (by, why) = (deed.by.clone(), deed.why.clone());
    let request = replay::Request {
        action,
        filter,
        dry_run,
        deed,
    };

    // In a task of its own, so that a caller who hangs up stops it between pages and not within one.
    let abandoned = host.stopping.child_token();
    let _hung_up = abandoned.clone().drop_guard();
    let task = tokio::spawn(async move {
        host.loaded.cancelled().await;
        let tally = replay::run(&host, request, || abandoned.is_cancelled()).await?;
        if !dry_run {
            tracing::info!(why, "{} {done} {} dead letters", Printable(&by), tally.done);
        }
        if abandoned.is_cancelled() {
            return Err(Refusal::unavailable(format!(
                "the host is stopping; {} were {done} so far",
                tally.done
            )));
        }
        let mut answer = json!({ done: tally.done, "skipped": tally.skipped, "dry_run": dry_run });
        if tally.switched_off > 0 {
            answer["switched_off"] = tally.switched_off.into();
        }
        Ok(Json(answer))
    });
    task.await.context("the host is stopping")?
}
