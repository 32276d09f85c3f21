//! Follows the config file. A bad edit leaves the old settings serving.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow};
use tokio::sync::watch;

use crate::{
    config::{Config, Source},
    stalls::StallWatch,
};

/// Half of a saved file is often a valid config, so an edit counts only once it has stood this long.
const STABLE: Duration = Duration::from_millis(300);

pub struct ConfigFile {
    source: Source,
    config: watch::Sender<Arc<Config>>,
    bytes: Vec<u8>,
    /// When `bytes` was first seen, if it has not been acted on.
    edited: Option<Instant>,
}

impl ConfigFile {
    pub fn open(source: Source) -> Result<Self> {
        let bytes = source.read()?.unwrap_or_default();
        Ok(Self {
            config: watch::Sender::new(Arc::new(source.parse(&bytes)?)),
            source,
            bytes,
            edited: None,
        })
    }

    pub fn current(&self) -> Arc<Config> {
        self.config.borrow().clone()
    }

    pub fn subscribe(&self) -> watch::Receiver<Arc<Config>> {
        self.config.subscribe()
    }

    /// A file that has gone changes nothing. `stall` lasts for as long as the file says other than what serves.
    pub(super) fn refresh(&mut self, stall: &mut StallWatch) -> Arc<Config> {
        match self.source.read().ok().flatten() {
            Some(bytes) if bytes != self.bytes => {
                (self.bytes, self.edited) = (bytes, Some(Instant::now()))
            }
            Some(_)
                if self
                    .edited
                    .take_if(|edited| edited.elapsed() >= STABLE)
                    .is_some() =>
            {
                self.apply(stall)
            }
            _ => {}
        }
        self.current()
    }

    fn apply(&self, stall: &mut StallWatch) {
        let path = self.source.path().display();
        match self
            .source
            .parse(&self.bytes)
            .map(|edited| self.current().with_live_changes(edited))
        {
            Err(error) => stall.failed(&anyhow!("{error:#}; the old settings keep serving")),
            Ok((config, complete)) => {
                self.config.send_replace(Arc::new(config));
                stall.recovered();
                if complete {
                    tracing::info!("{path} is applied");
                } else {
                    stall.failed(&anyhow!(
                        "{path} is applied as far as it can be; its other changes need a restart"
                    ));
                }
            }
        }
    }
}
