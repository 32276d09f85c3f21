//! One seed's run: faults strike for a while, then they stop, and then everything must end.

use std::{
    any::Any,
    cell::Cell,
    panic::{AssertUnwindSafe, catch_unwind},
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use andon_engine::Store;
use andon_model::{Count, Partition};
use anyhow::Result;
use futures_util::future::join_all;

use crate::{
    host, operator,
    producer::Producer,
    scenario::{Scenario, chance, one_of},
    service::Service,
    trace::Tally,
    world::World,
};

/// Several times the longest that a breaker waits between two probes.
const MUST_END_WITHIN: Duration = Duration::from_secs(120);
/// Ends a run whose tasks keep each other busy.
const MOST_STEPS: u64 = 1_000_000;
const LOOK_EVERY: Duration = Duration::from_millis(40);

pub struct RunReport {
    /// The promise that was broken, or the engine's own panic.
    pub failure: Option<String>,
    pub tally: Tally,
    /// Empty unless it was asked for.
    pub trace: Vec<String>,
}

pub fn run_seed(seed: u64, keeps_trace: bool) -> RunReport {
    // All chance in a run comes from this thread's generator, and so does the engine's jitter.
    fastrand::seed(seed);
    let world = Arc::new(World::new(Scenario::draw(), keeps_trace));
    world
        .trace
        .note("scenario", format_args!("{:?}", world.scenario));
    let service = Rc::new(Service::new(world.clone()));
    let outcome = catch_unwind(AssertUnwindSafe(|| run_to_end(&service)));
    service.scheduler.clear();
    RunReport {
        failure: outcome.err().map(message_of),
        tally: world.trace.tally(),
        trace: world.trace.lines(),
    }
}

fn message_of(panic: Box<dyn Any + Send>) -> String {
    match panic.downcast::<String>() {
        Ok(message) => *message,
        Err(panic) => panic
            .downcast_ref::<&str>()
            .unwrap_or(&"a panic")
            .to_string(),
    }
}

fn run_to_end(service: &Rc<Service>) {
    let Service {
        world, scheduler, ..
    } = &**service;
    for number in 0..world.scenario.hosts {
        scheduler.spawn(None, host::keep_running(service.clone(), number));
    }
    let has_ended = Rc::new(Cell::new(false));
    scheduler.spawn(None, {
        let service = service.clone();
        let has_ended = has_ended.clone();
        async move {
            direct(&service)
                .await
                .expect("the simulation's own reads never fail");
            has_ended.set(true);
        }
    });

    while !has_ended.get() {
        scheduler.step();
        let is_stuck = world.clock.elapsed() > MUST_END_WITHIN || scheduler.steps() > MOST_STEPS;
        assert!(
            !is_stuck,
            "it does not end; unfinished: {:?}",
            world.ledger.lock().unfinished()
        );
    }
    world
        .trace
        .note("end", format_args!("after {} steps", scheduler.steps()));
}

async fn direct(service: &Rc<Service>) -> Result<()> {
    let world = &service.world;
    let scenario = &world.scenario;
    let producers =
        (0..scenario.producers).map(|number| Rc::new(Producer::new(service.clone(), number)).run());
    let operators = (0..scenario.operator_actions).map(|_| operator::act_once(service.clone()));
    let restarts = (0..scenario.faults.restarts).map(|_| restart_a_host(service));
    let moves = (0..scenario.faults.moves).map(|_| move_partitions(service));
    let stop_faults = async {
        world.clock.sleep(scenario.length * 2).await;
        world.stop_faults();
    };
    tokio::join!(biased; join_all(producers), join_all(operators), join_all(restarts), join_all(moves), stop_faults);

    while has_work_left(service)? {
        let process = service.any_serving().await;
        operator::put_right(service, &process).await?;
        world.clock.sleep(LOOK_EVERY).await;
    }
    world
        .ledger
        .lock()
        .check_end_state(&*service.serving()[0].store)
}

async fn restart_a_host(service: &Service) {
    let world = &service.world;
    world.clock.sleep_up_to(world.scenario.length * 3 / 2).await;
    service.scheduler.wait_steps(fastrand::u64(..30)).await;
    let processes = service
        .until(|| Some(service.processes()).filter(|processes| !processes.is_empty()))
        .await;
    let process = one_of(&processes);
    if chance(0.75) {
        process.crash.notify_one();
    } else {
        process.stop.notify_one();
    }
}

async fn move_partitions(service: &Service) {
    let world = &service.world;
    if service.is_shared() {
        world.clock.sleep_up_to(world.scenario.length * 3 / 2).await;
        service.draw_new_shares();
    }
}

/// All that has been acknowledged and has not ended must have a row in the store.
fn has_work_left(service: &Service) -> Result<bool> {
    let serving = service.serving();
    // A host sees only its own partitions of the inbox.
    let held: usize = serving
        .iter()
        .map(|process| process.store.held().count())
        .sum();
    if held < Partition::COUNT
        || serving
            .iter()
            .any(|process| !process.store.read_inbox(&[], 1, 0).rows.is_empty())
    {
        return Ok(true);
    }
    let counts = serving[0].store.counts()?;
    let has_dead_letters = counts.dead_groups().next().is_some();
    Ok(has_dead_letters || counts.total(Count::Waiting) > 0 || counts.total(Count::Scheduled) > 0)
}
