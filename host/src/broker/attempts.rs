//! One connection's life: each failure is reported, waited out, and followed by the next URL.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use super::{
    Broker,
    catch_up::CONFIRMATION_LASTS,
    link::{self, Link},
};

const FIRST_BACKOFF: Duration = Duration::from_millis(100);
const MAX_BACKOFF: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Consume,
    Relay,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "state", content = "reason", rename_all = "lowercase")]
pub enum LinkState {
    Connecting,
    Up,
    /// The broker takes no publishes for now.
    Blocked(String),
    Down(String),
    /// Not consuming, since the store has no room.
    Held,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Traffic {
    /// Acked, or confirmed, since the host started.
    pub messages: u64,
    /// In the queue and not yet delivered, when it was last asked.
    pub ready: Option<u32>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct LinkReport {
    /// Set only where hosts share a store.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
    pub role: Role,
    pub name: String,
    #[serde(flatten)]
    pub state: LinkState,
    #[serde(flatten)]
    pub traffic: Traffic,
    /// Whether a consumed queue has been read up to the depth that it had when the link came up.
    #[serde(default)]
    pub caught_up: bool,
}

/// A role, and the queue or exchange that it is played on.
pub type LinkName = (Role, String);

pub(super) struct Attempts {
    broker: Arc<Broker>,
    pub name: LinkName,
    pub stop: CancellationToken,
    count: usize,
    backoff: Duration,
    began: Instant,
}

impl Attempts {
    pub(super) fn new(broker: Arc<Broker>, name: LinkName, stop: CancellationToken) -> Self {
        broker.set_link(&name, Some(LinkState::Connecting));
        Self {
            broker,
            name,
            stop,
            count: 0,
            backoff: FIRST_BACKOFF,
            began: Instant::now(),
        }
    }

    pub(super) fn set(&self, state: LinkState) {
        self.broker.set_link(&self.name, Some(state));
    }

    pub(super) async fn connect(&mut self) -> Result<Link> {
        self.began = Instant::now();
        let label = format!(
            "andon {} {}",
            self.broker.config.borrow().service,
            self.name.1
        );
        self.broker.endpoints.connect(self.count, label).await
    }

    pub(super) async fn failed(&mut self, error: &anyhow::Error) {
        self.set(LinkState::Down(link::describe(error)));
        self.broker
            .note_traffic(&self.name, |traffic| traffic.ready = None);
        self.count += 1;
        self.backoff = if self.began.elapsed() > MAX_BACKOFF {
            FIRST_BACKOFF
        } else {
            MAX_BACKOFF.min(self.backoff * 2)
        };
        self.stop
            .run_until_cancelled(tokio::time::sleep(
                self.backoff.mul_f64(0.5 + fastrand::f64() / 2.0),
            ))
            .await;
    }
}

impl Drop for Attempts {
    fn drop(&mut self) {
        self.broker.set_link(&self.name, None);
    }
}

impl Broker {
    pub fn links(&self) -> Vec<LinkReport> {
        let (links, traffic) = (self.links.lock().clone(), self.traffic.lock());
        let confirmations = self.caught_up.lock();
        let report = |(link, state): (LinkName, _)| {
            let traffic = traffic.get(&link).copied().unwrap_or_default();
            LinkReport {
                caught_up: confirmations
                    .get(&link)
                    .is_some_and(|at| at.elapsed() < CONFIRMATION_LASTS),
                host: self.pipeline.store.shared().map(|store| store.name.clone()),
                role: link.0,
                name: link.1,
                state,
                traffic,
            }
        };
        links.into_iter().map(report).collect()
    }

    pub(super) fn note_traffic(&self, name: &LinkName, note: impl FnOnce(&mut Traffic)) {
        note(self.traffic.lock().entry(name.clone()).or_default());
    }

    pub(super) fn set_link(&self, name: &LinkName, state: Option<LinkState>) {
        let mut links = self.links.lock();
        let before = match state.clone() {
            Some(state) => links.insert(name.clone(), state),
            None => links.remove(name),
        };
        self.pipeline.set_intake_up(
            links
                .iter()
                .all(|((role, _), state)| *role != Role::Consume || *state == LinkState::Up),
        );
        let (doing, on) = (
            if name.0 == Role::Consume {
                "consuming"
            } else {
                "relaying to"
            },
            &name.1,
        );
        match state.filter(|state| before.as_ref() != Some(state)) {
            Some(LinkState::Up) => tracing::info!("{doing} {on}"),
            Some(LinkState::Down(reason)) => {
                tracing::error!("not {doing} {on}: {reason}; trying again")
            }
            Some(LinkState::Blocked(reason)) => {
                tracing::warn!(
                    "the broker has blocked {doing} {on}: {reason}; events wait in the outbox"
                )
            }
            _ => {}
        }
    }
}
