//! Warns when too many of a report's pieces are scrap, and keeps each order's totals.
//! The key is the order.

use andon_sdk::prelude::*;

const PIECES_MADE: EventId = EventId::new(2, 2);

#[derive(Default, Serialize, Deserialize)]
struct Pieces {
    good: u64,
    #[serde(default)]
    scrap: u64,
}

fn on_pieces_made(pieces: Pieces, cx: &mut Context) -> Result {
    // A machine that stood still reports no pieces at all. The feature `faulty` removes this check,
    // so that the demo has a plugin that divides by zero.
    #[cfg(not(feature = "faulty"))]
    if pieces.good + pieces.scrap == 0 {
        return Ok(());
    }
    let percent = 100 * pieces.scrap / (pieces.good + pieces.scrap);
    let max_percent = cx.setting("max_scrap_percent")?.unwrap_or(10);
    if percent > max_percent {
        cx.warning("scrap", format!("{percent}% of the last pieces were scrap"));
    } else {
        cx.clear("scrap");
    }
    cx.update("totals", |totals: &mut Pieces| {
        totals.good += pieces.good;
        totals.scrap += pieces.scrap;
    })?;
    Ok(())
}

handlers! { PIECES_MADE => on_pieces_made }

#[test]
fn scrap_over_the_limit_warns() {
    let run = test::deliver(on_pieces_made, "wo-1", json!({ "good": 8, "scrap": 2 }));
    assert!(run.is_open("scrap"));
    let run = test::deliver(on_pieces_made, "wo-1", json!({ "good": 9, "scrap": 1 })).done();
    assert!(!run.is_open("scrap"));
}
