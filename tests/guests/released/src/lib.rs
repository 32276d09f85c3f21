//! A plugin on the contract as it was released, which uses every function in it.
//!
//! An event's data is a script in a JSON string: steps with `;` between them, and words with spaces between. The
//! released stores hold copies of this plugin, so it does without the SDK and a JSON parser to stay small.

wit_bindgen::generate!({ path: "../../released/format-1/plugin.wit" });

use andon::plugin::{
    alerts, bus, host, http, mail, redis, sql, state, timers, types::Subscription,
};
use exports::andon::plugin::handler::{Event, Failure, Guest, Manifest};

const SYSTEM: u32 = 0xFFFF_0001;
const ALERT_CHANGED: u32 = 0xFFFF_0002;
const TIMER: u32 = 0xFFFF_0004;
const HOUR_MS: u64 = 3_600_000;

struct Released;
export!(Released);

impl Guest for Released {
    fn describe() -> Manifest {
        let wanted = match host::setting("role").as_deref() {
            Some("channel") => Subscription::Event(ALERT_CHANGED),
            Some("ear") => Subscription::Event(SYSTEM),
            Some("clerk") => Subscription::Module(2),
            _ => Subscription::Module(1),
        };
        Manifest {
            version: "released".to_owned(),
            subscriptions: vec![wanted, Subscription::Event(TIMER)],
            defaults: vec![("concurrency".to_owned(), "4".to_owned())],
        }
    }

    fn handle(event: Event) -> Result<(), Failure> {
        let data = String::from_utf8_lossy(&event.data);
        match event.event_id {
            SYSTEM => note(&data),
            ALERT_CHANGED => tell_people(&event),
            _ => {
                for step in data.trim_matches('"').split(';') {
                    perform(step, &event)?;
                }
            }
        }
        Ok(())
    }
}

fn perform(step: &str, event: &Event) -> Result<(), Failure> {
    let words: Vec<&str> = step.split(' ').filter(|word| !word.is_empty()).collect();
    match words.as_slice() {
        ["note", word] => note(word),
        ["forget"] => state::delete("notes"),
        ["note-time"] => note(&host::now_ms().to_string()),
        ["note-event"] => {
            let key = event.key.as_deref().unwrap_or_default();
            let Event {
                event_id,
                uid,
                tenant,
                time_ms,
                attempt,
                ..
            } = event;
            note(&format!(
                "{event_id} {uid} {tenant} {key} {time_ms} {attempt} {}",
                meta(event, "shift")
            ));
        }
        ["timer", name, delay_ms, then @ ..] => timers::set(name, number(delay_ms)?, &script(then)),
        ["cancel", name] => timers::cancel(name),
        ["emit", id, delay_ms, then @ ..] => bus::emit(&bus::Outgoing {
            event_id: number(id)? as u32,
            key: event.key.clone(),
            meta: vec![("shift".to_owned(), "night".to_owned())],
            data: script(then),
            delay_ms: number(delay_ms)?,
        }),
        ["notice", name] => raise(name, alerts::Level::Notice),
        ["warning", name] => raise(name, alerts::Level::Warning),
        ["alarm", name] => raise(name, alerts::Level::Alarm),
        ["clear", name] => alerts::clear(name, Some("ann")),
        ["is-open", name] => note(if alerts::is_open(name) {
            "open"
        } else {
            "closed"
        }),
        ["insert", n] => {
            let params = [sql::Value::Integer(number(n)? as i64)];
            let inserted = sql::run("db", "INSERT INTO parts VALUES (?)", &params);
            let rows = inserted.map_err(|_| Failure::Retry("the insert failed".to_owned()))?;
            note(&format!("inserted-{}", rows.affected));
        }
        ["get", url] => get(url)?,
        ["trespass"] => trespass(),
        ["chores"] => {
            host::log(host::Level::Info, "doing the chores");
            note(if host::random() == host::random() {
                "fixed"
            } else {
                "random"
            });
            note(
                if host::pace("chores", 60_000) < host::pace("chores", 60_000) {
                    "paced"
                } else {
                    "unpaced"
                },
            );
        }
        ["retry-once"] if event.attempt == 1 => return Err(Failure::Retry("not yet".to_owned())),
        ["reject-until-replayed"] if meta(event, "replay").is_empty() => {
            return Err(Failure::Reject("no".to_owned()));
        }
        ["defer"] => return Err(Failure::Defer(HOUR_MS)),
        ["trap"] => std::process::abort(),
        _ => {}
    }
    Ok(())
}

/// Adds a word to the state `notes`.
fn note(word: &str) {
    let mut notes = state::get("notes").unwrap_or_else(|| b"notes:".to_vec());
    notes.push(b' ');
    notes.extend(word.as_bytes());
    state::set("notes", &notes);
}

fn raise(name: &str, level: alerts::Level) {
    alerts::raise(&alerts::Alert {
        name: name.to_owned(),
        level,
        text: format!("it is {name}"),
        to: vec!["fitters".to_owned()],
        data: br#"{"celsius":210}"#.to_vec(),
    });
}

/// Acts as a channel does. An alert named `later` waits an hour, as if for a digest.
fn tell_people(event: &Event) {
    let name = meta(event, "alert");
    let delay_ms = if name == "later" { HOUR_MS } else { 0 };
    timers::set(name, delay_ms, &script(&["note", name]));
    alerts::carry(meta(event, "alert_uid"), name);
}

fn get(url: &str) -> Result<(), Failure> {
    let request = http::Request {
        method: "GET".to_owned(),
        url: url.to_owned(),
        headers: Vec::new(),
        body: Vec::new(),
        timeout_ms: None,
    };
    let response =
        http::send(&request).map_err(|_| Failure::Retry("the request failed".to_owned()))?;
    note(&format!(
        "{}-{}",
        response.status,
        String::from_utf8_lossy(&response.body)
    ));
    Ok(())
}

/// Asks for what it has not been granted, and notes each denial.
fn trespass() {
    let message = mail::Message {
        to: vec!["ann@example.com".to_owned()],
        subject: String::new(),
        text: String::new(),
    };
    if let Err(mail::Error::Denied(_)) = mail::send(&message) {
        note("no-mail");
    }
    if let Err(redis::Error::Denied(_)) =
        redis::command("cache", &[b"GET".to_vec(), b"key".to_vec()])
    {
        note("no-redis");
    }
}

fn script(words: &[&str]) -> Vec<u8> {
    format!("\"{}\"", words.join(" ")).into_bytes()
}

fn number(word: &str) -> Result<u64, Failure> {
    word.parse()
        .map_err(|_| Failure::Reject("not a number".to_owned()))
}

fn meta<'a>(event: &'a Event, name: &str) -> &'a str {
    event
        .meta
        .iter()
        .find(|(have, _)| have == name)
        .map_or("", |(_, value)| value)
}
