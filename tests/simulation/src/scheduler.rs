//! Runs every task of every host on one thread, in an order that the seed alone decides.
//!
//! The next task is drawn from a sorted set. So the order in which tasks were woken, which tokio's
//! channels choose at random, has no part in it.

use std::{
    cell::{Cell, RefCell},
    future::poll_fn,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, Wake, Waker},
    time::Duration,
};

use andon_engine::{LocalTask, Runtime, Task, ThreadKind};
use andon_model::Now;
use anyhow::Result;
use parking_lot::Mutex;

use crate::{clock::Sleep, world::World};

/// The most time that one step takes.
const STEP_US: u64 = 60;
/// The longest that a slow task is kept from running. It is above the time for which a commit
/// waits for outcomes.
const LONGEST_DELAY: Duration = Duration::from_millis(40);

/// One run of a host, from its start to its crash or stop.
#[derive(Clone, Copy, PartialEq)]
pub struct ProcessId(usize);

/// A task's place in `Scheduler::tasks`.
type TaskId = usize;

pub struct Scheduler {
    world: Arc<World>,
    queues: Arc<Queues>,
    /// `None` for a task that has ended, or is running at this moment.
    tasks: RefCell<Vec<Option<Entry>>>,
    is_alive: RefCell<Vec<bool>>,
    steps: Cell<u64>,
    /// Each is woken when `steps` reaches its number.
    step_waiters: RefCell<Vec<(u64, Waker)>>,
}

/// What wakers and the engine can reach, and so must be `Sync`.
#[derive(Default)]
struct Queues {
    /// Sorted, with no task twice.
    ready: Mutex<Vec<TaskId>>,
    spawned: Mutex<Vec<Spawn>>,
}

struct Spawn {
    process: ProcessId,
    thread: Option<ThreadKind>,
    make_task: Box<dyn FnOnce() -> LocalTask + Send>,
}

struct Entry {
    /// `None` for the simulation's own tasks, which outlive every host.
    process: Option<ProcessId>,
    thread: Option<ThreadKind>,
    task: LocalTask,
    waker: Waker,
    /// It does not run until this has ended.
    delay: Option<Sleep>,
}

struct TaskWaker {
    id: TaskId,
    queues: Arc<Queues>,
}

impl Wake for TaskWaker {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        let mut ready = self.queues.ready.lock();
        if let Err(place) = ready.binary_search(&self.id) {
            ready.insert(place, self.id);
        }
    }
}

impl Scheduler {
    pub fn new(world: Arc<World>) -> Self {
        Self {
            world,
            queues: Arc::default(),
            tasks: RefCell::default(),
            is_alive: RefCell::default(),
            steps: Cell::new(0),
            step_waiters: RefCell::default(),
        }
    }

    pub fn steps(&self) -> u64 {
        self.steps.get()
    }

    pub fn start_process(&self) -> (ProcessId, Arc<dyn Runtime>) {
        let process = ProcessId(self.is_alive.borrow().len());
        self.is_alive.borrow_mut().push(true);
        let runtime = ProcessRuntime {
            process,
            world: self.world.clone(),
            queues: self.queues.clone(),
            started: self.world.clock.elapsed(),
        };
        (process, Arc::new(runtime))
    }

    /// Drops all of the process's tasks where they stand. What their destructors spawn never runs.
    pub fn kill(&self, process: ProcessId) {
        self.is_alive.borrow_mut()[process.0] = false;
        let killed: Vec<Entry> = (self.tasks.borrow_mut().iter_mut())
            .filter_map(|slot| slot.take_if(|entry| entry.process == Some(process)))
            .collect();
        drop(killed);
    }

    /// Drops every task. They refer to the scheduler, so they would otherwise never be freed.
    pub fn clear(&self) {
        drop(self.tasks.take());
        let spawned = std::mem::take(&mut *self.queues.spawned.lock());
        drop(spawned);
    }

    pub fn spawn(&self, process: Option<ProcessId>, task: impl Future<Output = ()> + 'static) {
        self.add(process, None, Box::pin(task));
    }

    fn add(&self, process: Option<ProcessId>, thread: Option<ThreadKind>, task: LocalTask) {
        if process.is_some_and(|process| !self.is_alive.borrow()[process.0]) {
            return;
        }
        let mut tasks = self.tasks.borrow_mut();
        let waker = Waker::from(Arc::new(TaskWaker {
            id: tasks.len(),
            queues: self.queues.clone(),
        }));
        waker.wake_by_ref();
        tasks.push(Some(Entry {
            process,
            thread,
            task,
            waker,
            delay: None,
        }));
    }

    /// Waits for steps and not for time, so it mostly ends where much is going on.
    pub async fn wait_steps(&self, steps: u64) {
        let end = self.steps() + steps;
        poll_fn(|context| {
            if self.steps() >= end {
                return Poll::Ready(());
            }
            self.step_waiters
                .borrow_mut()
                .push((end, context.waker().clone()));
            Poll::Pending
        })
        .await;
    }

    /// Polls one task once.
    pub fn step(&self) {
        let id = self.draw_ready_task();
        let Some(mut entry) = self.tasks.borrow_mut()[id].take() else {
            return;
        };
        self.count_step();
        if self.poll(&mut entry).is_pending() {
            self.tasks.borrow_mut()[id] = Some(entry);
        } else {
            drop(entry);
        }

        let spawned = std::mem::take(&mut *self.queues.spawned.lock());
        for Spawn {
            process,
            thread,
            make_task,
        } in spawned
        {
            self.add(Some(process), thread, make_task());
        }
    }

    fn draw_ready_task(&self) -> TaskId {
        let clock = &self.world.clock;
        clock.spend_us(fastrand::u64(..STEP_US));
        loop {
            clock.wake_due_sleepers();
            let mut ready = self.queues.ready.lock();
            if !ready.is_empty() {
                let place = fastrand::usize(..ready.len());
                return ready.remove(place);
            }
            clock.jump_to_next_sleeper();
        }
    }

    fn count_step(&self) {
        let steps = self.steps() + 1;
        self.steps.set(steps);
        for (_, waker) in self
            .step_waiters
            .borrow_mut()
            .extract_if(.., |(end, _)| *end <= steps)
        {
            waker.wake();
        }
    }

    fn poll(&self, entry: &mut Entry) -> Poll<()> {
        let mut context = Context::from_waker(&entry.waker);
        let may_be_delayed = entry.delay.is_none() && entry.process.is_some();
        if may_be_delayed
            && self
                .world
                .strikes(self.world.scenario.faults.delay_of(entry.thread))
        {
            entry.delay = Some(self.world.clock.sleep_up_to(LONGEST_DELAY));
        }
        if let Some(delay) = &mut entry.delay
            && Pin::new(delay).poll(&mut context).is_pending()
        {
            return Poll::Pending;
        }
        entry.delay = None;
        entry.task.as_mut().poll(&mut context)
    }
}

/// What one process's engine sees of the scheduler and the clock.
struct ProcessRuntime {
    process: ProcessId,
    world: Arc<World>,
    queues: Arc<Queues>,
    /// Its steady clock begins here.
    started: Duration,
}

impl ProcessRuntime {
    fn push(&self, thread: Option<ThreadKind>, make_task: Box<dyn FnOnce() -> LocalTask + Send>) {
        self.queues.spawned.lock().push(Spawn {
            process: self.process,
            thread,
            make_task,
        });
    }
}

impl Runtime for ProcessRuntime {
    fn now(&self) -> Now {
        let clock = &self.world.clock;
        // As on a real clock, two readings differ, and a loop that runs until some time does end.
        clock.spend_us(1);
        Now {
            wall_ms: clock.wall_ms(),
            steady: clock.elapsed() - self.started,
        }
    }

    fn sleep(&self, duration: Duration) -> Task {
        Box::pin(self.world.clock.sleep(duration))
    }

    fn spawn(&self, task: Task) {
        self.push(None, Box::new(move || task));
    }

    fn spawn_thread(
        &self,
        kind: ThreadKind,
        make_task: Box<dyn FnOnce() -> LocalTask + Send>,
    ) -> Result<()> {
        self.push(Some(kind), make_task);
        Ok(())
    }

    fn spawn_blocking(&self, work: Box<dyn FnOnce() + Send>) {
        self.spawn(Box::pin(async move { work() }));
    }
}
