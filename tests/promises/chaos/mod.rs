//! Under steady load and random faults, nothing is lost, doubled or reordered.
//!
//! `ANDON_CHAOS_EVENTS`, `ANDON_CHAOS_FAULTS` and `ANDON_CHAOS_SEED` change the run.

mod check;

use std::{
    cell::Cell,
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use rig::*;

use self::check::{Evidence, KEYS, Plan};

const REPORT: u32 = 5 << 16 | 1;
const BATCH_EVENTS: u64 = 100;
const BATCH_EVERY: Duration = Duration::from_millis(25);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    KillHost,
    CutLinks,
    Reload,
    RestartBroker,
}

fn envelope(plan: &Plan, n: u64) -> Value {
    let fault = match (plan.dies(n), plan.failures(n)) {
        (true, 0) => json!("reject"),
        (true, _) => json!("retry"),
        (false, 2) => json!({ "panic_before": 3 }),
        (false, failures) => json!({ "retry_before": failures + 1 }),
    };
    scripted(&format!("k{}", n % KEYS), n, json!(["witness", { "report": REPORT }, fault])).with("uid", n.to_string())
}

/// Returns what the checker finds wrong.
async fn run(plan: Plan, faults: Vec<Fault>, ack_early: bool) -> Vec<String> {
    let (began, rabbit) = (Instant::now(), Arc::new(Rabbit::started()));
    let (mut amqp, proxy) = (Amqp::on(&rabbit).await, Proxy::to(rabbit.port).await);
    if ack_early {
        proxy.ack_early();
    }
    let setup =
        Rig::setup().config(&amqp.workshop(&proxy.url)).plugin("steady", "puppet", "settings.do = [\"witness\"]");
    let rig = setup.plugin("flaky", "puppet", "retry = [\"10ms\", \"20ms\"]").start().await;
    rig.until_link("consume", "equipment", "up").await;

    // Each fault has its place in the stream, and the load runs only so far ahead of the next one.
    let (confirmed, allowed, gap) = (Cell::new(0), Cell::new(0), plan.events / (faults.len() as u64 + 1));
    let load = async {
        let mut random = fastrand::Rng::with_seed(plan.seed);
        while confirmed.get() < plan.events {
            until("the load may go on", async || confirmed.get() < allowed.get()).await;
            let (first, end) = (confirmed.get(), plan.events.min(confirmed.get() + BATCH_EVENTS));
            let again = (0..BATCH_EVENTS / 10).map(|_| random.u64(end.saturating_sub(20_000)..end));
            let batch: Vec<_> = (first..end).chain(again).map(|n| envelope(&plan, n)).collect();
            tokio::join!(amqp.insist("equipment", &batch), tokio::time::sleep(BATCH_EVERY));
            confirmed.set(end);
        }
    };
    let mischief = async {
        let mut random = fastrand::Rng::with_seed(!plan.seed);
        for (number, fault) in (1..).zip(&faults) {
            allowed.set(gap * number + gap / 2);
            until("the fault is due", async || confirmed.get() >= gap * number).await;
            let deliveries = proxy.deliveries();
            let at_work = async {
                while proxy.deliveries() == deliveries {
                    tokio::task::yield_now().await
                }
            };
            let _ = tokio::time::timeout(Duration::from_secs(6), at_work).await;
            tokio::time::sleep(Duration::from_micros(random.u64(..3000))).await;
            match fault {
                Fault::KillHost => rig.crash_and_restart().await,
                Fault::CutLinks => proxy.cut(),
                Fault::Reload => rig.install(["steady", "flaky"][random.usize(..2)], &wasm::edition("puppet", number)),
                Fault::RestartBroker => rabbit.restart().await,
            }
        }
        allowed.set(plan.events);
    };
    tokio::join!(load, mischief);

    // The queue keeps its order, so once this last event is in, so is all that will ever be.
    amqp.insist("equipment", &[json!({ "event_id": "7:1", "uid": "last" })]).await;
    let mut progress = Value::Null;
    while rig.get("/v1/events/last").await.status != 200 || progress["waiting"] != 0 || progress["outbox"] != 0 {
        let settled = |status: &Value| status["waiting"] == 0 && status["outbox"] == 0;
        until("the host makes progress", async || {
            std::mem::replace(&mut progress, rig.status().await) != progress || settled(&progress)
        })
        .await;
        assert!(began.elapsed() < Duration::from_secs(3600), "the run does not end");
    }

    let evidence = Evidence::gather(&rig, &amqp.reconnect().await).await;
    let mut kinds = BTreeMap::new();
    faults.iter().for_each(|fault| *kinds.entry(fault).or_insert(0) += 1);
    println!(
        "{plan:?}, {kinds:?}, {} duplicates dropped, {evidence}, in {:.0?}",
        rig.status().await["duplicates"],
        began.elapsed()
    );
    evidence.check(&plan)
}

#[tokio::test]
async fn every_event_takes_effect_once_and_in_order_under_random_faults() {
    let setting =
        |name, default| std::env::var(format!("ANDON_CHAOS_{name}")).map_or(default, |text| text.parse().unwrap());
    let plan = Plan { events: setting("EVENTS", 40_000), seed: setting("SEED", 1) };
    let kinds = [Fault::KillHost, Fault::CutLinks, Fault::Reload, Fault::KillHost, Fault::RestartBroker];
    let mut faults: Vec<_> = kinds.into_iter().cycle().take(setting("FAULTS", 12) as usize).collect();
    fastrand::Rng::with_seed(plan.seed).shuffle(&mut faults);

    let findings = run(plan, faults, false).await;
    assert!(findings.is_empty(), "{} findings, such as {:#?}", findings.len(), &findings[..findings.len().min(10)]);
}

#[tokio::test]
async fn the_checker_finds_losses_when_the_ack_comes_before_the_commit() {
    let findings = run(Plan { events: 16_000, seed: 1 }, vec![Fault::KillHost; 15], true).await;
    println!("{} findings, such as {:?}", findings.len(), findings.first());
    assert!(findings.iter().any(|finding| finding.contains("was lost")));
}
