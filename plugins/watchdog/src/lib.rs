//! Turns the host's own system events into alerts, so that the channels tell people of them.

use andon_sdk::prelude::*;

#[derive(Deserialize)]
struct Trouble {
    subject: String,
    /// `None` once it has ended.
    text: Option<String>,
}

fn on_system_event(data: Value, cx: &mut Context) -> Result {
    let Some(kind) = cx.key().and_then(|key| key.strip_prefix("andon.")) else { return Ok(()) };
    let level =
        if matches!(kind, "broker_lost" | "store_failing" | "breaker_open") { Level::Alarm } else { Level::Warning };
    let Trouble { subject, text } = Trouble::deserialize(data).or_reject("it is not one of the host's events")?;
    let name = if subject.is_empty() { "service" } else { &subject };
    match text {
        Some(text) => cx.raise(Alert::new(level, name, text)),
        None => cx.clear(name),
    }
    Ok(())
}

handlers! { EventId::SYSTEM => on_system_event }

#[test]
fn a_trouble_is_an_alert_until_it_ends() {
    let mut host = test::Host::new(plugin());
    let mut send =
        |key, text: Value| host.send(EventId::SYSTEM, key, json!({ "subject": "billing", "text": text })).done();
    assert!(send("disk.full", json!("another service's")).alerts().is_empty());
    assert!(send("andon.breaker_open", json!("it keeps failing")).is_open("billing"));
    assert!(!send("andon.breaker_open", Value::Null).is_open("billing"));
}
