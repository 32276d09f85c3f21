//! `andon backup`

use std::path::PathBuf;

use anyhow::{Result, bail};
use bytesize::ByteSize;
use clap::Args;

use super::{options::Options, output::print};
use crate::config::StorePlace;

#[derive(Args)]
pub(super) struct Backup {
    /// A new folder. To restore, make it the config's `store`
    folder: PathBuf,
}

impl Backup {
    pub(super) fn run(self, options: &Options) -> Result<()> {
        let StorePlace::Folder(from) = options.source().load()?.store else {
            bail!(
                "the store is in PostgreSQL: back it up with that server's tools, such as pg_dump"
            );
        };
        let bytes = andon_store::backup(&from, &self.folder)?;
        if options.json {
            return print(serde_json::json!({ "folder": self.folder, "bytes": bytes }));
        }
        print(format_args!(
            "copied the store to {} ({})",
            self.folder.display(),
            ByteSize(bytes)
        ))
    }
}
