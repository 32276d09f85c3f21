//! Holds lanes, retry and the breaker against models that are slow and plainly right.

use std::time::Duration;

use andon_model::{
    Cause, Disposition, Effects, Failure, Now, Order, Policy, Progress, Span, Verdict,
};
use proptest::{prelude::*, test_runner::RngSeed};

use super::{
    health::VersionHealth,
    lanes::{Lanes, Ready, Ticket},
    messages::Health,
};

#[derive(Clone, Debug)]
enum Move {
    Push(Option<u64>),
    Pop {
        untried_first: bool,
    },
    Finish(prop::sample::Index),
    Hold {
        which: prop::sample::Index,
        for_ms: i64,
        keep_lane: bool,
    },
    Pass(i64),
}

fn moves() -> impl Strategy<Value = Vec<Move>> {
    let one = prop_oneof![
        3 => prop::option::weighted(0.8, 0..4u64).prop_map(Move::Push),
        4 => any::<bool>().prop_map(|untried_first| Move::Pop { untried_first }),
        2 => any::<prop::sample::Index>().prop_map(Move::Finish),
        2 => (any::<prop::sample::Index>(), 0..20i64, any::<bool>()).prop_map(|(which, for_ms, keep_lane)| Move::Hold { which, for_ms, keep_lane }),
        1 => (0..15i64).prop_map(Move::Pass),
    ];
    prop::collection::vec(one, 0..200)
}

/// Every job in one list, in line order.
#[derive(Default)]
struct Line {
    jobs: Vec<Ticket>,
    running: Vec<Ticket>,
    held: Vec<(i64, Ticket)>,
}

impl Line {
    fn ready(&self) -> Vec<Ticket> {
        let is_first = |job: &Ticket| {
            job.lane.is_none() || self.jobs.iter().find(|other| other.lane == job.lane) == Some(job)
        };
        let is_free = |job: &Ticket| {
            !self.running.contains(job) && self.held.iter().all(|(_, held)| held != job)
        };
        self.jobs
            .iter()
            .copied()
            .filter(is_first)
            .filter(is_free)
            .collect()
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Call {
    Done,
    Reject,
    Defer,
    Fail(Cause),
}

impl Call {
    fn verdict(self) -> Verdict {
        match self {
            Self::Done => Verdict::Done(Effects::default()),
            Self::Reject => Verdict::Reject(Failure::new(Cause::Reject, "")),
            Self::Defer => Verdict::Defer { delay_ms: 1000 },
            Self::Fail(cause) => Verdict::Retry(Failure::new(cause, "")),
        }
    }
}

fn calls() -> impl Strategy<Value = Call> {
    let causes = prop::sample::select(&[Cause::Retry, Cause::Timeout, Cause::Trap, Cause::Limit]);
    prop_oneof![1 => Just(Call::Done), 1 => Just(Call::Reject), 2 => Just(Call::Defer), 12 => causes.prop_map(Call::Fail)]
}

fn at(ms: i64) -> Now {
    Now {
        wall_ms: ms,
        steady: Duration::from_millis(ms.cast_unsigned()),
    }
}

fn policy(retry_ms: &[u64], breaker: usize) -> Policy {
    Policy {
        concurrency: 1,
        rate: None,
        order: Order::Key,
        retry: retry_ms.iter().copied().map(Span::from_ms).collect(),
        breaker,
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::with_cases(1000) })]

    #[test]
    fn lanes_give_out_a_job_exactly_when_one_is_first_in_its_lane_and_due(moves in moves()) {
        let (mut lanes, mut line, mut now_ms) = (Lanes::default(), Line::default(), 0);
        for (seq, step) in (1..).zip(moves) {
            match step {
                Move::Push(lane) => {
                    lanes.push(Ticket { seq, lane });
                    line.jobs.push(Ticket { seq, lane });
                }
                Move::Pop { untried_first } => match lanes.pop(untried_first) {
                    Some(Ready { ticket: job, .. }) => {
                        prop_assert!(line.ready().contains(&job));
                        line.running.push(job);
                    }
                    None => prop_assert_eq!(line.ready(), []),
                },
                Move::Finish(which) if !line.running.is_empty() => {
                    let job = line.running.remove(which.index(line.running.len()));
                    lanes.finish(job);
                    line.jobs.retain(|other| *other != job);
                }
                Move::Hold { which, for_ms, keep_lane } if !line.running.is_empty() => {
                    let job = line.running.remove(which.index(line.running.len()));
                    lanes.hold(job, now_ms + for_ms, keep_lane);
                    line.jobs.retain(|other| keep_lane || *other != job);
                    line.held.push((now_ms + for_ms, job));
                    line.held.sort();
                }
                Move::Pass(ms) => {
                    now_ms += ms;
                    lanes.wake(now_ms);
                    for (_, job) in line.held.extract_if(.., |(due_ms, _)| *due_ms <= now_ms) {
                        line.jobs.extend((!line.jobs.contains(&job)).then_some(job));
                    }
                }
                Move::Finish(_) | Move::Hold { .. } => {}
            }
            prop_assert_eq!(lanes.next_due_ms(), line.held.first().map(|(due_ms, _)| *due_ms));
        }
    }

    #[test]
    fn a_job_follows_its_schedule_and_dies_at_its_end(
        retry_ms in prop::collection::vec(0..100_000u64, 0..6),
        turns in prop::collection::vec((calls(), 0..Span::DAY.ms() / 2), 1..30),
    ) {
        let (mut version, mut progress, policy) = (VersionHealth::default(), Progress::default(), policy(&retry_ms, 0));
        let (mut now_ms, mut spent, mut first_defer_ms) = (0, 0, None);
        for (call, pause_ms) in turns {
            now_ms += pause_ms;
            let disposition = version.dispose(1, &mut progress, call.verdict(), &policy, false, at(now_ms));
            let free = call == Call::Defer && now_ms - *first_defer_ms.get_or_insert(now_ms) < Span::DAY.ms();
            let delay_ms = progress.due_ms - now_ms;
            match (call, retry_ms.get(spent)) {
                (Call::Done, _) => prop_assert!(matches!(disposition, Disposition::Done(_))),
                _ if free => prop_assert!(matches!(disposition, Disposition::Waiting(_)) && (1..=1000).contains(&delay_ms)),
                (Call::Reject, _) | (_, None) => prop_assert!(matches!(disposition, Disposition::Dead(_))),
                (_, Some(&ms)) => prop_assert!(matches!(disposition, Disposition::Waiting(_)) && (ms..=ms + ms / 5).contains(&delay_ms.cast_unsigned())),
            }
            spent += usize::from(!free && call != Call::Done);
            prop_assert_eq!(progress.attempts_ms.len(), spent);
            if !matches!(disposition, Disposition::Waiting(_)) {
                break;
            }
        }
    }

    #[test]
    fn the_breaker_is_open_exactly_while_enough_different_jobs_have_failed_since_a_success(
        threshold in 0..6usize,
        turns in prop::collection::vec((0..8u64, calls()), 1..100),
    ) {
        let (mut version, policy) = (VersionHealth::default(), policy(&[10], threshold));
        let (mut failed, mut failures_while_open, mut now_ms) = (Vec::new(), 0, 0);
        for (seq, call) in turns {
            now_ms = version.breaker.probe_ms().unwrap_or(now_ms).max(now_ms);
            let mut progress = Progress::default();
            version.dispose(seq, &mut progress, call.verdict(), &policy, false, at(now_ms));
            match call {
                Call::Done => (failed, failures_while_open) = (Vec::new(), 0),
                Call::Fail(_) if !failed.contains(&seq) => failed.push(seq),
                _ => {}
            }
            let open = threshold > 0 && failed.len() >= threshold;
            prop_assert_eq!(version.health() == Health::BreakerOpen, open);
            if let Call::Fail(cause) = call {
                let spared = open && matches!(cause, Cause::Retry | Cause::Timeout);
                prop_assert_eq!(progress.attempts_ms.is_empty(), spared);
                let backoff_ms = open.then(|| 30_000.min(250 << failures_while_open.min(10)));
                prop_assert_eq!(version.breaker.probe_ms().map(|probe_ms| probe_ms - now_ms), backoff_ms);
                failures_while_open += u32::from(open);
            }
        }
    }
}

#[test]
fn a_probe_takes_an_untried_job_first_and_then_the_others_in_turn() {
    let mut lanes = Lanes::default();
    let probe = |lanes: &mut Lanes| {
        let job = lanes.pop(true).unwrap().ticket;
        lanes.hold(job, 0, true);
        lanes.wake(0);
        job.seq
    };
    (1..=2).for_each(|seq| {
        lanes.push(Ticket {
            seq,
            lane: Some(seq),
        })
    });
    assert_eq!([(); 3].map(|()| probe(&mut lanes)), [1, 2, 1]);
    lanes.push(Ticket {
        seq: 3,
        lane: Some(3),
    });
    assert_eq!([(); 3].map(|()| probe(&mut lanes)), [3, 2, 1]);
}

#[test]
fn probes_spend_attempts_again_after_a_day() {
    let (mut version, mut progress, policy) = (
        VersionHealth::default(),
        Progress::default(),
        policy(&[], 1),
    );
    let mut probe = |now_ms| {
        version.dispose(
            1,
            &mut progress,
            Call::Fail(Cause::Retry).verdict(),
            &policy,
            false,
            at(now_ms),
        )
    };
    assert!(matches!(
        [0, Span::DAY.ms() - 1, Span::DAY.ms()].map(&mut probe),
        [
            Disposition::Waiting(_),
            Disposition::Waiting(_),
            Disposition::Dead(_)
        ]
    ));
}
