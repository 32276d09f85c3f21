//! Replays and discards dead letters, a page at a time, each exactly once.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use anyhow::Result;
use tokio::time::Instant;

use crate::{
    config::{Order, Rate},
    event::{Cascade, Decoded, Destination, Event, EventId, Name, now_ms},
    host::Host,
    pipeline::{Arrival, Batch, REPLAY_IN_META, Route, Switches},
    reload::{Status, View},
    store::{
        Change, Count, DeadFilter, DeadLetter, Deed, Job, Page, Payload, Progress, Record, Source,
        Step, Target,
    },
};

const PAGE_ROWS: usize = 1000;
/// A paced replay sends about this much time's worth at once.
const BURST: Duration = Duration::from_millis(100);

pub enum Action {
    Replay {
        rate: Rate,
        /// Takes the place of the one dead letter chosen.
        corrected: Option<Box<Decoded>>,
    },
    Discard,
}

pub struct Request {
    pub action: Action,
    pub filter: DeadFilter,
    pub dry_run: bool,
    pub deed: Deed,
}

#[derive(Default)]
pub struct Tally {
    pub done: usize,
    /// The letters that stay as they are, since nothing would handle them.
    pub skipped: usize,
    /// Those of them whose event is switched off.
    pub switched_off: usize,
}

/// Why a dead letter is not replayed.
#[derive(PartialEq)]
enum Skip {
    Unreadable,
    NoSubscriber,
    SwitchedOff,
}

/// Covers the dead letters that exist now. Stops between pages once `abandoned`.
pub async fn run(host: &Host, mut request: Request, abandoned: impl Fn() -> bool) -> Result<Tally> {
    let (pipeline, began) = (&host.pipeline, Instant::now());
    let interval = match request.action {
        Action::Replay { rate, .. } if !request.dry_run => rate.interval,
        _ => Duration::ZERO,
    };
    let rows = (BURST.div_duration_f64(interval) as usize).clamp(1, PAGE_ROWS);
    let filter = request.filter.clone();
    let search = Arc::new(
        pipeline
            .store
            .blocking(|store| store.search_dead(filter))
            .await?,
    );
    let (mut tally, mut after) = (Tally::default(), 0);

    while !abandoned() {
        let edits = pipeline.lock_edits().await?;
        let search = search.clone();
        let read = pipeline.store.blocking(move |store| {
            let letters = store.dead(&search, Page { after, rows })?;
            let more = letters
                .last()
                .map(|last| {
                    store.dead(
                        &search,
                        Page {
                            after: last.id,
                            rows: 1,
                        },
                    )
                })
                .transpose()?;
            Ok((letters, more.is_some_and(|more| !more.is_empty())))
        });
        let (letters, more) = read.await?;
        let Some(last) = letters.last() else { break };
        after = last.id;

        let mut edit = Edit {
            host,
            views: host.plugins.views(),
            switches: pipeline.switches().borrow().clone(),
            request: &mut request,
            batch: Batch::default(),
            holding: BTreeSet::new(),
        };
        let mut done = 0;
        for letter in letters {
            match edit.add(letter) {
                Ok(()) => done += 1,
                Err(skip) => {
                    tally.skipped += 1;
                    tally.switched_off += usize::from(skip == Skip::SwitchedOff);
                }
            }
        }
        let Edit {
            mut batch, holding, ..
        } = edit;
        tally.done += done;
        if !request.dry_run && done > 0 {
            batch.changes.push(Change::Audit(Box::new(Deed {
                count: Some(tally.done as u64),
                ..request.deed.clone()
            })));
            // So that the hosts that hold those keys read them again.
            batch
                .changes
                .extend(holding.iter().map(|plugin| Change::Add {
                    plugin: plugin.clone(),
                    count: Count::Edits,
                    n: 1,
                }));
            let _halted = host.plugins.halt(|name| holding.contains(name)).await;
            pipeline.submit(batch).await?;
        }
        drop(edits);
        if more && !interval.is_zero() {
            tokio::time::sleep_until(began + interval.saturating_mul(tally.done as u32)).await;
        }
    }
    Ok(tally)
}

/// One page's commit.
struct Edit<'a> {
    host: &'a Host,
    views: BTreeMap<Name, View>,
    switches: Switches,
    request: &'a mut Request,
    batch: Batch,
    /// The plugins for which some of these dead letters hold a key.
    holding: BTreeSet<Name>,
}

impl Edit<'_> {
    fn add(&mut self, letter: DeadLetter) -> Result<(), Skip> {
        let (id, by, why) = (
            letter.id,
            self.request.deed.by.clone(),
            self.request.deed.why.clone(),
        );
        let strict = |name: &&Name| {
            self.views
                .get(*name)
                .is_some_and(|view| view.order == Order::Strict)
        };
        let holder = letter
            .plugin
            .as_ref()
            .filter(strict)
            .filter(|_| letter.event().is_some_and(|event| event.key.is_some()))
            .cloned();

        let step = match &mut self.request.action {
            Action::Discard => Step::Discarded { id, by, why },
            Action::Replay { corrected, .. } => {
                let corrected = corrected.take();
                let is_correction = corrected.is_some();
                let arrival = self.revive(&letter, corrected.map(|corrected| *corrected))?;
                let corrected_as = is_correction.then(|| arrival.event.uid.clone());
                // A place in line means nothing under another key. With several hosts its number may even be
                // one that the other key's host has not reached, and that host would wait for it for ever.
                let keeps_its_key = letter
                    .event()
                    .is_some_and(|event| event.lane() == arrival.event.lane());
                match holder.clone().filter(|_| keeps_its_key) {
                    // Back to its old place, ahead of the events that it was holding up.
                    Some(plugin) => {
                        let received = Step::Received {
                            event: arrival.event.clone(),
                            source: Source::Replay,
                        };
                        self.batch
                            .history
                            .push(Record::new(&arrival.event, now_ms(), received));
                        let job = Job {
                            seq: id,
                            event: arrival.event,
                            progress: Progress::default(),
                        };
                        self.batch.changes.push(Change::Park {
                            plugin,
                            jobs: vec![job],
                        });
                    }
                    None => self.batch.arrivals.push(arrival),
                }
                Step::Replayed {
                    id,
                    by,
                    why,
                    corrected_as,
                }
            }
        };
        self.holding.extend(holder);
        self.batch
            .history
            .extend(Record::of_letter(&letter, now_ms(), step));
        self.batch.changes.push(Change::Unbury { id });
        Ok(())
    }

    fn revive(&self, letter: &DeadLetter, corrected: Option<Decoded>) -> Result<Arrival, Skip> {
        let target = letter
            .plugin
            .clone()
            .map_or(Target::Subscribers, Target::Plugin);
        let mut arrival = match (&letter.payload, corrected) {
            (Payload::Event(event), None) => {
                Arrival::from_inside(event.clone(), Source::Replay, target)
            }
            (
                Payload::Event(original),
                Some(Decoded {
                    event, anonymous, ..
                }),
            ) => {
                let mut event = Event {
                    uid: if anonymous {
                        original.uid.clone()
                    } else {
                        event.uid
                    },
                    ..event
                };
                event.set_meta("corrects", original.uid.to_string());
                Arrival::from_inside(Arc::new(event), Source::Replay, target)
            }
            // It has never been through dedup, and its producer may have sent it again since.
            (Payload::Unreadable(body), corrected) => {
                let decoded = corrected
                    .or_else(|| self.host.config().envelope.decode(body, letter.at_ms).ok());
                let decoded = decoded.ok_or(Skip::Unreadable)?;
                Arrival::from_outside(decoded, Source::Replay, Route::To(target))
            }
        };
        let event = Arc::make_mut(&mut arrival.event);
        // A call that committed in only some of its databases is recorded there under the id of its first dead letter.
        if let Some(first) = letter
            .event()
            .and_then(|died| died.meta("first_replay").or(died.meta(REPLAY_IN_META)))
        {
            event.set_meta("first_replay", first.to_owned());
        }
        event.set_meta(REPLAY_IN_META, letter.id.to_string());
        event.cascade = Cascade::default();

        let takes = |view: &View| {
            view.subscribes_to(event.id)
                || (event.id == EventId::TIMER && view.status != Status::Retired)
        };
        // An event that died on its way out is sent as the config now says.
        let destination = self
            .host
            .config()
            .catalogue()
            .destination(event.id)
            .filter(|_| letter.was_outbound());
        let taken = match &letter.plugin {
            None if destination.is_some() => true,
            Some(plugin) => self.views.get(plugin).is_some_and(takes),
            None => self.views.values().any(takes),
        };
        if !taken {
            return Err(Skip::NoSubscriber);
        }
        if self.switches.stop(event) {
            return Err(Skip::SwitchedOff);
        }
        if let Some(destination) = destination {
            // A broadcast has been handled here already.
            let here_too = destination == Destination::Broadcast;
            arrival.route = Route::To(if here_too {
                Target::OtherServices
            } else {
                Target::Relay(destination)
            });
        }
        Ok(arrival)
    }
}
