//! Tells a caller who waits how each event has fared. With a shared store, the events' owners answer through it.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::Result;
use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::{
    sync::{Notify, mpsc},
    time::timeout,
};

use super::{Batch, Pipeline, Receipt, inbox::POLL_EVERY};
use crate::{
    event::Name,
    store::{Ask, Change},
};

const WAIT_AT_MOST: Duration = Duration::from_secs(30);

#[derive(Serialize, Deserialize)]
pub struct CallResult {
    pub uid: Name,
    pub plugin: Option<Name>,
    pub outcome: Went,
    pub reason: Option<String>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Went {
    Done,
    Waiting,
    Dead,
}

/// Replaces the receipt's result at that index.
pub(super) type Update = (usize, Went, Option<String>);

pub enum Watch {
    /// The channel closes once every plugin has tried or has to wait. `plugins` is `None` for all.
    Here {
        plugins: Option<Vec<Name>>,
        updates: mpsc::UnboundedSender<Update>,
    },
    /// It goes into the inbox with the events.
    Elsewhere(Ask),
}

/// The caller's end of a [`Watch`].
pub enum Waiter {
    Here(mpsc::UnboundedReceiver<Update>),
    Elsewhere(Asked),
}

pub struct Asked {
    asks: Arc<Asks>,
    number: u64,
    answers: mpsc::UnboundedReceiver<Answer>,
}

/// This host's asks that are still open.
#[derive(Default)]
pub(super) struct Asks {
    last: AtomicU64,
    open: Mutex<HashMap<u64, mpsc::UnboundedSender<Answer>>>,
    /// One has been opened, or this host has answered one.
    pub look: Notify,
}

/// How some of an ask's events have fared.
#[derive(Serialize, Deserialize)]
struct Answer {
    number: u64,
    uids: Vec<Name>,
    results: Vec<CallResult>,
}

impl Watch {
    pub(super) fn here(plugins: Option<Vec<Name>>) -> (Self, Waiter) {
        let (updates, receiver) = mpsc::unbounded_channel();
        (Self::Here { plugins, updates }, Waiter::Here(receiver))
    }
}

impl Waiter {
    /// `uids` are those of the whole batch.
    pub async fn results(
        self,
        Receipt {
            duplicates,
            mut results,
        }: Receipt,
        uids: &[Name],
    ) -> Vec<CallResult> {
        match self {
            Self::Here(mut updates) => {
                let follow = async {
                    while let Some((index, outcome, reason)) = updates.recv().await {
                        (results[index].outcome, results[index].reason) = (outcome, reason);
                    }
                };
                let _ = timeout(WAIT_AT_MOST, follow).await;
                results
            }
            Self::Elsewhere(asked) => asked.results(uids, uids.len() - duplicates).await,
        }
    }
}

impl Asked {
    async fn results(mut self, uids: &[Name], accepted: usize) -> Vec<CallResult> {
        let (mut results, mut answered) = (Vec::new(), Vec::new());
        let gather = async {
            while answered.len() < accepted
                && let Some(answer) = self.answers.recv().await
            {
                answered.extend(answer.uids);
                results.extend(answer.results);
            }
        };
        if timeout(WAIT_AT_MOST, gather).await.is_err() {
            let (answered, reason) = (
                HashSet::from_iter(answered),
                "its host has not answered in time",
            );
            let silent = uids.iter().filter(|uid| !answered.contains(*uid)).cloned();
            results.extend(silent.map(|uid| CallResult {
                uid,
                plugin: None,
                outcome: Went::Waiting,
                reason: Some(reason.into()),
            }));
        }
        let places: BTreeMap<_, _> = uids.iter().zip(0..).collect();
        results.sort_by_key(|result| places.get(&result.uid).copied());
        results
    }
}

impl Drop for Asked {
    fn drop(&mut self) {
        self.asks.open.lock().remove(&self.number);
    }
}

impl Pipeline {
    /// For a batch from outside. `plugins` is `None` for all.
    pub fn watch(&self, plugins: Option<Vec<Name>>) -> (Watch, Waiter) {
        let Some(store) = self.store.shared() else {
            return Watch::here(plugins);
        };
        let (asks, (sender, answers)) = (self.signals.asks.clone(), mpsc::unbounded_channel());
        let number = asks.last.fetch_add(1, Relaxed);
        asks.open.lock().insert(number, sender);
        asks.look.notify_one();
        (
            Watch::Elsewhere(Ask {
                host: store.host,
                number,
                plugins,
            }),
            Waiter::Elsewhere(Asked {
                asks,
                number,
                answers,
            }),
        )
    }

    /// Sends a watched batch's results to the host that asked.
    pub(super) async fn answer(
        self: Arc<Self>,
        ask: Ask,
        waiter: Waiter,
        receipt: Receipt,
        uids: Vec<Name>,
    ) -> Result<()> {
        let results = waiter.results(receipt, &uids).await;
        let answer = postcard::to_stdvec(&Answer {
            number: ask.number,
            uids,
            results,
        })?;
        self.submit(Batch::from(vec![Change::Answer {
            host: ask.host,
            answer,
        }]))
        .await
        .map(drop)
    }

    /// Brings the answers to this host's asks. Runs until it is dropped.
    pub async fn run_answers(&self) {
        let (Some(store), asks) = (self.store.shared(), &self.signals.asks) else {
            return;
        };
        let mut stall = self.stalls().watch("answers to callers who wait");
        loop {
            while asks.open.lock().is_empty() {
                stall.recovered();
                asks.look.notified().await;
            }
            let _ = timeout(POLL_EVERY / 4, asks.look.notified()).await;
            // While the store is down there are none, and the callers give up in their own time.
            for bytes in stall.check(store.take_answers().await).unwrap_or_default() {
                if let Ok(answer) = postcard::from_bytes::<Answer>(&bytes)
                    && let Some(caller) = asks.open.lock().get(&answer.number)
                {
                    let _ = caller.send(answer);
                }
            }
        }
    }
}
