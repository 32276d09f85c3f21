//! The one way in for events from outside: decode each or make a dead letter of it, wait at the
//! gate, and submit. The broker, HTTP, producers' outboxes and schedules all come through here.

use std::sync::Arc;

use andon_model::{Body, Cause, Change, Decoded, Envelope, Failure, Source, Target};
use anyhow::{Error, Result, anyhow};

use super::{
    batch::{Arrival, Batch, Receipt, Routing},
    handle::Pipeline,
    signals::Gate,
};

#[derive(Clone)]
pub struct Intake {
    pipeline: Arc<Pipeline>,
}

/// A batch of events from one source, while it is being gathered.
pub struct Incoming {
    pub(super) batch: Batch,
    source: Source,
    /// As it was when the batch was begun, so that all of its messages are read alike.
    pub envelope: Envelope,
    pub arrived_ms: i64,
}

impl Intake {
    pub fn new(pipeline: Arc<Pipeline>) -> Self {
        Self { pipeline }
    }

    pub fn begin(&self, source: Source) -> Incoming {
        Incoming {
            batch: Batch::default(),
            source,
            envelope: self.pipeline.envelope().borrow().clone(),
            arrived_ms: self.pipeline.services.now().wall_ms,
        }
    }

    pub fn is_open(&self) -> bool {
        *self.pipeline.signals.gate.borrow() == Gate::Open
    }

    /// For a source that can leave its events where they are. It waits here before it reads more.
    pub async fn until_open(&self) {
        // This cannot fail, since the pipeline holds the sender.
        let _ = self
            .pipeline
            .gate()
            .wait_for(|gate| *gate == Gate::Open)
            .await;
    }

    pub async fn until_shut(&self) {
        let _ = self
            .pipeline
            .gate()
            .wait_for(|gate| *gate != Gate::Open)
            .await;
    }

    /// The batch takes its place in line at once. The future resolves when it is committed, and
    /// only then may the source be told that its events are safe.
    pub fn submit(
        &self,
        incoming: Incoming,
    ) -> impl Future<Output = Result<Receipt>> + Unpin + use<> {
        self.pipeline.submit(incoming.batch)
    }

    /// For a source that must answer promptly. It fails at once while the gate is shut, and stops
    /// waiting for a commit that the store cannot write.
    pub async fn submit_or_refuse(&self, incoming: Incoming) -> Result<Receipt> {
        let mut gate = self.pipeline.gate();
        if let Some(reason) = self.pipeline.intake_stopped() {
            return Err(anyhow!(reason));
        }
        tokio::select! {
            biased;
            receipt = self.submit(incoming) => receipt,
            Ok(gate) = gate.wait_for(|gate| matches!(gate, Gate::Failing(_))) => Err(anyhow!(
                "{}; these events may yet be stored, so send them again with the same uids",
                gate.reason().unwrap_or_default()
            )),
        }
    }
}

impl Incoming {
    pub fn reserve(&mut self, events: usize) {
        self.batch.arrivals.reserve(events);
    }

    pub fn is_empty(&self) -> bool {
        self.batch.arrivals.is_empty() && self.batch.unreadable.is_empty()
    }

    /// Returns its arrival, in case the source knows more about it.
    pub fn add_event(&mut self, decoded: Decoded) -> &mut Arrival {
        // What comes from one of this service's queues has reached its destination.
        let routing = match self.source {
            Source::Broker => Routing::To(Target::Subscribers),
            _ => Routing::ByModule,
        };
        self.batch
            .arrivals
            .push_mut(Arrival::from_outside(decoded, self.source, routing))
    }

    /// Adds the event that a message holds. One that `decode` cannot read becomes a dead letter.
    pub fn add_message(
        &mut self,
        body: Body,
        decode: impl FnOnce(&Envelope, &Body, i64) -> Result<Decoded, Error>,
    ) -> Option<&mut Arrival> {
        match decode(&self.envelope, &body, self.arrived_ms) {
            Ok(decoded) => Some(self.add_event(decoded)),
            Err(error) => {
                let failure = Failure::new(Cause::Unreadable, format!("{error:#}"));
                self.batch.unreadable.push((body, failure));
                None
            }
        }
    }

    /// Adds a change that must be committed together with the events.
    pub fn add_change(&mut self, change: Change) {
        self.batch.changes.push(change);
    }
}
