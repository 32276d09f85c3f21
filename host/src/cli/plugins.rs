//! `andon plugins`

use anyhow::Result;
use clap::{Args, Subcommand};

use super::{
    client::Client,
    output::{Fields, Table, print},
};
use crate::api::types::Note;

#[derive(Args)]
pub(super) struct Plugins {
    #[command(subcommand)]
    verb: Option<Verb>,
    #[command(flatten)]
    note: Note,
}

#[derive(Subcommand)]
enum Verb {
    /// List the plugins
    List,
    /// Start no more calls; its events wait
    Pause { name: String },
    /// Undo a pause
    Resume { name: String },
    /// Go back to the version before, and refuse this one until its file changes
    Rollback { name: String },
    /// Serve a file that was rolled back
    Accept { name: String },
    /// Unsubscribe a plugin whose file is gone; its waiting events become dead letters
    Retire { name: String },
}

impl Plugins {
    pub(super) async fn run(self, client: &Client) -> Result<()> {
        let (name, command) = match &self.verb {
            None | Some(Verb::List) => {
                let request = client.get(&["plugins"]);
                return client
                    .report(request, |all| print_plugins(&all.list("items")?))
                    .await;
            }
            Some(Verb::Pause { name }) => (name, "pause"),
            Some(Verb::Resume { name }) => (name, "resume"),
            Some(Verb::Rollback { name }) => (name, "rollback"),
            Some(Verb::Accept { name }) => (name, "accept"),
            Some(Verb::Retire { name }) => (name, "retire"),
        };
        let request = client.post(&["plugins", name, command]).json(&self.note);
        client
            .report(request, |plugin| print_plugins(&[plugin]))
            .await
    }
}

pub(super) fn print_plugins(plugins: &[Fields]) -> Result<()> {
    if plugins.is_empty() {
        return print("no plugins: put a .wasm file into the plugins folder");
    }
    Table::new(&[
        "name",
        "version",
        "label",
        "status",
        "done",
        "waiting",
        "dead",
        "subscriptions",
    ])
    .print(plugins)?;
    for plugin in plugins.iter().filter(|plugin| plugin.has("error")) {
        print(format_args!(
            "{}: its file is refused: {}",
            plugin.text("name"),
            plugin.text("error")
        ))?;
    }
    Ok(())
}
