//! `andon state`

use andon_model::{Name, Printable};
use anyhow::Result;
use clap::Args;

use super::{
    client::Client,
    output::{Column, cell},
};
use crate::api::types::{StateItem, StateQuery};

const COLUMNS: &[Column<StateItem>] = &[
    ("TENANT", |item| cell(&item.tenant)),
    ("KEY", |item| cell(&item.key)),
    ("NAME", |item| cell(&item.name)),
    // A value is shown whole, and as JSON.
    ("VALUE", |item| Printable(item.value.get()).to_string()),
];

#[derive(Args)]
pub(super) struct State {
    plugin: Name,
    /// Only this tenant's
    #[arg(long)]
    tenant: Option<Name>,
    /// Only this key's
    #[arg(long)]
    key: Option<Name>,
    /// Show at most this many values
    #[arg(long)]
    limit: Option<usize>,
}

impl State {
    pub(super) async fn run(self, client: &Client) -> Result<()> {
        let query = StateQuery {
            plugin: self.plugin,
            tenant: self.tenant,
            key: self.key,
            ..StateQuery::default()
        };
        client
            .list("state", &query, self.limit, COLUMNS, "no state")
            .await
    }
}
