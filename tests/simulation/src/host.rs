//! One host's life: it starts the engine as the binary does, serves, ends, and starts again.

use std::{cell::Cell, collections::BTreeSet, future::pending, rc::Rc, sync::Arc, time::Duration};

use andon_engine::{Coordinator, Engine, Services, Settings, SingleHost};
use andon_model::{Envelope, FieldNames, Span};
use anyhow::Result;
use tokio::sync::{Notify, watch};

use crate::{
    coordinator::SharedCoordinator,
    faulty_store::{FaultyStore, FaultyWriter},
    memory_store::MemoryStore,
    service::{Process, Service},
};

const LONGEST_DOWNTIME: Duration = Duration::from_millis(100);
/// Hosts do not all see a change to the folder at the same moment.
const LONGEST_FOLDER_LAG: Duration = Duration::from_millis(20);

/// Runs until it is dropped.
pub async fn keep_running(service: Rc<Service>, host: usize) {
    let world = &service.world;
    loop {
        // A host that cannot read its store as it starts exits, and is started again.
        if let Ok(process) = start(&service, host) {
            service.set_process(host, Some(process.clone()));
            let serving = service.request(&process, serve(service.clone(), process.clone()));
            tokio::select! {
                biased;
                () = process.crash.notified() => world.trace.note("crash", process.store.host_name()),
                _ = serving => world.trace.note("exit", process.store.host_name()),
            }
            service.scheduler.kill(process.id);
            service.set_process(host, None);

            // Its lease may run out before it is back.
            world.clock.sleep_up_to(LONGEST_DOWNTIME).await;
            if fastrand::bool() {
                continue;
            }
            service.database.evict(process.store.host_id());
            service.announce_change();
        }
        world.clock.sleep_up_to(LONGEST_DOWNTIME).await;
    }
}

fn start(service: &Service, host: usize) -> Result<Rc<Process>> {
    let world = &service.world;
    let name = format!("host{host}");
    world.trace.note("start", &name);
    let (store, writer) = MemoryStore::connect(&service.database, &name);
    let faulty_store = FaultyStore {
        world: world.clone(),
        store: store.clone(),
    };
    let faulty_writer = FaultyWriter {
        world: world.clone(),
        host: name,
        writer,
    };
    let coordinator: Arc<dyn Coordinator> = if service.is_shared() {
        Arc::new(SharedCoordinator(faulty_store.clone()))
    } else {
        Arc::new(SingleHost)
    };

    let (id, runtime) = service.scheduler.start_process();
    let services = Services::new(runtime, Arc::new(faulty_store), coordinator);
    let envelope = Envelope {
        catalogue: Arc::default(),
        names: FieldNames::default(),
        max_event_bytes: 1 << 20,
    };
    let settings = Settings {
        envelope: watch::Sender::new(envelope).subscribe(),
        dedup_window: Span::DAY.0,
        store_limit_bytes: 1 << 30,
    };
    let folder = Arc::new(service.folder.borrow().clone());
    Ok(Rc::new(Process {
        id,
        host,
        engine: Engine::start(services, Box::new(faulty_writer), settings, folder)?,
        store,
        is_serving: Cell::new(false),
        crash: Notify::new(),
        stop: Notify::new(),
    }))
}

async fn serve(service: Rc<Service>, process: Rc<Process>) -> Result<()> {
    let engine = &process.engine;
    engine.plugins.start().await?;
    service.scheduler.spawn(
        Some(process.id),
        follow_folder(service.clone(), engine.clone()),
    );
    engine.plugins.until_loaded().await;
    if service.is_shared() {
        let engine = engine.clone();
        service.scheduler.spawn(Some(process.id), async move {
            engine.follow_other_hosts().await
        });
    }
    process.is_serving.set(true);
    service.announce_change();

    tokio::select! {
        biased;
        () = process.stop.notified() => {}
        worked = work(&service, &process) => worked?,
    }

    service.world.trace.note("stop", process.store.host_name());
    process.is_serving.set(false);
    service.announce_change();
    engine.stop(async {}).await?;
    if service.is_shared() {
        engine.services.coordinator.change_partitions(0).await?;
        service.announce_change();
    }
    engine.pipeline.flush().await?;
    engine.pipeline.close_store().await
}

async fn follow_folder(service: Rc<Service>, engine: Engine) {
    let mut folder = service.folder.subscribe();
    loop {
        let current = Arc::new(folder.borrow_and_update().clone());
        engine
            .plugins
            .deploy(current)
            .await
            .expect("a simulated thread always starts");
        folder
            .changed()
            .await
            .expect("the service holds the sender");
        service.world.clock.sleep_up_to(LONGEST_FOLDER_LAG).await;
    }
}

/// Runs until it is dropped.
async fn work(service: &Service, process: &Process) -> Result<()> {
    let engine = &process.engine;
    if !service.is_shared() {
        engine.run_partitions(BTreeSet::new).await;
        return pending().await;
    }
    let mut share = service.share_of(process.host);
    loop {
        engine.change_partitions(share, async {}).await?;
        service.announce_change();
        share = tokio::select! {
            biased;
            share = service.until(|| share_to_change_to(service, process)) => share,
            () = engine.run_partitions(BTreeSet::new) => unreachable!("it runs until it is dropped"),
        };
    }
}

fn share_to_change_to(service: &Service, process: &Process) -> Option<usize> {
    let share = service.share_of(process.host);
    let held = process.store.held().count();
    (held > share || (held < share && service.has_free_partition())).then_some(share)
}
