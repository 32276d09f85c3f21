//! `/v1/dead`: lists, shows, replays and discards dead letters.

use std::{sync::Arc, time::Duration};

use andon_engine::{ReplayAction, ReplayRequest};
use andon_model::{
    Cause, DeadFilter, DeadLetter, Decoded, Name, Page, Printable, Rate, Seq, Span, now_ms,
    parse_time,
};
use anyhow::Context;
use axum::{
    Json,
    extract::{Path, State},
};
use serde_json::json;

use super::{
    audit,
    error::{ApiError, JsonResult},
    extract::{JsonBody, NodeState, PathResult, Query},
    paging::read_page,
    types::{
        Choice, DeadGroup, DeadGroups, DeadItem, DeadLetters, HostParsed, List, Note, PageQuery,
        Tally,
    },
};
use crate::node::Node;

/// 5000 a second.
const DEFAULT_RATE: Rate = Rate {
    interval: Duration::from_micros(200),
};
const MAX_IDS_IN_AUDIT: usize = 100;

impl Choice {
    fn cause(&self) -> Option<Cause> {
        self.cause.as_ref().and_then(HostParsed::parsed)
    }

    /// Says which dead letters are chosen, for the audit list.
    fn describe(&self) -> String {
        let ids = self
            .ids
            .as_ref()
            .map(|ids| &ids[..ids.len().min(MAX_IDS_IN_AUDIT)]);
        let parts = [
            ("cause", json!(self.cause())),
            ("ids", json!(ids)),
            ("key", json!(self.key)),
            ("plugin", json!(self.plugin)),
            ("since", json!(self.since)),
            ("tenant", json!(self.tenant)),
            ("uid", json!(self.uid)),
            ("until", json!(self.until)),
        ];
        let mut text = "dead letters".to_owned();
        for (name, value) in parts {
            if !value.is_null() {
                text += &format!(", {name} {value}");
            }
        }
        text
    }

    fn filter(&self) -> Result<DeadFilter, ApiError> {
        Ok(DeadFilter {
            ids: self.ids.clone(),
            plugin: self.plugin.clone(),
            cause: self.cause(),
            tenant: self.tenant.clone(),
            key: self.key.clone(),
            uid: self.uid.clone(),
            since_ms: self.since.as_deref().map(parse_time_or_age).transpose()?,
            until_ms: self.until.as_deref().map(parse_time_or_age).transpose()?,
        })
    }
}

fn parse_time_or_age(text: &str) -> Result<i64, ApiError> {
    if let Some(time_ms) = parse_time(text) {
        return Ok(time_ms);
    }
    match text.parse::<Span>() {
        Ok(age) => Ok(now_ms() - age.ms()),
        Err(_) => Err(ApiError::bad_request(format!(
            "{text} is not a time such as 2027-01-02T03:04:05Z, or an age such as 2h"
        ))),
    }
}

#[utoipa::path(
    get,
    path = "/v1/dead",
    summary = "Dead letters, oldest first",
    params(Choice, PageQuery),
    responses((status = 200, description = "A page", body = DeadLetters)),
)]
pub(super) async fn list(
    State(node): NodeState,
    Query(choice): Query<Choice>,
) -> JsonResult<List<DeadItem>> {
    let filter = choice.filter()?;
    let list = node.engine.services.read(move |store| {
        let search = store.search_dead(filter)?;
        let read = |last: Option<&DeadLetter>, rows| {
            let after = last.map_or(choice.after, |letter| letter.id);
            store.dead(&search, Page { after, rows })
        };
        read_page(
            choice.limit,
            read,
            |letter| letter.id.to_string(),
            |letter| DeadItem::summary(&letter),
        )
    });
    Ok(Json(list.await?))
}

#[utoipa::path(
    get,
    path = "/v1/dead/groups",
    summary = "How many dead letters each plugin has of each cause",
    responses((status = 200, description = "All groups", body = DeadGroups)),
)]
pub(super) async fn groups(State(node): NodeState) -> JsonResult<List<DeadGroup>> {
    let counts = node.engine.services.read(|store| store.counts()).await?;
    let group = |(plugin, cause, count): (&Name, &str, i64)| DeadGroup {
        cause: cause.to_owned(),
        count,
        plugin: plugin.to_string(),
    };
    Ok(Json(List::whole(counts.dead_groups().map(group).collect())))
}

#[utoipa::path(
    get,
    path = "/v1/dead/{id}",
    summary = "One dead letter, whole",
    params(("id" = u64, Path)),
    responses((status = 200, description = "The letter", body = DeadItem)),
)]
pub(super) async fn show(State(node): NodeState, id: PathResult<Seq>) -> JsonResult<DeadItem> {
    let Path(id) = id?;
    let found = node
        .engine
        .services
        .read(move |store| store.dead_letter(id))
        .await?;
    let letter =
        found.ok_or_else(|| ApiError::not_found(format!("there is no dead letter {id}")))?;
    Ok(Json(DeadItem::whole(&letter)))
}

#[utoipa::path(
    post,
    path = "/v1/dead/replay",
    summary = "Hand dead letters to their plugins again",
    request_body = Choice,
    responses((status = 200, description = "How many", body = Tally)),
)]
pub(super) async fn replay(
    State(node): NodeState,
    JsonBody(choice): JsonBody<Choice>,
) -> JsonResult<Tally> {
    let rate = choice.rate.as_ref().and_then(HostParsed::parsed);
    let action = ReplayAction::Replay {
        rate: rate.unwrap_or(DEFAULT_RATE),
        corrected: corrected_event(&node, &choice)?,
    };
    replay_or_discard(node, choice, action).await
}

fn corrected_event(node: &Node, choice: &Choice) -> Result<Option<Box<Decoded>>, ApiError> {
    let Some(json) = &choice.event else {
        return Ok(None);
    };
    if choice.ids.as_ref().is_none_or(|ids| ids.len() != 1) {
        return Err(ApiError::bad_request(
            "a corrected event replaces one dead letter: give exactly one id",
        ));
    }
    let decoded = node
        .config()
        .envelope
        .decode_text(json.get(), None, now_ms());
    let decoded = decoded
        .context("the corrected event")
        .map_err(ApiError::bad_request)?;
    Ok(Some(Box::new(decoded)))
}

#[utoipa::path(
    post,
    path = "/v1/dead/discard",
    summary = "Delete dead letters for good",
    request_body = Choice,
    responses((status = 200, description = "How many", body = Tally)),
)]
pub(super) async fn discard(
    State(node): NodeState,
    JsonBody(choice): JsonBody<Choice>,
) -> JsonResult<Tally> {
    replay_or_discard(node, choice, ReplayAction::Discard).await
}

/// The filter for a replay or a discard, which must say outright what it covers.
fn filter_for_change(node: &Node, choice: &Choice) -> Result<DeadFilter, ApiError> {
    if choice.after != 0 || choice.limit.is_some() {
        return Err(ApiError::bad_request(
            "after and limit are for lists; choose with ids or a filter",
        ));
    }
    let filter = choice.filter()?;
    if filter == DeadFilter::default() && !choice.all {
        return Err(ApiError::bad_request(
            "say which dead letters: ids, a filter such as plugin, or all",
        ));
    }
    // The empty name chooses the dead letters that reached no plugin.
    if let Some(plugin) = &filter.plugin
        && !plugin.is_empty()
        && !node.engine.plugins.exists(plugin)
    {
        return Err(ApiError::no_plugin(plugin));
    }
    Ok(filter)
}

async fn replay_or_discard(
    node: Arc<Node>,
    choice: Choice,
    action: ReplayAction,
) -> JsonResult<Tally> {
    let (verb, done) = match action {
        ReplayAction::Replay { .. } => ("replay", "replayed"),
        ReplayAction::Discard => ("discard", "discarded"),
    };
    let is_discard = matches!(action, ReplayAction::Discard);
    let filter = filter_for_change(&node, &choice)?;
    let subject = choice.describe();
    let Choice {
        by, why, dry_run, ..
    } = choice;
    let audit = audit::entry(&Note { by, why }, verb, subject)?;
    let request = ReplayRequest {
        action,
        filter,
        dry_run,
        audit: audit.clone(),
    };

    // It runs in a task of its own, so that a caller who hangs up stops it between pages and not
    // within one.
    let abandoned = node.stopping.child_token();
    let _cancel_on_hang_up = abandoned.clone().drop_guard();
    let task = tokio::spawn(async move {
        node.loaded.cancelled().await;
        let tally = node
            .engine
            .replayer
            .run(request, || abandoned.is_cancelled())
            .await?;
        if !dry_run {
            tracing::info!(
                why = audit.why,
                "{} {done} {} dead letters",
                Printable(&audit.by),
                tally.done
            );
        }
        if abandoned.is_cancelled() {
            return Err(ApiError::unavailable(format!(
                "the host is stopping; {} were {done} so far",
                tally.done
            )));
        }
        Ok(Json(Tally {
            discarded: is_discard.then_some(tally.done),
            dry_run,
            replayed: (!is_discard).then_some(tally.done),
            skipped: tally.skipped,
            switched_off: tally.switched_off,
        }))
    });
    task.await.context("the host is stopping")?
}
