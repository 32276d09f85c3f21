//! Under steady load and random faults, nothing is lost, doubled or reordered.
//!
//! `ANDON_CHAOS_EVENTS`, `ANDON_CHAOS_FAULTS` and `ANDON_CHAOS_SEED` change the run.

mod check;
mod site;

use std::{
    cell::Cell,
    collections::BTreeMap,
    time::{Duration, Instant},
};

use rig::*;

use self::{
    check::{Evidence, KEYS, Plan},
    site::{Fault, Site},
};

const REPORT: u32 = 5 << 16 | 1;
const BATCH_EVENTS: u64 = 100;
const BATCH_EVERY: Duration = Duration::from_millis(25);

fn envelope(plan: &Plan, n: u64) -> Value {
    let fault = match (plan.dies(n), plan.failures(n)) {
        (true, 0) => json!("reject"),
        (true, _) => json!("retry"),
        (false, 2) => json!({ "panic_before": 3 }),
        (false, failures) => json!({ "retry_before": failures + 1 }),
    };
    scripted(
        &format!("k{}", n % KEYS),
        n,
        json!(["witness", { "report": REPORT }, fault]),
    )
    .with("uid", n.to_string())
}

/// Returns what the checker finds wrong.
async fn run(plan: Plan, faults: Vec<Fault>, several: bool, ack_early: bool) -> Vec<String> {
    let (began, (site, mut amqp)) = (Instant::now(), Site::start(several, ack_early).await);
    let rig = &site.hosts[0];

    // Each fault has its place in the stream, and the load runs only so far ahead of the next one.
    let (confirmed, allowed, gap) = (
        Cell::new(0),
        Cell::new(0),
        plan.events / (faults.len() as u64 + 1),
    );
    let load = async {
        let mut random = fastrand::Rng::with_seed(plan.seed);
        while confirmed.get() < plan.events {
            until("the load may go on", async || {
                confirmed.get() < allowed.get()
            })
            .await;
            let (first, end) = (
                confirmed.get(),
                plan.events.min(confirmed.get() + BATCH_EVENTS),
            );
            let again = (0..BATCH_EVENTS / 10).map(|_| random.u64(end.saturating_sub(20_000)..end));
            let batch: Vec<_> = (first..end)
                .chain(again)
                .map(|n| envelope(&plan, n))
                .collect();
            tokio::join!(
                amqp.insist("equipment", &batch),
                tokio::time::sleep(BATCH_EVERY)
            );
            confirmed.set(end);
        }
    };
    let mischief = async {
        let mut random = fastrand::Rng::with_seed(!plan.seed);
        for (number, fault) in (1..).zip(&faults) {
            allowed.set(gap * number + gap / 2);
            until("the fault is due", async || confirmed.get() >= gap * number).await;
            let deliveries = site.deliveries();
            let at_work = async {
                while site.deliveries() == deliveries {
                    tokio::task::yield_now().await
                }
            };
            let _ = tokio::time::timeout(Duration::from_secs(6), at_work).await;
            tokio::time::sleep(Duration::from_micros(random.u64(..3000))).await;
            site.suffer(*fault, number, &mut random).await;
        }
        allowed.set(plan.events);
    };
    tokio::join!(load, mischief);
    site.until_whole().await;

    // The queue keeps its order, so once this last event is in, so is all that will ever be.
    amqp.insist("equipment", &[json!({ "event_id": "7:1", "uid": "last" })])
        .await;
    let mut progress = Value::Null;
    let settled = |status: &Value| {
        ["scheduled", "waiting", "outbox"]
            .iter()
            .all(|count| status[count] == 0)
    };
    while rig.get("/v1/events/last").await.status != 200 || !settled(&rig.status().await) {
        until("the host makes progress", async || {
            std::mem::replace(&mut progress, rig.status().await) != progress || settled(&progress)
        })
        .await;
        assert!(
            began.elapsed() < Duration::from_secs(3600),
            "the run does not end"
        );
    }

    let evidence = Evidence::gather(rig, &amqp.reconnect().await).await;
    let mut kinds = BTreeMap::new();
    faults
        .iter()
        .for_each(|fault| *kinds.entry(fault).or_insert(0) += 1);
    println!(
        "{plan:?}, {kinds:?}, {} duplicates dropped, {evidence}, in {:.0?}",
        rig.status().await["duplicates"],
        began.elapsed()
    );
    evidence.check(&plan)
}

/// Deals the faults out in turn, and shuffles them.
async fn expect_no_findings(kinds: &[Fault], several: bool, events: u64, faults: u64) {
    let setting = |name, default| {
        std::env::var(format!("ANDON_CHAOS_{name}")).map_or(default, |text| text.parse().unwrap())
    };
    let plan = Plan {
        events: setting("EVENTS", events),
        seed: setting("SEED", 1),
    };
    let mut faults: Vec<_> = kinds
        .iter()
        .copied()
        .cycle()
        .take(setting("FAULTS", faults) as usize)
        .collect();
    fastrand::Rng::with_seed(plan.seed).shuffle(&mut faults);

    let findings = run(plan, faults, several, false).await;
    assert!(
        findings.is_empty(),
        "{} findings, such as {:#?}",
        findings.len(),
        &findings[..findings.len().min(10)]
    );
}

#[tokio::test]
async fn every_event_takes_effect_once_and_in_order_under_random_faults() {
    use Fault::*;
    expect_no_findings(
        &[KillHost, CutLinks, Reload, KillHost, KillLeader],
        false,
        40_000,
        12,
    )
    .await;
}

#[tokio::test]
async fn so_it_does_with_three_hosts_on_postgresql_and_a_broker_cluster() {
    use Fault::*;
    expect_no_findings(
        &[
            KillHost,
            FreezeHost,
            KillLeader,
            KillPostgres,
            KillHost,
            CutLinks,
            Reload,
        ],
        true,
        20_000,
        7,
    )
    .await;
}

#[tokio::test]
async fn the_checker_finds_losses_when_the_ack_comes_before_the_commit() {
    let findings = run(
        Plan {
            events: 16_000,
            seed: 1,
        },
        vec![Fault::KillHost; 15],
        false,
        true,
    )
    .await;
    println!(
        "{} findings, such as {:?}",
        findings.len(),
        findings.first()
    );
    assert!(findings.iter().any(|finding| finding.contains("was lost")));
}
