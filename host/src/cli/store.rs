//! `andon store`

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Subcommand;

use super::{options::Options, output::print};
use crate::config::StorePlace;

#[derive(Subcommand)]
pub(super) enum Store {
    /// Move a SQLite store into PostgreSQL, whole. Stop its host first
    Migrate {
        /// The store's folder [default: the config's `store`, or else data]
        #[arg(long, value_name = "FOLDER")]
        from: Option<PathBuf>,
        /// A postgres:// URL [default: the config's `store`]
        #[arg(long, value_name = "URL")]
        to: Option<String>,
    },
}

impl Store {
    pub(super) async fn run(self, options: &Options) -> Result<()> {
        let Self::Migrate { from, to } = self;
        let config = options.source().load()?;
        let to = to
            .map(|url| StorePlace::new(&url, "".as_ref()))
            .transpose()
            .context("--to")?;
        let StorePlace::Postgres(to) = to.as_ref().unwrap_or(&config.store) else {
            anyhow::bail!(
                "say where to: give a postgres:// URL with --to, or as the config's `store`"
            );
        };
        let from = from.as_ref().unwrap_or(&config.data_dir);
        let moved = andon_store::migrate(from, to, &config.service, config.retention).await?;
        if options.json {
            return print(serde_json::Value::from_iter(moved));
        }
        let rows: Vec<_> = moved
            .iter()
            .map(|(table, rows)| format!("{rows} {table}"))
            .collect();
        print(format_args!(
            "moved {}: {}",
            from.display(),
            rows.join(", ")
        ))?;
        print("With that URL as the config's `store`, start the hosts.")
    }
}
