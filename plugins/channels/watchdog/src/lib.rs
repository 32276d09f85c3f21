//! Turns the host's own system events into alerts, so that the channels tell people of them.

use andon_sdk::prelude::*;

/// The data of one of the host's system events, which reports that a problem has begun or ended.
#[derive(Deserialize)]
struct Problem {
    /// What has the problem, such as a plugin's name. Empty for the service as a whole.
    subject: String,
    /// `None` once the problem has ended.
    text: Option<String>,
}

fn on_system_event(data: Value, cx: &mut Context) -> Result {
    // Other services send system events too, with data of any shape. So the data is decoded only
    // once the key has shown that the event is the host's.
    let Some(kind) = cx.key().and_then(|key| key.strip_prefix("andon.")) else {
        return Ok(());
    };
    let problem = Problem::deserialize(data).or_reject("it is not one of the host's events")?;
    let level = match kind {
        "broker_lost" | "store_failing" | "breaker_open" => Level::Alarm,
        _ => Level::Warning,
    };
    let name = match problem.subject.as_str() {
        "" => "service",
        subject => subject,
    };
    match problem.text {
        Some(text) => cx.raise(Alert::new(level, name, text)),
        None => cx.clear(name),
    }
    Ok(())
}

handlers! { EventId::SYSTEM => on_system_event }

#[test]
fn a_problem_is_an_alert_until_it_ends() {
    let mut host = test::Host::new(plugin());
    let mut send = |key, text: Value| {
        let data = json!({ "subject": "billing", "text": text });
        host.send(EventId::SYSTEM, key, data).done()
    };
    let foreign = send("disk.full", json!("another service's"));
    assert!(foreign.alerts().is_empty());
    let begun = send("andon.breaker_open", json!("it keeps failing"));
    assert!(begun.is_open("billing"));
    let ended = send("andon.breaker_open", Value::Null);
    assert!(!ended.is_open("billing"));
}
