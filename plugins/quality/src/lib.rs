//! Warns when too many of a report's pieces are scrap, and keeps each order's totals. The key is the order.

use andon_sdk::prelude::*;

#[derive(Default, Serialize, Deserialize)]
struct Pieces {
    good: u64,
    #[serde(default)]
    scrap: u64,
}

fn on_pieces_made(pieces: Pieces, cx: &mut Context) -> Result {
    // A machine that stood still reports no pieces at all.
    #[cfg(not(feature = "faulty"))]
    if pieces.good + pieces.scrap == 0 {
        return Ok(());
    }
    let percent = 100 * pieces.scrap / (pieces.good + pieces.scrap);
    if percent > cx.setting("max_scrap_percent")?.unwrap_or(10) {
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

handlers! { EventId::new(2, 2) => on_pieces_made }

#[test]
fn scrap_over_the_limit_warns() {
    assert!(test::deliver(on_pieces_made, "wo-1", json!({ "good": 8, "scrap": 2 })).is_open("scrap"));
    assert!(!test::deliver(on_pieces_made, "wo-1", json!({ "good": 9, "scrap": 1 })).done().is_open("scrap"));
}
