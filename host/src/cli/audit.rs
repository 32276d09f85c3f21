//! `andon audit`

use anyhow::Result;

use super::client::Client;

pub(super) async fn run(limit: Option<usize>, client: &Client) -> Result<()> {
    let columns = ["at", "by", "action", "subject", "count", "why"];
    client
        .list("audit", &(), limit, &columns, "nothing has been done")
        .await
}
