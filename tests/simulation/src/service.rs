//! The hosts that are running, and all that they share: the store and the plugins folder.

use std::{
    cell::{Cell, RefCell},
    rc::Rc,
    sync::Arc,
};

use andon_engine::Engine;
use andon_model::Partition;
use tokio::sync::{Notify, oneshot, watch};

use crate::{
    deployment::Folder,
    memory_store::{MemoryDatabase, MemoryStore, Sharing},
    scenario::one_of,
    scheduler::{ProcessId, Scheduler},
    world::World,
};

pub struct Service {
    pub world: Arc<World>,
    pub scheduler: Scheduler,
    pub database: MemoryDatabase,
    pub folder: watch::Sender<Folder>,
    /// Each host's process, while it has one.
    processes: RefCell<Vec<Option<Rc<Process>>>>,
    /// Each host's share of the partitions is in proportion to this.
    weights: RefCell<Vec<usize>>,
    /// It changes with the hosts, their weights, and what they hold.
    changes: watch::Sender<()>,
}

/// One run of a host.
pub struct Process {
    pub id: ProcessId,
    pub host: usize,
    pub engine: Engine,
    /// Reads from here never fail.
    pub store: Arc<MemoryStore>,
    /// Whether its plugins have loaded, and it is not stopping.
    pub is_serving: Cell<bool>,
    pub crash: Notify,
    pub stop: Notify,
}

impl Service {
    pub fn new(world: Arc<World>) -> Self {
        let hosts = world.scenario.hosts;
        let database = MemoryDatabase::new(if hosts > 1 {
            Sharing::Shared
        } else {
            Sharing::SingleHost
        });
        let observer = world.clone();
        database.on_commit(move |applied| observer.ledger.lock().commit(applied.commit));
        Self {
            scheduler: Scheduler::new(world.clone()),
            database,
            folder: watch::Sender::new(Folder::new(world.clone())),
            processes: RefCell::new(vec![None; hosts]),
            weights: RefCell::new(vec![1; hosts]),
            changes: watch::Sender::new(()),
            world,
        }
    }

    pub fn is_shared(&self) -> bool {
        self.world.scenario.hosts > 1
    }

    pub fn set_process(&self, host: usize, process: Option<Rc<Process>>) {
        self.processes.borrow_mut()[host] = process;
        self.announce_change();
    }

    pub fn processes(&self) -> Vec<Rc<Process>> {
        self.processes.borrow().iter().flatten().cloned().collect()
    }

    pub fn serving(&self) -> Vec<Rc<Process>> {
        self.processes()
            .into_iter()
            .filter(|process| process.is_serving.get())
            .collect()
    }

    pub fn announce_change(&self) {
        self.changes.send_replace(());
    }

    /// Asks again after each change, until there is an answer.
    pub async fn until<T>(&self, find: impl Fn() -> Option<T>) -> T {
        let mut changes = self.changes.subscribe();
        loop {
            if let Some(found) = find() {
                return found;
            }
            changes
                .changed()
                .await
                .expect("the service holds the sender");
        }
    }

    /// Waits until some host serves, and picks one as a load balancer would.
    pub async fn any_serving(&self) -> Rc<Process> {
        let serving = self
            .until(|| Some(self.serving()).filter(|serving| !serving.is_empty()))
            .await;
        one_of(&serving)
    }

    /// Runs a request as a task of the process. Returns `None` if the process ends first.
    pub async fn request<T: 'static>(
        &self,
        process: &Process,
        work: impl Future<Output = T> + 'static,
    ) -> Option<T> {
        let (reply, answer) = oneshot::channel();
        self.scheduler.spawn(Some(process.id), async move {
            // The caller may have stopped waiting.
            let _ = reply.send(work.await);
        });
        answer.await.ok()
    }

    pub fn draw_new_shares(&self) {
        self.weights.borrow_mut().fill_with(|| one_of(&[1, 4, 16]));
        self.world
            .trace
            .note("new shares", format_args!("{:?}", self.weights.borrow()));
        self.announce_change();
    }

    /// How many partitions the host should hold. Together, the serving hosts hold them all.
    pub fn share_of(&self, host: usize) -> usize {
        let weights = self.weights.borrow();
        let serving = self.serving();
        let weight_below = |end: usize| -> usize {
            serving
                .iter()
                .filter(|process| process.host < end)
                .map(|process| weights[process.host])
                .sum()
        };
        let partitions_below =
            |end| Partition::COUNT * weight_below(end) / weight_below(usize::MAX);
        partitions_below(host + 1) - partitions_below(host)
    }

    pub fn has_free_partition(&self) -> bool {
        (0..Partition::COUNT as u8).any(|number| self.database.holder(Partition(number)).is_none())
    }
}
