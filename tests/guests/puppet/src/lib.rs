//! Does whatever the list `do` says, in its settings or else in the event's data, well or badly.

use std::{
    hint::black_box,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use andon_sdk::{prelude::*, setting};

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Act {
    /// Adds the data's `n` to the list `seen`.
    Note,
    /// Keeps, under the event's uid, how often and in which place in its key it has taken effect.
    Witness,
    /// Keeps the event as it arrived, under its uid.
    Mirror,
    /// Adds the data to a list that is named after the event ID.
    Keep,
    Set(String, Value),
    SetBytes(String, Vec<u8>),
    Delete(String),
    Setting(String),
    /// Keeps how many calls this instance has had.
    CountCalls,

    Emit {
        id: u32,
        #[serde(default)]
        data: Value,
        #[serde(default)]
        delay_ms: u64,
        #[serde(default)]
        meta: Vec<(String, String)>,
    },
    /// Emits an event that names this event and this attempt.
    Report(u32),
    /// Emits this very event again.
    Echo,
    Timer {
        name: String,
        delay_ms: u64,
        #[serde(default)]
        data: Value,
    },
    Timers {
        count: u32,
        delay_ms: u64,
    },
    Cancel(String),
    Alarm(String),
    Warning(String),
    Notice(String),
    Raise {
        name: String,
        text: String,
        to: Vec<String>,
    },
    Clear(String),
    IsOpen(String),
    Get(String),
    Log(String),

    Retry,
    RetryBefore(u32),
    PanicBefore(u32),
    Reject,
    DeferUntil(i64),
    Panic,
    Spin,
    Overflow,
    Hog,
    Leak(usize),
    Sleep(u64),
    HugeError,
    EmitForever,
    LogForever,
    SetForever,
    /// Keeps what WASI lets it reach, and prints a line.
    Snoop,
}

fn perform(data: Value, cx: &mut Context) -> Result {
    let acts = match cx.setting::<Vec<Act>>("do")? {
        Some(acts) => acts,
        None => Option::deserialize(&data["do"])
            .or_reject("bad script")?
            .unwrap_or_default(),
    };
    acts.into_iter().try_for_each(|act| act.perform(&data, cx))
}

impl Act {
    fn perform(self, data: &Value, cx: &mut Context) -> Result {
        let uid = cx.uid().to_owned();
        match self {
            Self::Note => {
                drop(cx.update("seen", |seen: &mut Vec<Value>| seen.push(data["n"].clone()))?)
            }
            Self::Witness => {
                let place = cx.update("calls", |calls: &mut u64| *calls += 1)?;
                let times = cx
                    .get::<Value>(&uid)?
                    .map_or(0, |seen| seen["times"].as_u64().unwrap_or_default())
                    + 1;
                cx.set(
                    &uid,
                    &json!({ "times": times, "place": place, "attempt": cx.attempt() }),
                )?;
            }
            Self::Mirror => {
                let meta = ["replay", "corrects", "timer", "shift"]
                    .map(|name| (name.to_owned(), json!(cx.meta(name))));
                let (meta, data) = (
                    Value::from_iter(meta),
                    String::from_utf8_lossy(cx.raw_data()),
                );
                let event = json!({ "data": data, "meta": meta, "attempt": cx.attempt(), "time_ms": cx.time_ms(), "now_ms": cx.now_ms() });
                cx.set(&uid, &event)?;
            }
            Self::Keep => drop(
                cx.update(&cx.event_id().to_string(), |kept: &mut Vec<Value>| {
                    kept.push(data.clone())
                })?,
            ),
            Self::Set(name, value) => cx.set(&name, &value)?,
            Self::SetBytes(name, bytes) => andon_sdk::wit::andon::plugin::state::set(&name, &bytes),
            Self::Delete(name) => cx.delete(&name),
            Self::Setting(name) => cx.set(&name, &cx.setting::<String>(&name)?)?,
            Self::CountCalls => {
                static CALLS: AtomicU64 = AtomicU64::new(0);
                cx.set("calls", &(CALLS.fetch_add(1, Relaxed) + 1))?;
            }

            Self::Emit {
                id,
                data,
                delay_ms,
                meta,
            } => {
                let event =
                    Outgoing::new(EventId(id), &data)?.after(Duration::from_millis(delay_ms));
                cx.send(Outgoing {
                    key: cx.key().map(str::to_owned),
                    meta,
                    ..event
                });
            }
            Self::Report(id) => cx.emit(
                EventId(id),
                &json!({ "of": uid, "attempt": cx.attempt(), "n": data["n"] }),
            )?,
            Self::Echo => cx.emit(cx.event_id(), data)?,
            Self::Timer {
                name,
                delay_ms,
                data,
            } => cx.set_timer(&name, Duration::from_millis(delay_ms), &data)?,
            Self::Timers { count, delay_ms } => {
                (0..count).try_for_each(|name| {
                    cx.set_timer(&name.to_string(), Duration::from_millis(delay_ms), &())
                })?;
            }
            Self::Cancel(name) => cx.cancel_timer(&name),
            Self::Alarm(name) => cx.alarm(&name, &data["text"]),
            Self::Warning(name) => cx.warning(&name, &data["text"]),
            Self::Raise { name, text, to } => cx.raise(Alert {
                to,
                ..Alert::new(Level::Alarm, &name, text).data(json!({ "n": data["n"] }))
            }),
            Self::Notice(name) => cx.notice(&name, &data["text"]),
            Self::Clear(name) => cx.clear(&name),
            Self::IsOpen(name) => cx.set("open", &cx.is_open(&name))?,
            Self::Get(url) => {
                let response = cx.http(http::Request::get(url))?.success()?;
                cx.set("body", &String::from_utf8_lossy(&response.body))?;
            }
            Self::Log(line) => cx.log(LogLevel::Info, line),
            fault => fault.misbehave(cx)?,
        }
        Ok(())
    }

    fn misbehave(self, cx: &mut Context) -> Result {
        match self {
            Self::Retry => retry("not now")?,
            Self::RetryBefore(attempt) if cx.attempt() < attempt => retry("not yet")?,
            Self::PanicBefore(attempt) if cx.attempt() < attempt => panic!("not yet"),
            Self::Reject => reject("never")?,
            Self::DeferUntil(ms) if cx.now_ms() < ms => defer(Duration::from_millis(50))?,
            Self::Panic => panic!("the spindle is gone"),
            Self::Spin => while black_box(true) {},
            Self::Overflow => _ = descend(0),
            Self::Hog => loop {
                leak(1 << 20);
            },
            Self::Leak(bytes) => leak(bytes),
            Self::Sleep(ms) => {
                wasip2::clocks::monotonic_clock::subscribe_duration(ms * 1_000_000).block()
            }
            Self::HugeError => return Err(andon_sdk::Error::Retry("x".repeat(100_000_000))),
            Self::EmitForever => loop {
                cx.emit(EventId::new(9, 9), &"more")?;
            },
            Self::LogForever => loop {
                cx.log(LogLevel::Debug, "more");
            },
            Self::SetForever => (0u64..).try_for_each(|name| cx.set(&name.to_string(), &"more"))?,
            Self::Snoop => {
                use wasip2::{cli, filesystem, sockets};
                cli::stdout::get_stdout().blocking_write_and_flush(b"hello from stdout\n")?;
                let socket = sockets::tcp_create_socket::create_tcp_socket(
                    sockets::network::IpAddressFamily::Ipv4,
                );
                let (variables, folders) = (
                    cli::environment::get_environment(),
                    filesystem::preopens::get_directories(),
                );
                cx.set(
                    "reach",
                    &json!({ "variables": variables.len(), "folders": folders.len(), "socket": socket.is_ok() }),
                )?;
            }
            _ => {}
        }
        Ok(())
    }
}

fn leak(bytes: usize) {
    black_box(vec![1u8; bytes].leak());
}

fn descend(depth: u64) -> u64 {
    if black_box(depth) == u64::MAX {
        0
    } else {
        black_box(descend(depth + 1)) + 1
    }
}

fn modules() -> Vec<Module> {
    setting("modules")
        .expect("a list of numbers")
        .unwrap_or(vec![1])
        .into_iter()
        .map(Module)
        .collect()
}

handlers! { modules() => perform, [Timer("a"), Timer("b")] => perform }
