//! Follows a work order from its release to its last piece, and says when it is late. The key is the order.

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

fn on_released(order: Released, cx: &mut Context) -> Result {
    // An order that is released again has been amended, and keeps what was made.
    let made = cx.get("progress")?.map_or(0, |progress: Progress| progress.made);
    cx.set_timer("due", Duration::from_mins(order.due_in_minutes.into()), &())?;
    save(Progress { quantity: order.quantity, made }, false, cx)
}

fn on_pieces_made(pieces: PiecesMade, cx: &mut Context) -> Result {
    let before: Progress = cx.get("progress")?.or_reject("the order has not been released")?;
    cx.send(Outgoing::new(MACHINE_CYCLED, &json!({ "cycles": pieces.good + pieces.scrap }))?.key(pieces.machine));
    save(Progress { made: before.made + pieces.good, ..before }, before.made >= before.quantity, cx)
}

fn save(progress: Progress, was_complete: bool, cx: &mut Context) -> Result {
    if progress.made >= progress.quantity && !was_complete {
        cx.cancel_timer("due");
        cx.clear("late");
        cx.notice("complete", format!("{} of {} pieces made", progress.made, progress.quantity));
    }
    cx.set("progress", &progress)
}

fn on_due((): (), cx: &mut Context) -> Result {
    let Progress { quantity, made } = cx.get("progress")?.or_reject("the order has no progress")?;
    cx.warning("late", format!("due now, with {made} of {quantity} pieces made"));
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
        host.send(RELEASED, "wo-1", json!({ "quantity": 100, "due_in_minutes": 60 })).done();
        host
    }

    fn make(host: &mut test::Host, key: &str, good: u64) -> test::Run {
        host.send(PIECES_MADE, key, json!({ "machine": "press-17", "good": good, "scrap": 2 }))
    }

    #[test]
    fn an_order_finished_in_time_is_announced_once_and_is_never_late() {
        let mut host = released();
        assert!(make(&mut host, "wo-1", 60).done().alerts().is_empty());
        assert_eq!(make(&mut host, "wo-1", 40).alerts()[0].text, "100 of 100 pieces made");
        assert!(make(&mut host, "wo-1", 1).done().alerts().is_empty());
        assert!(host.advance(Duration::from_hours(2)).is_empty());
    }

    #[test]
    fn a_late_order_warns_until_it_is_finished() {
        let mut host = released();
        make(&mut host, "wo-1", 60).done();
        assert_eq!(host.advance(Duration::from_hours(1))[0].alerts()[0].text, "due now, with 60 of 100 pieces made");
        assert!(make(&mut host, "wo-1", 39).is_open("late"));
        assert!(!make(&mut host, "wo-1", 1).is_open("late"));
    }

    #[test]
    fn scrap_wears_the_machine_too() {
        let run = make(&mut released(), "wo-1", 10);
        assert_eq!(run.emits(), [Outgoing::new(MACHINE_CYCLED, &json!({ "cycles": 12 })).unwrap().key("press-17")]);
    }

    #[test]
    fn pieces_for_an_unknown_order_are_rejected() {
        assert_eq!(make(&mut released(), "wo-2", 1).rejection(), Some("the order has not been released"));
    }
}
