//! Makes a rollback or an accept on one host hold on all.
//!
//! The host where it was given lists it in its heartbeats for a while, and the others apply it
//! when they see it there. Pauses and switches need none of this, since they are in the store.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use andon_model::{AuditEntry, Name, PluginCommand};
use anyhow::{Result, bail};

use super::{BEAT_EVERY, Cluster};
use crate::report::ClusterCommand;

/// How long a host goes on telling the others of a command.
const ANNOUNCE_FOR: Duration = Duration::from_secs(30);

pub(super) struct Announcement {
    since: Instant,
    command: ClusterCommand,
}

impl Cluster {
    /// Returns once this host has carried the command out. The others follow within a second.
    pub async fn command(
        &self,
        plugin: &Name,
        command: PluginCommand,
        audit: AuditEntry,
    ) -> Result<()> {
        if command == PluginCommand::Retire {
            let others = self.others_afresh().await?;
            if let Some(other) = others
                .iter()
                .find(|other| other.report.serving(plugin).is_some())
            {
                bail!(
                    "{} still serves {plugin}: remove its file there first",
                    other.name
                );
            }
        }
        let serving = self.own_report().serving(plugin);
        self.engine
            .plugins
            .command(plugin, command, audit.clone())
            .await?;
        if matches!(command, PluginCommand::Rollback | PluginCommand::Accept) {
            let command = ClusterCommand {
                plugin: plugin.clone(),
                command,
                serving,
                audit,
            };
            self.announcements.lock().push(Announcement {
                since: Instant::now(),
                command,
            });
        }
        Ok(())
    }

    /// The commands for this host's next heartbeat.
    pub(super) fn commands_to_announce(&self) -> Vec<ClusterCommand> {
        let mut announcements = self.announcements.lock();
        announcements.retain(|announcement| announcement.since.elapsed() < ANNOUNCE_FOR);
        announcements
            .iter()
            .map(|announcement| announcement.command.clone())
            .collect()
    }

    /// Runs until it is dropped.
    pub(super) async fn follow_commands(&self) {
        let mut seen_uids = BTreeSet::new();
        loop {
            tokio::time::sleep(BEAT_EVERY).await;
            let others = self.others();
            let announced = others.iter().flat_map(|other| &other.report.commands);
            let new: Vec<_> = announced
                .filter(|command| !seen_uids.contains(&command.audit.uid))
                .cloned()
                .collect();
            seen_uids.extend(new.iter().map(|command| command.audit.uid.clone()));
            self.apply(new).await;
        }
    }

    /// Commands from several hosts are put in sequence by the version that each set out from,
    /// since those hosts' clocks may differ.
    async fn apply(&self, mut commands: Vec<ClusterCommand>) {
        let applies = |command: &ClusterCommand| {
            self.own_report().serving(&command.plugin) == command.serving
        };
        while let Some(next) = commands.iter().position(applies) {
            // The audit entry keeps its uid, so it is listed once however many hosts commit it.
            let ClusterCommand {
                plugin,
                command,
                audit,
                ..
            } = commands.remove(next);
            if let Err(error) = self.engine.plugins.command(&plugin, command, audit).await {
                tracing::warn!(
                    plugin = plugin.as_str(),
                    "cannot follow another host's order: {error:#}"
                );
            }
        }
    }
}
