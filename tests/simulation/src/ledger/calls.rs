//! The promises about calls, which are checked as each call begins.

use std::collections::BTreeSet;

use andon_engine::Call;
use andon_model::Name;

use super::{
    Intent, Lane, Ledger,
    commits::PluginLane,
    delivery::{End, Stage},
    label_of,
};

#[derive(Default)]
pub(super) struct RunningCalls {
    last_number: u64,
    /// The keys that have a call running, on any host.
    lanes: BTreeSet<PluginLane>,
}

/// A call that has begun.
pub struct CallTicket {
    pub number: u64,
    delivery: usize,
}

impl Ledger {
    pub fn begin_call(
        &mut self,
        plugin: &Name,
        uses_sql: bool,
        call: &Call,
        now_ms: i64,
    ) -> CallTicket {
        let event = &call.job.event;
        let seq = call.job.seq;
        let place = self.place(plugin, &label_of(event));
        let delivery = &mut self.deliveries[place];
        self.running.last_number += 1;
        let number = self.running.last_number;
        self.trace.note(
            "call",
            format_args!("{number} of {delivery}, job {seq:x}, key {:?}", event.key),
        );

        assert!(
            !matches!(delivery.stage, Stage::Ended(_)),
            "{delivery} is called again"
        );
        // A timer or a delayed event has its due time as its time.
        assert!(
            now_ms >= event.time_ms,
            "{delivery} is called before it is due"
        );
        if event.key.is_some() {
            let is_alone = self.running.lanes.insert(PluginLane {
                plugin: plugin.clone(),
                lane: Lane::of(event),
            });
            assert!(
                is_alone,
                "{delivery} is called while another call has its key"
            );
        }
        if let Some(earlier_seq) = delivery.in_doubt_as {
            assert!(
                seq == earlier_seq,
                "{delivery} has committed elsewhere under another job number"
            );
            assert!(
                call.is_in_doubt,
                "{delivery} may have committed elsewhere, and is not in doubt"
            );
            self.trace.note("call in doubt", number);
        }
        delivery.in_doubt_as = uses_sql.then_some(seq);
        CallTicket {
            number,
            delivery: place,
        }
    }

    pub fn call_succeeded(&mut self, ticket: &CallTicket, intent: Intent) {
        let delivery = &mut self.deliveries[ticket.delivery];
        assert!(
            delivery.stage != Stage::Ended(End::Done),
            "{delivery} succeeds again"
        );
        delivery.intent = Some(intent);
    }

    pub fn call_failed(&mut self, ticket: &CallTicket) {
        self.deliveries[ticket.delivery].in_doubt_as = None;
    }

    /// Call it however the call has ended, even by a crash.
    pub fn end_call(&mut self, ticket: &CallTicket) {
        self.running
            .lanes
            .remove(&PluginLane::of(&self.deliveries[ticket.delivery]));
    }
}
