//! Replays and discards dead letters, a page at a time, each exactly once.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use andon_model::{
    AuditEntry, Cascade, Change, Count, DeadFilter, DeadLetter, DeadSearch, Decoded, Destination,
    Envelope, Event, EventId, FIRST_REPLAY_IN_META, Job, Name, Page, Payload, PluginStatus,
    Progress, REPLAY_IN_META, Rate, RateLimiter, Record, Source, Step, Target,
};
use anyhow::Result;

use crate::{
    pipeline::{Arrival, Batch, DeadLetterLock, Pipeline, Routing, Switchboard, Switches},
    plugins::{PluginView, Plugins},
    store::Store,
};

const PAGE_ROWS: usize = 1000;
/// A paced replay sends about this much time's worth at once.
const BURST: Duration = Duration::from_millis(100);

pub enum ReplayAction {
    Replay {
        rate: Rate,
        /// It takes the place of the one dead letter that is chosen.
        corrected: Option<Box<Decoded>>,
    },
    Discard,
}

pub struct ReplayRequest {
    pub action: ReplayAction,
    pub filter: DeadFilter,
    pub dry_run: bool,
    pub audit: AuditEntry,
}

#[derive(Default)]
pub struct ReplayTally {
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

#[derive(Clone)]
pub struct Replayer {
    pub(crate) pipeline: Arc<Pipeline>,
    pub(crate) plugins: Arc<Plugins>,
    pub(crate) switches: Arc<Switchboard>,
    pub(crate) lock: DeadLetterLock,
}

struct LetterPage {
    letters: Vec<DeadLetter>,
    is_last: bool,
}

impl Replayer {
    /// Covers the dead letters that exist now. It stops between pages once `is_abandoned`, and the
    /// future must not be dropped within one.
    pub async fn run(
        &self,
        mut request: ReplayRequest,
        is_abandoned: impl Fn() -> bool,
    ) -> Result<ReplayTally> {
        let services = &self.pipeline.services;
        let interval = match request.action {
            ReplayAction::Replay { rate, .. } if !request.dry_run => rate.interval,
            _ => Duration::ZERO,
        };
        let mut limiter = RateLimiter::free_at(services.now().steady);
        let mut page = Page {
            after: 0,
            rows: (BURST.div_duration_f64(interval) as usize).clamp(1, PAGE_ROWS),
        };
        let filter = request.filter.clone();
        let search = Arc::new(services.read(|store| store.search_dead(filter)).await?);
        let mut tally = ReplayTally::default();

        while !is_abandoned() {
            let locked = self.lock.lock().await?;
            let search = search.clone();
            let LetterPage { letters, is_last } = services
                .read(move |store| read_page(store, &search, page))
                .await?;
            page.after = letters.last().map_or(page.after, |letter| letter.id);
            let done = self.apply(letters, &mut request, &mut tally).await?;
            drop(locked);
            if is_last {
                break;
            }
            let now = services.now().steady;
            limiter.take_catching_up(now, interval.saturating_mul(done as u32), BURST);
            services.runtime.sleep(limiter.wait(now)).await;
        }
        Ok(tally)
    }

    /// Commits one page's changes. Returns how many of its letters were not skipped.
    async fn apply(
        &self,
        letters: Vec<DeadLetter>,
        request: &mut ReplayRequest,
        tally: &mut ReplayTally,
    ) -> Result<usize> {
        let mut edit = PageEdit {
            envelope: self.pipeline.envelope().borrow().clone(),
            views: self.plugins.views(),
            switches: self.switches.current(),
            now_ms: self.pipeline.services.now().wall_ms,
            batch: Batch::default(),
            strict_plugins: BTreeSet::new(),
            other_plugins: BTreeSet::new(),
        };
        let mut done = 0;
        for letter in letters {
            match edit.add(&letter, request) {
                Ok(()) => done += 1,
                Err(skip) => {
                    tally.skipped += 1;
                    tally.switched_off += usize::from(skip == Skip::SwitchedOff);
                }
            }
        }
        tally.done += done;
        if request.dry_run || done == 0 {
            return Ok(done);
        }

        let PageEdit {
            mut batch,
            strict_plugins,
            other_plugins,
            ..
        } = edit;
        let audit = AuditEntry {
            count: Some(tally.done as u64),
            ..request.audit.clone()
        };
        batch.changes.push(Change::Audit(Box::new(audit)));
        // Other hosts watch this count, and read their held keys again when it changes.
        for plugin in &strict_plugins {
            batch.changes.push(Change::Add {
                plugin: plugin.clone(),
                count: Count::Edits,
                n: 1,
            });
        }
        // Another host may serve a version or a config with strict order, as during a release.
        if self.pipeline.services.coordinator.host_name().is_some() {
            for plugin in other_plugins {
                batch.changes.push(Change::Add {
                    plugin,
                    count: Count::Removals,
                    n: 1,
                });
            }
        }
        let _halted = self
            .plugins
            .halt(|name| strict_plugins.contains(name))
            .await;
        self.pipeline.submit(batch).await?;
        Ok(done)
    }
}

fn read_page(store: &dyn Store, search: &DeadSearch, page: Page) -> Result<LetterPage> {
    let letters = store.dead(search, page)?;
    let is_last = match letters.last() {
        Some(last) => store
            .dead(
                search,
                Page {
                    after: last.id,
                    rows: 1,
                },
            )?
            .is_empty(),
        None => true,
    };
    Ok(LetterPage { letters, is_last })
}

/// The commit for one page of dead letters.
struct PageEdit {
    envelope: Envelope,
    views: BTreeMap<Name, PluginView>,
    switches: Switches,
    now_ms: i64,
    batch: Batch,
    /// The plugins for which some of these dead letters hold a key.
    strict_plugins: BTreeSet<Name>,
    /// The plugins for which some of them have a key, and do not hold it on this host.
    other_plugins: BTreeSet<Name>,
}

impl PageEdit {
    fn add(&mut self, letter: &DeadLetter, request: &mut ReplayRequest) -> Result<(), Skip> {
        let id = letter.id;
        let by = request.audit.by.clone();
        let why = request.audit.why.clone();
        let step = match &mut request.action {
            ReplayAction::Discard => Step::Discarded { id, by, why },
            ReplayAction::Replay { corrected, .. } => {
                let correction = corrected.take().map(|corrected| *corrected);
                let is_correction = correction.is_some();
                let arrival = self.revive(letter, correction)?;
                let corrected_as = is_correction.then(|| arrival.event.uid.clone());
                self.send_again(letter, arrival);
                Step::Replayed {
                    id,
                    by,
                    why,
                    corrected_as,
                }
            }
        };
        if let Some(plugin) = self.holder(letter) {
            self.strict_plugins.insert(plugin.clone());
        } else {
            self.other_plugins.extend(plugin_if_keyed(letter).cloned());
        }
        self.batch
            .history
            .extend(Record::of_letter(letter, self.now_ms, step));
        self.batch.changes.push(Change::RemoveDeadLetter { id });
        Ok(())
    }

    /// The plugin for which this letter may hold up its key on this host. If the order is not known
    /// it counts as strict, since a letter's old place is right under any order.
    fn holder<'a>(&self, letter: &'a DeadLetter) -> Option<&'a Name> {
        let plugin = plugin_if_keyed(letter)?;
        self.views.get(plugin)?.may_be_strict().then_some(plugin)
    }

    fn send_again(&mut self, letter: &DeadLetter, arrival: Arrival) {
        // A place in line means nothing under another key. With several hosts its number may even
        // be one that the other key's host has not reached, and that host would skip all below it.
        let keeps_its_key = letter
            .event()
            .is_some_and(|event| event.lane() == arrival.event.lane());
        let Some(plugin) = self.holder(letter).filter(|_| keeps_its_key) else {
            self.batch.arrivals.push(arrival);
            return;
        };
        // It goes back to its old place, ahead of the events that it was holding up.
        let received = Step::Received {
            event: arrival.event.clone(),
            source: Source::Replay,
        };
        self.batch
            .history
            .push(Record::new(&arrival.event, self.now_ms, received));
        let job = Job {
            seq: letter.id,
            event: arrival.event,
            progress: Progress::default(),
        };
        self.batch.changes.push(Change::Park {
            plugin: plugin.clone(),
            jobs: vec![job],
        });
    }

    /// The arrival that takes the letter's place.
    fn revive(&self, letter: &DeadLetter, correction: Option<Decoded>) -> Result<Arrival, Skip> {
        let target = letter
            .plugin
            .clone()
            .map_or(Target::Subscribers, Target::Plugin);
        let mut arrival = match (&letter.payload, correction) {
            (Payload::Event(event), None) => {
                Arrival::from_inside(event.clone(), Source::Replay, target)
            }
            (Payload::Event(original), Some(correction)) => Arrival::from_inside(
                Arc::new(correct(original, correction)),
                Source::Replay,
                target,
            ),
            // It has never been through dedup, and its producer may have sent it again since.
            (Payload::Unreadable(body), correction) => {
                let decoded = correction.or_else(|| self.envelope.decode(body, letter.at_ms).ok());
                Arrival::from_outside(
                    decoded.ok_or(Skip::Unreadable)?,
                    Source::Replay,
                    Routing::To(target),
                )
            }
        };

        let event = Arc::make_mut(&mut arrival.event);
        // A call that committed in only some of its databases is recorded there under the id of
        // its first dead letter.
        let first = letter.event().and_then(|died| {
            died.meta(FIRST_REPLAY_IN_META)
                .or(died.meta(REPLAY_IN_META))
        });
        if let Some(first) = first {
            event.set_meta(FIRST_REPLAY_IN_META, first.to_owned());
        }
        event.set_meta(REPLAY_IN_META, letter.id.to_string());
        event.cascade = Cascade::default();

        // An event that died on its way out is sent as the config now says.
        let destination = self
            .envelope
            .catalogue
            .destination(event.id)
            .filter(|_| letter.was_outbound());
        if destination.is_none() && !self.is_taken(letter.plugin.as_ref(), event.id) {
            return Err(Skip::NoSubscriber);
        }
        if self.switches.stop(event) {
            return Err(Skip::SwitchedOff);
        }
        match destination {
            // A broadcast has been handled here already.
            Some(Destination::Broadcast) => arrival.routing = Routing::To(Target::OtherServices),
            Some(destination) => arrival.routing = Routing::To(Target::Relay(destination)),
            None => {}
        }
        Ok(arrival)
    }

    /// Whether this plugin, or with `None` any plugin, would take the event.
    fn is_taken(&self, plugin: Option<&Name>, id: EventId) -> bool {
        let takes = |view: &PluginView| {
            view.subscribes_to(id) || (id == EventId::TIMER && view.status != PluginStatus::Retired)
        };
        match plugin {
            Some(plugin) => self.views.get(plugin).is_some_and(takes),
            None => self.views.values().any(takes),
        }
    }
}

fn plugin_if_keyed(letter: &DeadLetter) -> Option<&Name> {
    let has_key = letter.event().is_some_and(|event| event.key.is_some());
    letter.plugin.as_ref().filter(|_| has_key)
}

/// A correction keeps the original's uid unless it has one of its own.
fn correct(
    original: &Event,
    Decoded {
        mut event,
        anonymous,
        ..
    }: Decoded,
) -> Event {
    if anonymous {
        event.uid = original.uid.clone();
    }
    event.set_meta("corrects", original.uid.to_string());
    event
}
