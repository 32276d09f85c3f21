//! `/v1/state`: the values that a plugin keeps.

use andon_model::{StateFilter, StateKey};
use axum::{Json, body::Bytes, extract::State};
use base64::prelude::*;

use super::{
    error::{ApiError, JsonResult},
    extract::{NodeState, Query},
    paging::read_page,
    types::{List, PageQuery, StateItem, StateQuery, States},
};

#[utoipa::path(
    get,
    path = "/v1/state",
    summary = "A plugin's state",
    params(StateQuery, PageQuery),
    responses((status = 200, description = "A page", body = States)),
)]
pub(super) async fn list(
    State(node): NodeState,
    Query(query): Query<StateQuery>,
) -> JsonResult<List<StateItem>> {
    let StateQuery {
        plugin,
        tenant,
        key,
        after,
        limit,
    } = query;
    if !node.engine.plugins.exists(&plugin) {
        return Err(ApiError::no_plugin(&plugin));
    }
    let after = after.as_deref().map(decode_cursor).transpose()?;
    let filter = StateFilter {
        plugin,
        tenant,
        key,
    };
    let list = node.engine.services.read(move |store| {
        let read = |last: Option<&(StateKey, Bytes)>, rows| {
            let after = last.map(|(key, _)| key).or(after.as_ref());
            store.state(&filter, after, rows)
        };
        read_page(limit, read, |(key, _)| encode_cursor(key), StateItem::from)
    });
    Ok(Json(list.await?))
}

fn encode_cursor(key: &StateKey) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(postcard::to_stdvec(key).unwrap_or_default())
}

fn decode_cursor(cursor: &str) -> Result<StateKey, ApiError> {
    let bytes = BASE64_URL_SAFE_NO_PAD.decode(cursor).ok();
    let key = bytes.and_then(|bytes| postcard::from_bytes(&bytes).ok());
    key.ok_or_else(|| ApiError::bad_request("after is not a cursor from this list"))
}
