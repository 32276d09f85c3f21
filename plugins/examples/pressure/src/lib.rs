//! Raises an alarm at a high reading. The key is the machine.
//!
//! The alarm clears only at a recheck. So a pressure that hovers around the limit does not raise
//! and clear it with every reading.

use andon_sdk::prelude::*;

const READING: EventId = EventId::new(1, 4);

#[derive(Deserialize)]
struct Reading {
    bar: f64,
}

fn is_high(bar: f64, cx: &Context) -> Result<bool> {
    let limit = cx.setting("limit")?.unwrap_or(8.0);
    Ok(bar > limit)
}

fn on_reading(Reading { bar }: Reading, cx: &mut Context) -> Result {
    if is_high(bar, cx)? {
        let alert = Alert::new(Level::Alarm, "overpressure", format!("at {bar} bar"));
        cx.raise(alert.to("maintenance"));
    }
    cx.set("last", &bar)
}

fn on_recheck(alert: AlertReport, cx: &mut Context) -> Result {
    let last_bar = cx.get("last")?.unwrap_or_default();
    if !is_high(last_bar, cx)? {
        cx.clear(&alert.name);
    }
    Ok(())
}

handlers! { READING => on_reading, Recheck("overpressure") => on_recheck }

#[test]
fn the_alarm_clears_at_the_first_recheck_after_a_normal_reading() {
    let mut host = test::Host::new(plugin());
    host.send(READING, "boiler-1", json!({ "bar": 9.5 })).done();
    assert!(host.recheck()[0].is_open("overpressure"));
    let run = host.send(READING, "boiler-1", json!({ "bar": 6 }));
    assert!(run.is_open("overpressure"));
    assert!(!host.recheck()[0].is_open("overpressure"));
    assert!(host.recheck().is_empty());
}
