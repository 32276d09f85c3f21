//! The host's own system events: one when a trouble begins or grows, and one when it ends.
//!
//! They go straight to the plugins here, so they need no broker. They also pass the gate, since a
//! shut gate is one of the things that they tell of.

mod find;
mod notifier;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use andon_engine::{Arrival, Batch, Pipeline};
use andon_model::{Change, Event, EventId, Name, Source, StateKey, Target};
use serde_json::json;
use tokio::sync::watch;

use self::{
    find::{Finder, Subject, Trouble},
    notifier::{Notice, Notifier},
};
use crate::{config::Config, report::HostReport};

const LOOK_EVERY: Duration = Duration::from_millis(500);
/// Decides which host does this work, and is the name under which the store remembers it.
const WORK_NAME: &str = "troubles";

/// Runs until it is dropped.
pub async fn run(
    pipeline: &Pipeline,
    config: &watch::Receiver<Arc<Config>>,
    service_report: impl Fn() -> HostReport,
) {
    let services = &pipeline.services;
    if !services.coordinator.owns(WORK_NAME) {
        return;
    }
    let key = StateKey::host(WORK_NAME, "");
    let remembered = services.remembered(key.clone()).await.ok().flatten();
    let mut notifier = Notifier::new(remembered.unwrap_or_default());
    let mut finder = Finder::default();
    loop {
        tokio::time::sleep(LOOK_EVERY).await;
        if !pipeline.listeners().borrow().system {
            continue;
        }
        let counts = services.read(|store| store.counts()).await;
        let config = config.borrow().clone();
        let mut found = match &counts {
            Ok(counts) => finder.find(service_report(), counts, &config.system),
            Err(_) => BTreeMap::new(),
        };
        let read_error = counts.as_ref().err().map(|error| format!("{error:#}"));
        if let Some(text) = pipeline.intake_stopped().or(read_error) {
            found.insert(
                Subject::new("store_failing", "store"),
                Trouble {
                    text,
                    degree: 0,
                    may_be_feedback: false,
                },
            );
        }

        let before = notifier.ongoing.clone();
        let notices = notifier.update(found, counts.is_ok());
        if notifier.ongoing != before {
            let mut batch = Batch::default();
            batch.arrivals.extend(
                notices
                    .into_iter()
                    .map(|notice| system_event(&config.service, notice)),
            );
            batch
                .changes
                .extend(Change::remember(key.clone(), &notifier.ongoing));
            // Plugins are called at once. The commit may be what is failing, so it is not waited
            // for.
            drop(pipeline.submit(batch));
        }
    }
}

fn system_event(service: &str, notice: Notice) -> Arrival {
    let Notice { subject, text } = notice;
    let key = format!("andon.{}", subject.kind);
    let data = json!({
        "service": service,
        "subject": subject.name,
        "resolved": text.is_none(),
        "text": text,
    });
    let event = Event::new(
        EventId::SYSTEM,
        Name::default(),
        Some(key.into()),
        data.to_string(),
    );
    Arrival::from_inside(Arc::new(event), Source::Host, Target::Subscribers)
}
