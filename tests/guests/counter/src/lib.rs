//! Counts events per key, and notices any that come out of order or not on their first attempt.

use andon_sdk::{prelude::*, setting};

#[derive(Default, Deserialize)]
#[serde(default)]
struct Data {
    /// Rises from one event of a key to the next.
    n: u64,
    /// The rest are for benchmarks: an event to emit, a URL to call, and whether to leave state alone.
    emit: Option<u32>,
    call: Option<String>,
    stateless: bool,
}

#[derive(Default, Serialize, Deserialize)]
struct Tally {
    count: u64,
    last: u64,
    out_of_order: u64,
    retried: u64,
}

fn count(data: Option<Data>, cx: &mut Context) -> Result {
    let (
        Data {
            n,
            emit,
            call,
            stateless,
        },
        retried,
    ) = (data.unwrap_or_default(), cx.attempt() > 1);
    if let Some(id) = emit {
        let data = String::from_utf8(cx.raw_data().to_vec())?;
        cx.send(Outgoing {
            data,
            key: cx.key().map(Into::into),
            ..Outgoing::new(EventId(id), &())?
        });
    }
    if let Some(url) = call {
        cx.http(http::Request::get(url))?.success()?;
    }
    if stateless {
        return Ok(());
    }
    cx.update("tally", |tally: &mut Tally| {
        tally.count += 1;
        tally.out_of_order += u64::from(n < tally.last);
        tally.retried += u64::from(retried);
        tally.last = n;
    })
    .map(drop)
}

fn modules() -> Vec<Module> {
    setting("modules")
        .expect("a list of numbers")
        .unwrap_or(vec![1])
        .into_iter()
        .map(Module)
        .collect()
}

handlers! { modules() => count }
