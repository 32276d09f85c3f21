//! `andon new`

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;

use super::output::print;
use crate::author::{Language, Project};

#[derive(Args)]
pub(super) struct New {
    /// The plugin's name, and that of the folder to make
    name: PathBuf,
    /// The language to write it in
    #[arg(long, default_value = "rust")]
    lang: Language,
}

impl New {
    pub(super) fn run(self) -> Result<()> {
        let Project { name, folder, .. } = Project::create(&self.name, self.lang)?;
        let folder = folder.display();
        let test = self.lang.test_command();
        print(format_args!(
            "made {name}. Next: cd {folder}, then `{test}` or `andon dev`"
        ))
    }
}
