//! `andon backup`

use std::path::PathBuf;

use anyhow::{Result, bail};
use bytesize::ByteSize;
use clap::Args;

use super::{Options, output::print};
use crate::{config::StorePlace, store};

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
        let bytes = store::backup(&from, &self.folder)?;
        match options.json {
            true => print(serde_json::json!({ "folder": self.folder, "bytes": bytes })),
            false => print(format_args!(
                "copied the store to {} ({})",
                self.folder.display(),
                ByteSize(bytes)
            )),
        }
    }
}
