//! `andon plugins`

use andon_model::PluginCommand;
use anyhow::Result;
use clap::{Args, Subcommand};

use super::{
    client::Client,
    output::{Column, Table, cell, line, print, text},
};
use crate::api::types::{List, Note, PluginItem};

const COLUMNS: &[Column<PluginItem>] = &[
    ("NAME", |plugin| cell(&plugin.name)),
    ("VERSION", |plugin| cell(&plugin.version)),
    ("LABEL", |plugin| cell(&plugin.label)),
    ("STATUS", |plugin| cell(&plugin.status)),
    ("DONE", |plugin| cell(&plugin.done)),
    ("WAITING", |plugin| cell(&plugin.waiting)),
    ("DEAD", |plugin| cell(&plugin.dead)),
    ("SUBSCRIPTIONS", |plugin| cell(&plugin.subscriptions)),
];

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
                    .report(request, |all: List<PluginItem>| print_plugins(&all.items))
                    .await;
            }
            Some(Verb::Pause { name }) => (name, PluginCommand::Pause),
            Some(Verb::Resume { name }) => (name, PluginCommand::Resume),
            Some(Verb::Rollback { name }) => (name, PluginCommand::Rollback),
            Some(Verb::Accept { name }) => (name, PluginCommand::Accept),
            Some(Verb::Retire { name }) => (name, PluginCommand::Retire),
        };
        let request = client
            .post(&["plugins", name, &text(&command)])
            .json(&self.note);
        client
            .report(request, |plugin| print_plugins(&[plugin]))
            .await
    }
}

pub(super) fn print_plugins(plugins: &[PluginItem]) -> Result<()> {
    if plugins.is_empty() {
        return print("no plugins: put a .wasm file into the plugins folder");
    }
    Table::new(COLUMNS).print(plugins)?;
    for plugin in plugins.iter().filter(|plugin| plugin.error.is_some()) {
        print(format_args!(
            "{}: its file is refused: {}",
            line(&plugin.name),
            line(&plugin.error)
        ))?;
    }
    Ok(())
}
