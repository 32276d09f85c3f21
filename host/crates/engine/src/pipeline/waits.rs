//! Tells a caller who waits how each of its events has fared.
//!
//! With a shared store, the hosts that run the events leave their answers in it for this one.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use andon_model::{CallResult, Change, Name, WaitAnswer, WaitRequest, WaitStatus};
use anyhow::Result;
use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::mpsc;

use super::{
    batch::{Receipt, Update, Watch},
    handle::Pipeline,
    intake::Incoming,
};

const WAIT_AT_MOST: Duration = Duration::from_secs(30);
const POLL_ANSWERS_EVERY: Duration = Duration::from_millis(5);

/// This host's callers who are waiting.
pub struct Waits {
    pipeline: Arc<Pipeline>,
    last_number: AtomicU64,
    /// The requests that other hosts are to answer, by number.
    open: Mutex<HashMap<u64, mpsc::UnboundedSender<WaitAnswer>>>,
}

/// One caller's wait for one batch.
pub struct Waiter {
    pipeline: Arc<Pipeline>,
    answers: Answers,
}

enum Answers {
    Here(mpsc::UnboundedReceiver<Update>),
    Elsewhere(OpenRequest),
}

struct OpenRequest {
    waits: Arc<Waits>,
    number: u64,
    answers: mpsc::UnboundedReceiver<WaitAnswer>,
}

impl Drop for OpenRequest {
    fn drop(&mut self) {
        self.waits.open.lock().remove(&self.number);
    }
}

impl Waits {
    pub(crate) fn new(pipeline: Arc<Pipeline>) -> Self {
        Self {
            pipeline,
            last_number: AtomicU64::new(0),
            open: Mutex::default(),
        }
    }

    /// Call it before the batch is submitted. `plugins` is `None` for all.
    pub fn watch(self: &Arc<Self>, incoming: &mut Incoming, plugins: Option<Vec<Name>>) -> Waiter {
        let Some(inbox) = self.pipeline.services.coordinator.inbox() else {
            let (watch, waiter) = Waiter::here(&self.pipeline, plugins);
            incoming.batch.watch = Some(watch);
            return waiter;
        };
        let number = self.last_number.fetch_add(1, Relaxed);
        let (sender, answers) = mpsc::unbounded_channel();
        self.open.lock().insert(number, sender);
        self.pipeline.signals.answers_grew.notify_one();
        incoming.batch.watch = Some(Watch::Elsewhere(WaitRequest {
            host: inbox.host_id(),
            number,
            plugins,
        }));
        let request = OpenRequest {
            waits: self.clone(),
            number,
            answers,
        };
        Waiter {
            pipeline: self.pipeline.clone(),
            answers: Answers::Elsewhere(request),
        }
    }

    /// Brings the other hosts' answers to this host's callers. Runs until it is dropped.
    pub(crate) async fn collect_answers(&self) {
        let services = &self.pipeline.services;
        let Some(inbox) = services.coordinator.inbox() else {
            return;
        };
        let something_new = &self.pipeline.signals.answers_grew;
        let mut stall = services.stalls.watch("answers to callers who wait");
        loop {
            while self.open.lock().is_empty() {
                stall.recovered();
                something_new.notified().await;
            }
            services
                .runtime
                .timeout(POLL_ANSWERS_EVERY, something_new.notified())
                .await;
            // While the store is down there are none, and the callers give up in their own time.
            for bytes in stall.check(inbox.take_answers().await).unwrap_or_default() {
                if let Ok(answer) = postcard::from_bytes::<WaitAnswer>(&bytes)
                    && let Some(caller) = self.open.lock().get(&answer.number)
                {
                    let _ = caller.send(answer);
                }
            }
        }
    }
}

impl Waiter {
    pub(super) fn here(pipeline: &Arc<Pipeline>, plugins: Option<Vec<Name>>) -> (Watch, Self) {
        let (updates, receiver) = mpsc::unbounded_channel();
        let waiter = Self {
            pipeline: pipeline.clone(),
            answers: Answers::Here(receiver),
        };
        (Watch::Here { plugins, updates }, waiter)
    }

    /// `uids` are those of the whole batch, duplicates included.
    pub async fn results(self, receipt: Receipt, uids: &[Name]) -> Vec<CallResult> {
        let runtime = &self.pipeline.services.runtime;
        let mut results = receipt.results;
        match self.answers {
            Answers::Here(mut updates) => {
                let follow = async {
                    while let Some(Update {
                        index,
                        status,
                        reason,
                    }) = updates.recv().await
                    {
                        results[index].outcome = status;
                        results[index].reason = reason;
                    }
                };
                runtime.timeout(WAIT_AT_MOST, follow).await;
            }
            Answers::Elsewhere(mut request) => {
                let mut answered = Vec::new();
                let gather = async {
                    while answered.len() < uids.len() - receipt.duplicates
                        && let Some(answer) = request.answers.recv().await
                    {
                        answered.extend(answer.uids);
                        results.extend(answer.results);
                    }
                };
                if runtime.timeout(WAIT_AT_MOST, gather).await.is_none() {
                    let answered = BTreeSet::from_iter(answered);
                    results.extend(
                        uids.iter()
                            .filter(|uid| !answered.contains(*uid))
                            .map(unanswered),
                    );
                }
                let places: BTreeMap<_, _> = uids.iter().zip(0..).collect();
                results.sort_by_key(|result| places.get(&result.uid).copied());
            }
        }
        results
    }

    /// Leaves the results of a batch from the inbox for the host whose caller waits.
    pub(super) async fn answer(
        self,
        request: WaitRequest,
        receipt: Receipt,
        uids: Vec<Name>,
    ) -> Result<()> {
        let pipeline = self.pipeline.clone();
        let results = self.results(receipt, &uids).await;
        let answer = postcard::to_stdvec(&WaitAnswer {
            number: request.number,
            uids,
            results,
        })?;
        pipeline
            .submit(
                vec![Change::Answer {
                    host: request.host,
                    answer,
                }]
                .into(),
            )
            .await
            .map(drop)
    }
}

fn unanswered(uid: &Name) -> CallResult {
    CallResult {
        uid: uid.clone(),
        plugin: None,
        outcome: WaitStatus::Waiting,
        reason: Some("its host has not answered in time".to_owned()),
    }
}
