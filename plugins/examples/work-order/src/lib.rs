//! Follows a work order from its release to its last piece, and warns when it is late.
//! The key is the order.

use andon_sdk::prelude::*;

const RELEASED: EventId = EventId::new(2, 1);
const PIECES_MADE: EventId = EventId::new(2, 2);
const MACHINE_CYCLED: EventId = EventId::new(1, 2);

#[derive(Deserialize)]
struct Released {
    quantity: u64,
    due_in_minutes: u32,
}

#[derive(Deserialize)]
struct PiecesMade {
    machine: String,
    good: u64,
    #[serde(default)]
    scrap: u64,
}

#[derive(Serialize, Deserialize)]
struct Progress {
    quantity: u64,
    made: u64,
}

impl Progress {
    fn is_complete(&self) -> bool {
        self.made >= self.quantity
    }
}

fn on_released(order: Released, cx: &mut Context) -> Result {
    // An order that is released again has been amended, and keeps the pieces already made.
    let previous: Option<Progress> = cx.get("progress")?;
    let progress = Progress {
        quantity: order.quantity,
        made: previous.map_or(0, |previous| previous.made),
    };
    cx.set_timer("due", Duration::from_mins(order.due_in_minutes.into()), &())?;
    if progress.is_complete() {
        complete(&progress, cx);
    }
    cx.set("progress", &progress)
}

fn on_pieces_made(pieces: PiecesMade, cx: &mut Context) -> Result {
    let mut progress: Progress = cx
        .get("progress")?
        .or_reject("the order has not been released")?;

    // The machine's wear is counted under the machine's key, so it takes an event of its own.
    let cycled = json!({ "cycles": pieces.good + pieces.scrap });
    cx.send(Outgoing::new(MACHINE_CYCLED, &cycled)?.key(pieces.machine));

    let was_complete = progress.is_complete();
    progress.made += pieces.good;
    if progress.is_complete() && !was_complete {
        complete(&progress, cx);
    }
    cx.set("progress", &progress)
}

/// Announces that the order is complete, and stops watching its due time.
fn complete(progress: &Progress, cx: &mut Context) {
    let Progress { quantity, made } = progress;
    cx.cancel_timer("due");
    cx.clear("late");
    cx.notice("complete", format!("{made} of {quantity} pieces made"));
}

fn on_due((): (), cx: &mut Context) -> Result {
    let Progress { quantity, made } = cx.get("progress")?.or_reject("the order has no progress")?;
    cx.warning(
        "late",
        format!("due now, with {made} of {quantity} pieces made"),
    );
    Ok(())
}

handlers! {
    RELEASED => on_released,
    PIECES_MADE => on_pieces_made,
    Timer("due") => on_due,
}

#[cfg(test)]
mod tests {
    use super::*;

    fn released() -> test::Host {
        let mut host = test::Host::new(plugin());
        let order = json!({ "quantity": 100, "due_in_minutes": 60 });
        host.send(RELEASED, "wo-1", order).done();
        host
    }

    fn make(host: &mut test::Host, key: &str, good: u64) -> test::Run {
        let pieces = json!({ "machine": "press-17", "good": good, "scrap": 2 });
        host.send(PIECES_MADE, key, pieces)
    }

    #[test]
    fn an_order_finished_in_time_is_announced_once_and_is_never_late() {
        let mut host = released();
        let run = make(&mut host, "wo-1", 60).done();
        assert!(run.alerts().is_empty());
        let run = make(&mut host, "wo-1", 40);
        assert_eq!(run.alerts()[0].text, "100 of 100 pieces made");
        let run = make(&mut host, "wo-1", 1).done();
        assert!(run.alerts().is_empty());
        assert!(host.advance(Duration::from_hours(2)).is_empty());
    }

    #[test]
    fn a_late_order_warns_until_it_is_finished() {
        let mut host = released();
        make(&mut host, "wo-1", 60).done();
        let timers = host.advance(Duration::from_hours(1));
        assert_eq!(
            timers[0].alerts()[0].text,
            "due now, with 60 of 100 pieces made"
        );
        let run = make(&mut host, "wo-1", 39);
        assert!(run.is_open("late"));
        let run = make(&mut host, "wo-1", 1);
        assert!(!run.is_open("late"));
    }

    #[test]
    fn scrap_wears_the_machine_too() {
        let run = make(&mut released(), "wo-1", 10);
        let cycled = Outgoing::new(MACHINE_CYCLED, &json!({ "cycles": 12 })).unwrap();
        assert_eq!(run.emits(), [cycled.key("press-17")]);
    }

    #[test]
    fn pieces_for_an_unknown_order_are_rejected() {
        let run = make(&mut released(), "wo-2", 1);
        assert_eq!(run.rejection(), Some("the order has not been released"));
    }
}
