//! The host's own system events: one when a trouble begins or grows, and one when it ends.
//!
//! They go straight to the plugins here, so they need no broker.

mod find;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::{Duration, Instant},
};

use serde_json::json;

use self::find::{Finder, Subject, Trouble};
use crate::{
    event::{Event, EventId, Name},
    host::Host,
    pipeline::{Arrival, Batch},
    store::{Cell, Change, Source, Target},
    throttle::Throttle,
};

const LOOK_EVERY: Duration = Duration::from_millis(500);
/// One trouble is raised once in this long at most, and all of them `RAISES` times.
const QUIET: Duration = Duration::from_secs(60);
const RAISES: u32 = 60;
const STORE_FAILING: &str = "store_failing";

struct Teller<'a> {
    host: &'a Host,
    /// The troubles that have not ended, each with its degree, and whether it was told of or hushed.
    /// They are remembered, so that a restart too can end them.
    known: BTreeMap<Subject, (i64, bool)>,
    raised: BTreeMap<Subject, Instant>,
    /// What was found last time. A trouble counts once it is found twice running, as half a file is not.
    before: BTreeSet<Subject>,
    throttle: Throttle,
}

/// Runs until it is dropped.
pub async fn run(host: &Host) {
    if !host.pipeline.store.holds("troubles") {
        return;
    }
    let cell = Cell::host("troubles", "");
    let known = host
        .pipeline
        .store
        .remembered(cell.clone())
        .await
        .ok()
        .flatten()
        .unwrap_or_default();
    let (raised, before, throttle) = (
        BTreeMap::new(),
        BTreeSet::new(),
        Throttle::new(RAISES, QUIET),
    );
    let (mut finder, mut teller) = (
        Finder::default(),
        Teller {
            host,
            known,
            raised,
            before,
            throttle,
        },
    );
    loop {
        tokio::time::sleep(LOOK_EVERY).await;
        if !host.pipeline.listeners().borrow().system {
            continue;
        }
        let found = finder.find(host).await;
        let (whole, gate) = (found.is_ok(), host.pipeline.intake_stopped());
        let store_trouble = gate.or_else(|| found.as_ref().err().map(|error| format!("{error:#}")));
        let mut found = found.unwrap_or_default();
        found.extend(store_trouble.map(|text| {
            (
                (STORE_FAILING.into(), "store".into()),
                Trouble {
                    text,
                    degree: 0,
                    echo: false,
                },
            )
        }));

        let known = teller.known.clone();
        let arrivals = teller.tell(found, whole);
        if teller.known != known {
            let changes = Change::remember(cell.clone(), &teller.known)
                .into_iter()
                .collect();
            // Plugins are called at once. The commit may be what is failing, so it is not waited for.
            drop(host.pipeline.submit(Batch {
                arrivals,
                changes,
                ..Batch::default()
            }));
        }
    }
}

impl Teller<'_> {
    /// Unless `whole`, what is missing from `found` has not ended.
    fn tell(&mut self, found: BTreeMap<Subject, Trouble>, whole: bool) -> Vec<Arrival> {
        let service = self.host.config().service.clone();
        let ended = self
            .known
            .extract_if(.., |subject, _| whole && !found.contains_key(subject));
        let mut arrivals: Vec<_> = ended
            .filter(|(_, (_, told))| *told)
            .map(|(subject, _)| event(&service, &subject, None))
            .collect();

        self.raised.retain(|_, at| at.elapsed() < QUIET);
        let before = std::mem::replace(&mut self.before, found.keys().cloned().collect());
        for (subject, trouble) in found
            .into_iter()
            .filter(|(subject, _)| before.contains(subject))
        {
            let known = self.known.get(&subject).copied();
            if known.is_some_and(|(degree, _)| degree >= trouble.degree) {
                continue;
            }
            if trouble.echo {
                self.known.insert(
                    subject,
                    (trouble.degree, known.is_some_and(|(_, told)| told)),
                );
            } else if !self.raised.contains_key(&subject) && self.throttle.allows() {
                arrivals.push(event(&service, &subject, Some(trouble.text)));
                self.raised.insert(subject.clone(), Instant::now());
                self.known.insert(subject, (trouble.degree, true));
            }
        }
        arrivals
    }
}

/// With no text, the trouble has ended.
fn event(service: &str, (kind, subject): &Subject, text: Option<String>) -> Arrival {
    let data =
        json!({ "service": service, "subject": subject, "resolved": text.is_none(), "text": text });
    let event = Event::new(
        EventId::SYSTEM,
        Name::default(),
        Some(format!("andon.{kind}").into()),
        data.to_string(),
    );
    Arrival::from_inside(Arc::new(event), Source::Host, Target::Subscribers)
}
