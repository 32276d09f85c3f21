//! `andon backup`

use std::path::PathBuf;

use anyhow::Result;
use bytesize::ByteSize;
use clap::Args;

use super::{Options, output::print};
use crate::store;

#[derive(Args)]
pub(super) struct Backup {
    /// A new folder. To restore, make it the config's `store`
    folder: PathBuf,
}

impl Backup {
    pub(super) fn run(self, options: &Options) -> Result<()> {
        let bytes = store::backup(&options.source().load()?.store, &self.folder)?;
        match options.json {
            true => print(serde_json::json!({ "folder": self.folder, "bytes": bytes })),
            false => print(format_args!("copied the store to {} ({})", self.folder.display(), ByteSize(bytes))),
        }
    }
}
