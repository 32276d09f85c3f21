//! One plugin's loop: obey commands, run calls for a moment, report, and sleep when nothing can run.

mod calls;
mod probe;
mod report;
mod turn;

use std::{
    collections::BTreeSet,
    future::poll_fn,
    rc::Rc,
    sync::{Arc, atomic::Ordering::Relaxed},
    task::Poll,
    time::{Duration, Instant},
};

use foldhash::HashMap;
use futures_util::{StreamExt, stream::FuturesUnordered};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

use self::{
    calls::{Call, Step, Stuck},
    turn::Turns,
};
use super::{
    Command, Committed, Duty, Health, Outcome, Stats, Wiring,
    backlog::Backlog,
    judge::Judge,
    lanes::{Lanes, Ticket},
    rate::Pacer,
    runaway::RunawayGuard,
};
use crate::{
    allocator::return_free_memory,
    clock::Now,
    config::Policy,
    event::{EventId, Subscription},
    sandbox::{Cells, Pool, ledger_scope},
    stalls::StallWatch,
    store::{Seq, Version},
    throttle::Throttle,
};

/// How long calls are started before their outcomes are reported.
const ROUND: Duration = Duration::from_millis(1);
/// A runner that has been idle this long gives back the memory that it no longer needs.
const QUIET: Duration = Duration::from_millis(100);
/// How soon a runner sees that its host has its lease back.
const LEASE_CHECK: Duration = Duration::from_millis(500);
/// How long a halt waits for running calls. The rest are dropped, at no cost to their events.
const HALT_GRACE: Duration = Duration::from_secs(5);
/// Outcomes that may await a commit: one plugin's, and all plugins'. Each counts its event, though plugins share those.
const MAX_UNCOMMITTED_BYTES: u64 = 32 << 20;
const ALL_UNCOMMITTED_BYTES: u64 = 128 << 20;
/// What a plugin may have whatever the others do.
const OWN_UNCOMMITTED_BYTES: u64 = 256 << 10;

pub(super) struct Run {
    wiring: Wiring,
    committed: Arc<Committed>,
    stats: Arc<Mutex<Stats>>,
    duty: Duty,
    subscriptions_elsewhere: BTreeSet<Subscription>,
    /// Stalled while jobs wait for a version that only other hosts have.
    version_stall: StallWatch,
    halt: Option<Halt>,
    backlog: Backlog,
    lanes: Lanes,
    cells: Arc<Cells>,
    pool: Option<Pool>,
    turns: Rc<Turns>,
    /// A job up to this one may have had a call whose end was never seen.
    in_doubt_up_to: Seq,
    /// The calls that did not end at once.
    running: FuturesUnordered<Call>,
    judge: Judge,
    runaway: RunawayGuard,
    pacer: Pacer,
    /// After the host itself has failed, nothing starts before this time on the steady clock.
    rest_until_ms: i64,
    /// What the host itself last failed at, until that succeeds.
    stuck: Option<Stuck>,
    stall: StallWatch,
    log: Throttle,

    outcomes: Vec<Outcome>,
    mark: u64,
    reported_mark: u64,
    /// The mark when memory was last given back.
    shrunk_at: u64,
    last_arrived: Seq,
    last_started: Seq,
    /// The unstarted jobs that a caller is waiting on, with their lanes.
    watched: HashMap<Seq, Option<u64>>,
    /// Those that are now known to have to wait, with the reason.
    waits: Vec<(Seq, &'static str)>,
    /// Whether any of the rest may have come to be held up.
    recheck_watched: bool,
    reported: (Seq, bool),
    reported_health: Option<(Version, Health)>,
}

struct Halt {
    /// Halts may overlap; the last to end resumes the runner.
    count: usize,
    replies: Vec<oneshot::Sender<Vec<Seq>>>,
    began: Instant,
    reached: bool,
}

impl Run {
    pub(super) fn new(wiring: Wiring, committed: Arc<Committed>, stats: Arc<Mutex<Stats>>) -> Self {
        let cells = Arc::new(Cells::new(wiring.store.clone(), wiring.name.clone()));
        let (cascades, ledger_scope) = (
            wiring.shared.cascades.clone(),
            ledger_scope(&wiring.store, &wiring.name),
        );
        let pacer = Pacer::new(wiring.store.shared().cloned(), &wiring.name);
        let store = wiring.store.clone();
        Self {
            turns: Rc::new(Turns {
                store,
                cells: cells.clone(),
                cascades,
                committed: committed.clone(),
                ledger_scope,
            }),
            in_doubt_up_to: wiring.committed_seq,
            backlog: Backlog::new(wiring.store.clone(), wiring.name.clone(), committed.clone()),
            stall: wiring.stalls.watch(format!("the plugin {}", wiring.name)),
            stuck: None,
            runaway: RunawayGuard::new(wiring.store_limit_bytes),
            subscriptions_elsewhere: BTreeSet::new(),
            version_stall: wiring
                .stalls
                .watch(format!("some events of the plugin {}", wiring.name)),
            cells,
            wiring,
            committed,
            stats,
            duty: Duty::default(),
            halt: None,
            lanes: Lanes::default(),
            pool: None,
            running: FuturesUnordered::new(),
            judge: Judge::default(),
            pacer,
            rest_until_ms: 0,
            log: Throttle::new(20, Duration::from_secs(10)),
            outcomes: Vec::new(),
            mark: 0,
            reported_mark: 0,
            shrunk_at: 0,
            last_arrived: 0,
            last_started: 0,
            watched: HashMap::default(),
            waits: Vec::new(),
            recheck_watched: false,
            reported: (0, false),
            reported_health: None,
        }
    }

    pub(super) async fn run(mut self, mut inbox: mpsc::UnboundedReceiver<Command>) {
        loop {
            while let Ok(command) = inbox.try_recv() {
                self.obey(command);
            }
            self.backlog.trim();
            let committed_mark = self.committed.mark();
            self.cells.trim(committed_mark);
            let (began, now) = (Instant::now(), Now::read());
            let idle = self.round(now).await;
            self.report(idle);
            self.advance_halt();
            if !idle {
                continue;
            }

            let nap = self.nap(began, now.steady_ms);
            let needs_commit = self.halt.is_some()
                || self.mark - committed_mark > OWN_UNCOMMITTED_BYTES
                || self.backlog.is_heavy();
            tokio::select! {
                biased;
                command = inbox.recv() => match command {
                    Some(command) => self.obey(command),
                    None => return,
                },
                Some(ended) = self.running.next() => self.end(ended),
                () = self.committed.advanced.notified(), if needs_commit => {}
                () = async { tokio::time::sleep(nap.unwrap_or_default()).await }, if nap.is_some() => {}
                () = async { tokio::time::sleep(QUIET).await }, if self.shrunk_at != self.mark => {
                    self.shrunk_at = self.mark;
                    self.backlog.shrink();
                    self.lanes.shrink();
                    return_free_memory();
                }
            }
        }
    }

    fn obey(&mut self, command: Command) {
        match command {
            Command::Jobs(jobs) => {
                for (job, watched) in jobs {
                    if watched {
                        self.watched.insert(job.seq, job.event.lane());
                        self.recheck_watched = true;
                    }
                    self.last_arrived = job.seq;
                    // An operator's clear waits for nothing, not even a pause.
                    if job.event.id == EventId::CLEAR
                        && self
                            .clear_alert(
                                Ticket {
                                    seq: job.seq,
                                    lane: None,
                                },
                                &job,
                            )
                            .is_ok()
                    {
                        continue;
                    }
                    self.backlog.arrive(job);
                }
            }
            Command::Serve(duty) => self.serve(duty),
            Command::ExpectElsewhere(subscriptions) => {
                self.subscriptions_elsewhere = subscriptions;
                self.reconsider_set_aside();
            }
            Command::Halt(reply) => {
                let halt = self.halt.get_or_insert(Halt {
                    count: 0,
                    replies: Vec::new(),
                    began: Instant::now(),
                    reached: false,
                });
                halt.count += 1;
                halt.replies.push(reply);
            }
            Command::StartOver(seq) => {
                self.backlog.clear();
                self.cells.clear();
                self.in_doubt_up_to = seq;
            }
            Command::Resume => {
                self.halt.iter_mut().for_each(|halt| halt.count -= 1);
                if self
                    .halt
                    .take_if(|halt| halt.count == 0)
                    .is_some_and(|halt| halt.reached)
                {
                    self.lanes = Lanes::default();
                    self.backlog.rewind();
                    // The job may be another host's by now. If not, it fails again.
                    self.stuck = None;
                    self.stall.recovered();
                    self.version_stall.recovered();
                }
            }
        }
    }

    fn serve(&mut self, duty: Duty) {
        let before = std::mem::replace(&mut self.duty, duty);
        let version = |duty: &Duty| {
            duty.plugin
                .as_ref()
                .map(|plugin| plugin.grants.code.version)
        };
        if self.duty.paused || version(&before) != version(&self.duty) {
            self.runaway.reset();
        }
        if version(&before) != version(&self.duty) {
            (self.judge, self.reported_health) = (Judge::new(self.duty.probation), None);
        } else if !self.duty.probation {
            self.judge.end_probation();
        }
        if (before.paused && !self.duty.paused)
            || self.policy().is_some_and(|policy| policy.breaker == 0)
        {
            self.judge.breaker.close();
        }
        if before.plugin.as_ref().map(Arc::as_ptr) != self.duty.plugin.as_ref().map(Arc::as_ptr) {
            self.pool = self
                .duty
                .plugin
                .as_ref()
                .map(|plugin| Pool::new(plugin.grants.clone(), self.cells.clone()));
            self.reconsider_set_aside();
        }
    }

    fn reconsider_set_aside(&mut self) {
        self.lanes.release_set_aside();
        self.version_stall.recovered();
    }

    fn policy(&self) -> Option<&Policy> {
        self.duty.plugin.as_ref().map(|plugin| &plugin.policy)
    }

    /// Returns whether it ended because nothing more can start.
    async fn round(&mut self, now: Now) -> bool {
        let (mut began, mut polling) = (Instant::now(), true);
        self.lanes.wake(now.steady_ms);
        loop {
            // Ends and starts take turns, so that a slot is filled as soon as it is free.
            if polling {
                match poll_fn(|cx| Poll::Ready(self.running.poll_next_unpin(cx))).await {
                    Poll::Ready(Some(ended)) => self.end(ended),
                    // What spinning calls have just used is not taken from the others.
                    _ => (began, polling) = (Instant::now(), false),
                }
            }
            match if self.may_start(now.steady_ms) {
                self.step(now)
            } else {
                Step::Nothing
            } {
                Step::Nothing if !polling => return true,
                Step::Nothing | Step::Moved => {}
                Step::Call(mut call) => {
                    match poll_fn(|cx| Poll::Ready(call.as_mut().poll(cx))).await {
                        Poll::Ready(ended) => self.end(ended),
                        Poll::Pending => self.running.push(call),
                    }
                }
            }
            if began.elapsed() > ROUND {
                return false;
            }
        }
    }

    /// Why no job will start for a while.
    fn obstacle(&self) -> Option<&'static str> {
        if self.halt.is_some() || self.judge.health() == Health::Condemned {
            Some("the plugin is stopping")
        } else if !self.wiring.store.is_leased() {
            Some("the store does not answer")
        } else if self.duty.retired {
            None
        } else if self.duty.plugin.is_none() {
            Some("the plugin's file is missing")
        } else {
            (self.duty.paused || self.runaway.has_tripped()).then_some("the plugin is paused")
        }
    }

    fn may_start(&self, now_ms: i64) -> bool {
        let has_slot = |policy: &Policy| match self.judge.breaker.probe_ms() {
            Some(probe_ms) => self.running.is_empty() && probe_ms <= now_ms,
            None => self.running.len() < policy.concurrency,
        };
        self.obstacle().is_none()
            && self.rest_until_ms <= now_ms
            && !self.is_far_ahead()
            && self
                .policy()
                .is_none_or(|policy| has_slot(policy) && self.pacer.wait(policy.rate).is_zero())
    }

    fn is_far_ahead(&self) -> bool {
        let (own, unreported) = (
            self.mark - self.committed.mark(),
            self.mark - self.reported_mark,
        );
        let all = self.committed.all_plugins_owe.load(Relaxed) + unreported;
        own > MAX_UNCOMMITTED_BYTES || (own > OWN_UNCOMMITTED_BYTES && all > ALL_UNCOMMITTED_BYTES)
    }

    /// How long an idle runner may sleep: until the first thing that was still ahead when its last round began.
    fn nap(&mut self, began: Instant, began_ms: i64) -> Option<Duration> {
        let now_ms = Now::read().steady_ms;
        // A job that holds its key as a dead letter is never due, and tokio cannot sleep that long.
        let until =
            |at_ms: i64| Duration::from_millis((at_ms - now_ms).clamp(0, 10_000).cast_unsigned());
        let rate = self.policy().and_then(|policy| policy.rate);
        let rest_ms = self
            .judge
            .breaker
            .probe_ms()
            .unwrap_or_default()
            .max(self.rest_until_ms);
        [
            self.lanes.next_due_ms().map(until),
            (rest_ms > began_ms).then(|| until(rest_ms)),
            self.pacer
                .next(rate)
                .filter(|next| *next > began)
                .map(|_| self.pacer.wait(rate)),
            self.halt
                .as_ref()
                .map(|halt| halt.began + HALT_GRACE)
                .filter(|end| *end > began)
                .map(|end| end - Instant::now()),
            self.pool.as_mut().and_then(Pool::sweep),
            self.wiring.store.shared().map(|_| LEASE_CHECK),
        ]
        .into_iter()
        .flatten()
        .min()
    }

    fn advance_halt(&mut self) {
        let Some(halt) = &mut self.halt else { return };
        let committed = self.mark == self.committed.mark() && self.backlog.is_committed();
        if committed && (self.running.is_empty() || halt.began.elapsed() >= HALT_GRACE) {
            if !self.running.is_empty() {
                self.in_doubt_up_to = self.in_doubt_up_to.max(self.last_started);
            }
            self.running.clear();
            halt.reached = true;
            halt.replies
                .drain(..)
                .for_each(|reply| _ = reply.send(self.judge.suspects()));
        }
    }
}
