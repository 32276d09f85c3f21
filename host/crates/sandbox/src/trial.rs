//! Calls a plugin with no host and no store, for `andon try`.
//!
//! State lasts from one call to the next, and SQL is rolled back.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use andon_engine::{StateCache, alerts, spend_timer};
use andon_model::{Event, Verdict, clock::now_ms};
use anyhow::Result;

use crate::{plugin::WasmPlugin, pool::Pool};

pub struct Trials {
    state: Arc<StateCache>,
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
    pub fn new(plugin: &WasmPlugin) -> Self {
        let state = Arc::new(StateCache::default());
        Self {
            pool: plugin.new_pool(state.clone()),
            state,
        }
    }

    /// A timer or a recheck is handled as it is given, though nothing here has set or opened it.
    pub async fn call(&mut self, event: Arc<Event>) -> Result<Trial> {
        let mut instance = self.pool.take(&event.tenant);
        let began = Instant::now();
        instance.log().lock().kept = Some(Vec::new());
        let verdict = instance.handle(&event, event.data.clone(), 1).await;
        let took = began.elapsed();

        let mut verdict = instance.take_transactions().roll_back(verdict?).await;
        if let Verdict::Done(effects) = &mut verdict {
            spend_timer(&self.state, &event, effects)?;
            alerts::settle(&self.state, &event, effects, now_ms())?;
            self.state.apply(&effects.state, 1);
        }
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
