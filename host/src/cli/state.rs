//! `andon state`

use anyhow::Result;
use clap::Args;
use serde::Serialize;

use super::client::Client;

#[derive(Args, Serialize)]
pub(super) struct State {
    plugin: String,
    /// Only this tenant's
    #[arg(long)]
    tenant: Option<String>,
    /// Only this key's
    #[arg(long)]
    key: Option<String>,
    /// Show at most this many values
    #[arg(long)]
    #[serde(skip)]
    limit: Option<usize>,
}

impl State {
    pub(super) async fn run(self, client: &Client) -> Result<()> {
        client
            .list(
                "state",
                &self,
                self.limit,
                &["tenant", "key", "name", "value"],
                "no state",
            )
            .await
    }
}
