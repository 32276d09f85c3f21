//! Follows the config file. A bad edit leaves the old settings serving.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use andon_engine::StallWatch;
use anyhow::{Result, anyhow};
use tokio::sync::watch;

use super::{Config, Source};

/// Half of a saved file is often a valid config, so an edit counts only once it has stood this
/// long.
const STABLE: Duration = Duration::from_millis(300);

type Follower = Box<dyn Fn(&Config) + Send + Sync>;

pub struct ConfigFile {
    source: Source,
    config: watch::Sender<Arc<Config>>,
    followers: Vec<Follower>,
    bytes: Vec<u8>,
    /// When `bytes` was first seen, if it has not been acted on.
    edited: Option<Instant>,
}

impl ConfigFile {
    pub fn open(source: Source) -> Result<Self> {
        let bytes = source.read()?.unwrap_or_default();
        let config = watch::Sender::new(Arc::new(source.parse(&bytes)?));
        Ok(Self {
            source,
            config,
            followers: Vec::new(),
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

    /// Follows one part of the config, for a crate that does not know the whole.
    pub fn subscribe_to<T: Send + Sync + 'static>(
        &mut self,
        part: fn(&Config) -> T,
    ) -> watch::Receiver<T> {
        let (sender, receiver) = watch::channel(part(&self.current()));
        self.followers.push(Box::new(move |config| {
            drop(sender.send_replace(part(config)))
        }));
        receiver
    }

    /// A file that has gone changes nothing. `stall` lasts for as long as the file says other than
    /// what serves.
    pub fn refresh(&mut self, stall: &mut StallWatch) -> Arc<Config> {
        match self.source.read().ok().flatten() {
            Some(bytes) if bytes != self.bytes => {
                self.bytes = bytes;
                self.edited = Some(Instant::now());
            }
            Some(_) if self.edited.is_some_and(|edited| edited.elapsed() >= STABLE) => {
                self.edited = None;
                self.apply(stall);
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
                for follower in &self.followers {
                    follower(&config);
                }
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
