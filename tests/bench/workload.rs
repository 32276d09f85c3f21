//! The events that are sent, and the check that they were all counted.

use std::time::{Duration, Instant};

use futures_util::{StreamExt, stream};
use rig::*;

use crate::table::note_memory;

const REQUEST_BYTES: usize = 3 << 20;

#[derive(Clone, Copy)]
pub struct Workload<'a> {
    pub events: u64,
    pub bytes: usize,
    /// 0 for none.
    pub keys: u64,
    pub tenants: u64,
    /// Further fields of the data, each with its comma.
    pub fields: &'a str,
}

pub const STANDARD: Workload = Workload {
    events: 500_000,
    bytes: 300,
    keys: 1000,
    tenants: 1,
    fields: "",
};

impl Workload<'_> {
    pub fn of(self, events: u64) -> Self {
        Self { events, ..self }
    }

    /// The `n`th event. Every key comes up once in each round, scattered.
    pub fn event(&self, n: u64, order: u64) -> String {
        let (uid, fields) = (uuid::Uuid::new_v4(), self.fields);
        let scope = match n
            .checked_rem(self.keys)
            .map(|place| place * 7919 % self.keys)
        {
            Some(key) if self.tenants > 1 => format!(
                r#""tenant":"t{}","key":"m{key}","data":{{"#,
                key % self.tenants
            ),
            Some(key) => format!(r#""key":"m{key}","data":{{"#),
            None => r#""data":{"stateless":true,"#.to_owned(),
        };
        let start = format!(r#"{{"event_id":65537,"uid":"{uid}",{scope}{fields}"n":{order},"p":""#);
        format!(
            "{start}{}\"}}}}",
            "x".repeat(self.bytes.saturating_sub(start.len() + 3))
        )
    }

    /// In order, for senders that keep it.
    pub fn ordered(&self) -> impl Iterator<Item = String> {
        (0..self.events).map(|n| self.event(n, n))
    }

    /// As JSON Lines, in requests that may be sent side by side.
    pub fn requests(&self) -> Vec<String> {
        let each = (REQUEST_BYTES / self.bytes).clamp(1, 10_000);
        let request = |first: u64| {
            (first..self.events.min(first + each as u64))
                .map(|n| self.event(n, 0) + "\n")
                .collect()
        };
        (0..self.events).step_by(each).map(request).collect()
    }

    /// Sends it in bulk, and returns how many events a second `plugin` got done.
    pub async fn bulk(&self, rig: &Rig, plugins: &[&str]) -> f64 {
        let (requests, before) = (self.requests(), done(rig, plugins[0]).await);
        let began = Instant::now();
        post_all(rig, requests).await;
        for plugin in plugins {
            until_done(rig, plugin, before + self.events).await;
        }
        let rate = self.events as f64 / began.elapsed().as_secs_f64();
        for plugin in plugins {
            check(
                rig,
                plugin,
                if self.keys == 0 {
                    0
                } else {
                    before + self.events
                },
            )
            .await;
        }
        rate
    }

    /// The bulk rate of a new host with one counter.
    pub async fn bulk_rate(&self) -> f64 {
        self.bulk(&Rig::with("counter", "").await, &["counter"])
            .await
    }
}

pub async fn post_all(rig: &Rig, requests: Vec<String>) {
    let post = async |body| {
        let answer = Answer::to(rig.http.post(format!("{}/v1/events", rig.url)).body(body)).await;
        assert_eq!(answer.status, 202, "{}", answer.text);
    };
    stream::iter(requests).for_each_concurrent(3, post).await;
}

pub async fn done(rig: &Rig, plugin: &str) -> u64 {
    rig.plugin(plugin).await["done"].number()
}

/// Returns the rate from when the count is first seen to move.
pub async fn rate_until(total: u64, mut count: impl AsyncFnMut() -> u64) -> f64 {
    let (before, mut moved) = (count().await, None);
    let (mut last, mut changed) = (before, Instant::now());
    while last < total {
        tokio::time::sleep(Duration::from_millis(10)).await;
        let now = count().await;
        if now != last {
            (last, changed) = (now, Instant::now());
            moved.get_or_insert((last, changed));
        }
        assert!(changed.elapsed() < DEADLINE, "stuck at {last} of {total}");
    }
    moved.map_or(f64::NAN, |(first, began)| {
        (total - first) as f64 / (changed - began).as_secs_f64()
    })
}

pub async fn until_done(rig: &Rig, plugin: &str, total: u64) -> f64 {
    rate_until(total, async || done(rig, plugin).await).await
}

/// Expects the counter's state to add up to `total`, with nothing out of order or retried.
pub async fn check(rig: &Rig, plugin: &str, total: u64) {
    note_memory(rig);
    let mut sums = [0; 3];
    rig.each(&format!("/v1/state?plugin={plugin}&limit=10000"), |item| {
        sums.iter_mut()
            .zip(["count", "out_of_order", "retried"])
            .for_each(|(sum, field)| *sum += item["value"][field].number());
    })
    .await;
    assert_eq!(
        (sums, rig.plugin(plugin).await["dead"].number()),
        ([total, 0, 0], 0)
    );
}
