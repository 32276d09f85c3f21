//! The options that every verb takes.

use std::path::PathBuf;

use clap::Args;

use crate::config::Source;

#[derive(Args)]
#[command(next_help_heading = "Common options")]
pub(super) struct Options {
    /// The config file [default: andon.toml, if there is one]
    #[arg(long, short, global = true, env = "ANDON_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// The running host [default: the config's `listen`]
    #[arg(long, global = true, env = "ANDON_URL", hide_env_values = true)]
    pub url: Option<String>,
    /// A token for the running host [default: the config's, unless --url is given]
    #[arg(long, global = true, env = "ANDON_TOKEN", hide_env_values = true)]
    pub token: Option<String>,
    /// Print reports as JSON
    #[arg(long, global = true)]
    pub json: bool,
}

impl Options {
    pub(super) fn source(&self) -> Source {
        Source(self.config.clone())
    }
}
