//! How each link is doing: for the status page, the metrics, the log and the hold on timers.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use andon_engine::Pipeline;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

/// A link is caught up only while it keeps confirming that. A longer gap means that the whole
/// process has stood still, and its queue has filled meanwhile.
pub(crate) const CAUGHT_UP_LASTS: Duration = Duration::from_millis(1500);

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

/// Names a link across all of its connections.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct LinkId {
    pub role: Role,
    /// The queue or the exchange.
    pub name: String,
}

pub(crate) struct LinkStatuses {
    pipeline: Arc<Pipeline>,
    states: Mutex<BTreeMap<LinkId, LinkState>>,
    /// An entry outlives its link's state, so that a count never goes back.
    traffic: Mutex<BTreeMap<LinkId, Traffic>>,
    /// The links that have caught up with their queues, and when each last confirmed that.
    caught_up: Mutex<BTreeMap<LinkId, Instant>>,
}

impl LinkStatuses {
    pub fn new(pipeline: Arc<Pipeline>) -> Self {
        Self {
            pipeline,
            states: Mutex::default(),
            traffic: Mutex::default(),
            caught_up: Mutex::default(),
        }
    }

    pub fn reports(&self) -> Vec<LinkReport> {
        let host = self.pipeline.services.coordinator.host_name();
        let states = self.states.lock().clone();
        let traffic = self.traffic.lock();
        let caught_up = self.caught_up.lock();
        let report = |(id, state): (LinkId, LinkState)| LinkReport {
            host: host.map(str::to_owned),
            traffic: traffic.get(&id).copied().unwrap_or_default(),
            caught_up: caught_up
                .get(&id)
                .is_some_and(|at| at.elapsed() < CAUGHT_UP_LASTS),
            role: id.role,
            name: id.name,
            state,
        };
        states.into_iter().map(report).collect()
    }

    /// Logs the state if it is new.
    pub fn set_state(&self, id: &LinkId, state: LinkState) {
        let mut states = self.states.lock();
        let before = states.insert(id.clone(), state.clone());
        self.tell_pipeline(&states);
        if before.as_ref() != Some(&state) {
            log_state(id, &state);
        }
    }

    /// Takes the link out of the reports.
    pub fn remove(&self, id: &LinkId) {
        let mut states = self.states.lock();
        states.remove(id);
        self.tell_pipeline(&states);
    }

    pub fn count_messages(&self, id: &LinkId, messages: u64) {
        self.traffic.lock().entry(id.clone()).or_default().messages += messages;
    }

    pub fn set_queue_depth(&self, id: &LinkId, depth: Option<u32>) {
        self.traffic.lock().entry(id.clone()).or_default().ready = depth;
    }

    pub fn confirm_caught_up(&self, id: &LinkId, at: Instant) {
        self.caught_up.lock().insert(id.clone(), at);
    }

    pub fn clear_caught_up(&self, id: &LinkId) {
        self.caught_up.lock().remove(id);
    }

    /// It is called under the lock, so that an older answer cannot overwrite a newer one.
    fn tell_pipeline(&self, states: &BTreeMap<LinkId, LinkState>) {
        let are_up = states
            .iter()
            .filter(|(id, _)| id.role == Role::Consume)
            .all(|(_, state)| *state == LinkState::Up);
        self.pipeline.set_all_queues_up(are_up);
    }
}

fn log_state(id: &LinkId, state: &LinkState) {
    let name = &id.name;
    let doing = match id.role {
        Role::Consume => "consuming",
        Role::Relay => "relaying to",
    };
    match state {
        LinkState::Up => tracing::info!("{doing} {name}"),
        LinkState::Down(reason) => tracing::error!("not {doing} {name}: {reason}; trying again"),
        LinkState::Blocked(reason) => tracing::warn!(
            "the broker has blocked {doing} {name}: {reason}; events wait in the outbox"
        ),
        LinkState::Connecting | LinkState::Held => {}
    }
}
