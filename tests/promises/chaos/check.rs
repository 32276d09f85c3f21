//! Holds what a run left behind against what was sent. It knows only the public API and the broker.

use std::{
    collections::{HashMap, HashSet},
    fmt,
};

use rig::*;

pub const KEYS: u64 = 500;
const PLUGINS: [&str; 2] = ["steady", "flaky"];

/// Event `n` has the uid `n` and the key `n % KEYS`. The broker confirmed every one.
#[derive(Clone, Copy, Debug)]
pub struct Plan {
    pub events: u64,
    pub seed: u64,
}

impl Plan {
    fn roll(&self, n: u64) -> u8 {
        fastrand::Rng::with_seed(self.seed << 32 ^ n).u8(..100)
    }

    /// Whether `flaky` never succeeds with it.
    pub fn dies(&self, n: u64) -> bool {
        self.roll(n) < 2
    }

    /// How often `flaky` fails it first.
    pub fn failures(&self, n: u64) -> u64 {
        match self.roll(n) {
            2 => 2,
            1 | 3..=6 => 1,
            _ => 0,
        }
    }
}

/// What a plugin's state says of one event.
struct Witness {
    times: u64,
    place: u64,
    attempt: u64,
}

/// An emit, as it arrived on the broker.
struct Report {
    uid: String,
    n: u64,
    attempt: u64,
}

#[derive(Default)]
pub struct Evidence {
    witnesses: HashMap<(&'static str, u64), Witness>,
    dead: HashMap<(&'static str, u64), u64>,
    reports: Vec<Report>,
}

impl Evidence {
    pub async fn gather(rig: &Rig, amqp: &Amqp) -> Self {
        let mut evidence = Self::default();
        for plugin in PLUGINS {
            rig.each(&format!("/v1/state?plugin={plugin}&limit=10000"), |item| {
                if let Ok(n) = item["name"].text().parse() {
                    let [times, place, attempt] =
                        ["times", "place", "attempt"].map(|field| item["value"][field].number());
                    evidence.witnesses.insert(
                        (plugin, n),
                        Witness {
                            times,
                            place,
                            attempt,
                        },
                    );
                }
            })
            .await;
            let count = |letter: Value| {
                *evidence
                    .dead
                    .entry((plugin, letter["uid"].text().parse().unwrap()))
                    .or_default() += 1
            };
            rig.each(&format!("/v1/dead?plugin={plugin}"), count).await;
        }
        let (ready, _) = amqp.inspect("orders").await.unwrap();
        let report = |Message { body, .. }| Report {
            uid: body["uid"].text().to_owned(),
            n: body["data"]["n"].number(),
            attempt: body["data"]["attempt"].number(),
        };
        evidence.reports = amqp
            .take("orders", ready as usize)
            .await
            .into_iter()
            .map(report)
            .collect();
        evidence
    }

    pub fn check(&self, plan: &Plan) -> Vec<String> {
        let mut findings = Vec::new();
        for plugin in PLUGINS {
            let mut places = [0; KEYS as usize];
            for n in 0..plan.events {
                let (witness, letters) = (
                    self.witnesses.get(&(plugin, n)),
                    self.dead.get(&(plugin, n)).copied().unwrap_or_default(),
                );
                let (times, doomed) = (
                    witness.map_or(0, |witness| witness.times),
                    plugin == "flaky" && plan.dies(n),
                );
                match (times, letters) {
                    (0, 0) => findings.push(format!("event {n} was lost to {plugin}")),
                    (1, 0) if !doomed => {}
                    (0, 1) if doomed => {}
                    _ => findings.push(format!(
                        "event {n} took effect {times} times in {plugin}, and has {letters} dead letters"
                    )),
                }
                if let Some(witness) = witness
                    && std::mem::replace(&mut places[(n % KEYS) as usize], witness.place) + 1
                        != witness.place
                {
                    findings.push(format!("event {n} ran out of its key's order in {plugin}"));
                }
            }
        }
        findings.extend(self.check_reports());
        findings
    }

    /// An emit may arrive again, under the same uid.
    fn check_reports(&self) -> Vec<String> {
        let (mut findings, mut uids, mut reported, mut last) =
            (Vec::new(), HashSet::new(), HashSet::new(), HashMap::new());
        for Report { n, attempt, .. } in self
            .reports
            .iter()
            .filter(|report| uids.insert(&report.uid))
        {
            if self
                .witnesses
                .get(&("flaky", *n))
                .is_none_or(|witness| witness.attempt != *attempt)
                || !reported.insert(*n)
            {
                findings.push(format!(
                    "an emit of attempt {attempt} at event {n} arrived, and that call was not committed"
                ));
            }
            if last.insert(n % KEYS, n) > Some(n) {
                findings.push(format!(
                    "the emit of event {n} arrived out of its key's order"
                ));
            }
        }
        let unreported = self
            .witnesses
            .keys()
            .filter(|(plugin, n)| *plugin == "flaky" && !reported.contains(n));
        findings.extend(unreported.map(|(_, n)| format!("the emit of event {n} never arrived")));
        findings
    }
}

impl fmt::Display for Evidence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let distinct = self
            .reports
            .iter()
            .map(|report| &report.uid)
            .collect::<HashSet<_>>()
            .len();
        let (done, dead, again) = (
            self.witnesses.len(),
            self.dead.len(),
            self.reports.len() - distinct,
        );
        write!(
            f,
            "{done} calls done, {dead} dead letters, {distinct} emits of which {again} arrived again"
        )
    }
}
