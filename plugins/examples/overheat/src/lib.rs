use andon_sdk::prelude::*;

#[derive(Deserialize)]
struct Reading {
    celsius: f64,
}

fn on_reading(reading: Reading, cx: &mut Context) -> Result {
    cx.set("last", &reading.celsius)?;
    if reading.celsius > cx.setting("limit")?.unwrap_or(200.0) {
        cx.alarm("overheat", format!("running at {} °C", reading.celsius));
    } else {
        cx.clear("overheat");
    }
    Ok(())
}

handlers! { EventId::new(1, 1) => on_reading }

#[test]
fn a_hot_press_raises_the_alarm() {
    let run = test::deliver(on_reading, "press-17", json!({ "celsius": 212.5 }));
    assert_eq!(run.alerts()[0].text, "running at 212.5 °C");
}
