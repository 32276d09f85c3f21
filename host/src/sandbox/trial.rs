//! Calls a plugin with no host and no store, for `andon try`. State lasts from one call to the next, and SQL is rolled back.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;

use super::{Cells, Plugin, Pool, Verdict};
use crate::event::Event;

pub struct Trials {
    cells: Arc<Cells>,
    pool: Pool,
}

pub struct Trial {
    pub verdict: Verdict,
    /// Each line with its level.
    pub log: Vec<(&'static str, String)>,
    pub took: Duration,
    pub memory_bytes: usize,
}

impl Trials {
    pub fn new(plugin: &Plugin) -> Self {
        let cells = Arc::new(Cells::default());
        Self {
            pool: Pool::new(plugin.grants.clone(), cells.clone()),
            cells,
        }
    }

    /// A timer or a recheck is handled as it is given, though nothing here has set or opened it.
    pub async fn call(&mut self, event: Arc<Event>) -> Result<Trial> {
        let (instance, began) = (self.pool.take(&event.tenant), Instant::now());
        instance.log().lock().kept = Some(Vec::new());
        let (mut instance, verdict) = instance
            .handle_with(event.clone(), event.data.clone(), 1)
            .await;
        let (took, transactions) = (began.elapsed(), instance.take_transactions());
        let verdict = match transactions
            .end(verdict?, instance.grants(), None, false)
            .await?
        {
            Verdict::Done(effects) => {
                let effects = self.cells.settle_alerts(&event, effects)?;
                self.cells.apply(&effects.cells, 1);
                Verdict::Done(effects)
            }
            other => other,
        };
        let log = instance.log().lock().kept.take().unwrap_or_default();
        let trial = Trial {
            verdict,
            log,
            took,
            memory_bytes: instance.memory_bytes(),
        };
        self.pool.put(instance);
        Ok(trial)
    }
}
