//! What an operator can do to a plugin, and the rollback that Andon does by itself.

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::keeper::{Keeper, Keeping};
use crate::{
    event::now_ms,
    pipeline::Batch,
    store::{
        Change, Count, Deed, Job, PluginRecord, Progress, Record, Seq, Standing, Step, Store,
        Switch, Version,
    },
};

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum PluginOrder {
    Pause,
    Resume,
    Rollback,
    /// Serve a file that was rolled back.
    Accept,
    Retire,
}

impl PluginOrder {
    pub(super) fn changes_version(self) -> bool {
        !matches!(self, Self::Pause | Self::Resume)
    }
}

impl Keeper {
    pub(super) async fn obey(&mut self, order: PluginOrder, deed: Deed) -> Result<()> {
        let name = self.name.clone();
        if order == PluginOrder::Retire {
            let wanted = self.wanted.borrow();
            ensure!(
                wanted.file.is_none(),
                "{} is still in the plugins folder: remove it first",
                wanted.file_name
            );
        }
        if order == PluginOrder::Retire && self.record.is_none() && self.keeping != Keeping::None {
            self.pipeline.submit(audited(deed)).await?;
            self.keeping = Keeping::GivenUp;
            self.publish().await;
            return Ok(());
        }
        let record = self
            .record
            .clone()
            .with_context(|| format!("no version of {name} has ever loaded"))?;
        match order {
            PluginOrder::Pause | PluginOrder::Resume => {
                if order == PluginOrder::Resume {
                    let holds = self.pipeline.switches().borrow().runaway_holds(&name);
                    for hold in holds {
                        self.pipeline.switch(hold, false, None).await?;
                    }
                }
                self.pipeline
                    .switch(
                        Switch::Plugin(name),
                        order == PluginOrder::Pause,
                        Some(deed),
                    )
                    .await?;
                self.publish().await;
                Ok(())
            }
            PluginOrder::Rollback => {
                self.roll_back(record, deed).await?;
                self.adopt(self.load().run().await, true).await
            }
            PluginOrder::Accept => {
                ensure!(
                    record.rolled_back.is_some(),
                    "no version of {name} is held back by a rollback"
                );
                self.save(
                    PluginRecord {
                        rolled_back: None,
                        ..record
                    },
                    None,
                    audited(deed),
                )
                .await?;
                self.adopt(self.load().run().await, false).await
            }
            PluginOrder::Retire => {
                let _halted = self.runner.halt().await;
                let retired = PluginRecord {
                    retired: true,
                    subscriptions: Vec::new(),
                    ..record
                };
                self.save(retired, None, audited(deed)).await?;
                self.pipeline
                    .switch(Switch::Plugin(name), false, None)
                    .await?;
                self.publish().await;
                Ok(())
            }
        }
    }

    /// The hold is stored, so it outlasts a restart and covers every host that serves this version.
    pub(super) async fn hold_as_runaway(&mut self, version: Version) -> Result<()> {
        let why = "its delayed emits or timers multiply without end";
        tracing::error!(
            plugin = self.name.as_str(),
            "{why}, so it is held until it is replaced or resumed"
        );
        let hold = Switch::Runaway {
            plugin: self.name.clone(),
            version,
        };
        self.pipeline
            .switch(
                hold,
                true,
                Some(Deed::new("andon", why, "pause", &self.name)),
            )
            .await?;
        self.publish().await;
        Ok(())
    }

    pub(super) async fn roll_back_condemned(&mut self) -> Result<()> {
        let record = self.record.clone().context("nothing is serving")?;
        tracing::error!(
            plugin = self.name.as_str(),
            "version {} fails every event, so it is being rolled back",
            record.serving
        );
        let why = format!("version {} failed every event", record.serving);
        let result = self
            .roll_back(
                record.clone(),
                Deed::new("andon", &why, "rollback", &self.name),
            )
            .await;
        if result.is_err() {
            self.save(
                PluginRecord {
                    standing: Standing::Unproven,
                    ..record
                },
                None,
                Batch::default(),
            )
            .await?;
            self.publish().await;
        }
        result.context("it cannot be rolled back, and keeps serving")
    }

    async fn roll_back(&mut self, record: PluginRecord, deed: Deed) -> Result<()> {
        let previous = record
            .previous
            .with_context(|| format!("{} has no earlier version", self.name))?;
        ensure!(
            self.serving.is_some(),
            "{} is not serving; put its file back first",
            self.name
        );
        let restored = self
            .load()
            .stored(previous)
            .await
            .with_context(|| format!("version {previous} does not load"))?;

        let pipeline = self.pipeline.clone();
        let _edits = pipeline.lock_edits().await?;
        let halted = self.runner.halt().await;
        let (suspects, why) = (
            halted.suspects.clone(),
            format!("version {} was rolled back", record.serving),
        );
        let mut batch = pipeline
            .store
            .blocking(move |store| pardon(store, suspects, &why))
            .await?;
        batch.changes.extend([
            Change::Audit(Box::new(deed)),
            Change::Add {
                plugin: self.name.clone(),
                count: Count::Edits,
                n: 1,
            },
        ]);
        let record = PluginRecord {
            serving: previous,
            standing: Standing::Healthy,
            previous: None,
            rolled_back: Some(record.serving),
            subscriptions: restored.subscriptions.clone(),
            ..record
        };
        self.save(record, None, batch).await?;
        self.serving = Some(restored);
        self.publish().await;
        Ok(())
    }
}

fn audited(deed: Deed) -> Batch {
    vec![Change::Audit(Box::new(deed))].into()
}

/// Gives the jobs that a bad version failed a fresh start, in their old places in line.
fn pardon(store: &Store, suspects: Vec<Seq>, why: &str) -> Result<Batch> {
    let mut batch = Batch::default();
    for seq in suspects {
        if let Some(job) = store.waiting_job(seq)? {
            batch.changes.push(Change::Postpone {
                job: Job {
                    progress: Progress::default(),
                    ..job
                },
            });
        }
        if let Some(letter) = store.dead_letter(seq)? {
            let (Some(plugin), Some(event)) = (letter.plugin.clone(), letter.event().cloned())
            else {
                continue;
            };
            let step = Step::Replayed {
                id: seq,
                by: "andon".to_owned(),
                why: why.to_owned(),
                corrected_as: None,
            };
            batch.history.push(Record::new(&event, now_ms(), step));
            batch.changes.extend([
                Change::Unbury { id: seq },
                Change::Park {
                    plugin,
                    jobs: vec![Job {
                        seq,
                        event,
                        progress: Progress::default(),
                    }],
                },
            ]);
        }
    }
    Ok(batch)
}
