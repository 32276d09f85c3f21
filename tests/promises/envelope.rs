//! An event as producers really write it gives the same result as a clean one, or a refusal that names the cause.

mod panics;
mod relayed;

use std::{collections::HashMap, io::Write};

use base64::prelude::*;
use flate2::{Compression, write::GzEncoder};
use rig::*;
use serde_json::value::RawValue;

pub const PUPPET: &str = "settings = { modules = [1, 32768], do = [] }";

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// A line of `tests/cases/events.jsonl`.
pub struct Case {
    pub json: Value,
    pub body: Vec<u8>,
}

pub fn cases() -> Vec<Case> {
    let case = |line| {
        let json: Value = serde_json::from_str(line).unwrap();
        let body = json["body"].as_str().map_or_else(
            || BASE64_STANDARD.decode(json["body_base64"].text()).unwrap(),
            Into::into,
        );
        Case { json, body }
    };
    include_str!("../cases/events.jsonl")
        .lines()
        .map(case)
        .collect()
}

impl Case {
    pub fn base64(&self) -> String {
        BASE64_STANDARD.encode(&self.body)
    }

    pub fn refusal(&self) -> Option<&str> {
        let refusal = self.json["expect"]["refused"].as_str()?;
        Some(if refusal.ends_with("with the position") {
            "the JSON ends early, at line 1 column 30"
        } else {
            refusal
        })
    }

    pub async fn expect_handled(&self, rig: &Rig, uid: &str) {
        #[derive(serde::Deserialize)]
        struct Trace {
            events: [HashMap<String, Box<RawValue>>; 1],
        }

        let answer = rig.get(&format!("/v1/events/{uid}")).await;
        let (trace, Trace { events: [raw] }) = (
            answer.expect(200),
            serde_json::from_str(&answer.text).unwrap(),
        );
        let (event, case) = (&trace["events"][0], &self.json["case"]);
        assert_eq!(trace["steps"][1]["step"], "done", "{case}");
        for (field, expected) in self.json["expect"]["event"].as_object().unwrap() {
            match field.as_str() {
                "data" => assert_eq!(raw["data"].get(), expected, "{case}"),
                "time_ms" => assert_eq!(
                    (expected.number(), event["time"].text()),
                    (1_798_859_045_000, "2027-01-02T03:04:05.000Z"),
                    "{case}"
                ),
                "meta" => expected
                    .as_object()
                    .unwrap()
                    .iter()
                    .for_each(|(name, value)| assert_eq!(event[name], *value, "{case}")),
                _ => assert_eq!(event[field], *expected, "{case}"),
            }
        }
    }
}

#[tokio::test]
async fn every_case_holds_over_http() {
    let rig = Rig::with("puppet", PUPPET).await;
    // Only AMQP has a message id.
    for case in cases()
        .iter()
        .filter(|case| case.json["message_id"].is_null())
    {
        let headers = [
            ("content-type", "content_type"),
            ("content-encoding", "content_encoding"),
        ];
        let headers = headers
            .into_iter()
            .filter_map(|(header, field)| Some((header, case.json[field].as_str()?)));
        let request = rig
            .http
            .post(format!("{}/v1/events?wait=true", rig.url))
            .body(case.body.clone());
        let answer = Answer::to(headers.fold(request, |request, (name, value)| {
            request.header(name, value)
        }))
        .await;
        match case.refusal() {
            Some(refusal) => assert_has(&answer.refusal(400), refusal),
            None => {
                case.expect_handled(&rig, answer.expect(200)["uids"][0].text())
                    .await
            }
        }
    }
}

#[tokio::test]
async fn the_plugin_gets_data_byte_for_byte_and_other_fields_as_meta() {
    let rig = Rig::with("puppet", "settings.do = [\"mirror\"]").await;
    let data = r#"{ "order":12345678901234567890123, "price":0.10, "名":"\u00e9" }"#;
    let body = format!(
        r#"{{"eventId":65537,"uuid":7,"businessId":"k","time":1798859045.5,"shift":{{"n":2}},"data":{data}}}"#
    );
    rig.post("/v1/events?wait=true", body).await.expect(200);

    let seen = rig.state("puppet", "k", "7").await;
    assert_eq!(
        (seen["data"].text(), seen["meta"]["shift"].text()),
        (data, r#"{"n":2}"#)
    );
    assert_eq!(seen["time_ms"], 1_798_859_045_500u64);
}

#[tokio::test]
async fn the_config_names_events_and_fields() {
    let config = "[envelope]\nevent_id = \"type\"\nuid = \"msgNo\"\n[modules.equipment]\nnumber = 1\nevents.reading = 1\n[modules.old]\nnumber = 3\nretired = true";
    let rig = Rig::setup()
        .config(config)
        .plugin("counter", "counter", "")
        .start()
        .await;
    // Here `uid` is a user's id, and two of that user's events are not duplicates.
    for number in [1, 2] {
        rig.expect(
            "done",
            json!({ "type": "equipment.reading", "msgNo": number, "uid": "user-7", "key": "k0" }),
        )
        .await;
    }
    assert_has(
        &rig.post("/v1/events", json!({ "type": "equipment.raeding" }))
            .await
            .refusal(400),
        "equipment.raeding is not a number",
    );
    assert_has(
        &rig.post("/v1/events", json!({ "type": "3:1" }))
            .await
            .refusal(400),
        "module 3 (old) is retired",
    );
}

#[tokio::test]
async fn what_passes_a_limit_is_refused_by_name() {
    let rig = Rig::setup()
        .config("limits.request = \"4MiB\"")
        .plugin("puppet", "puppet", PUPPET)
        .start()
        .await;
    let refusal = async |body: String, status| rig.post("/v1/events", body).await.refusal(status);
    let padded = |bytes| json!({ "event_id": 65537, "data": "x".repeat(bytes) });
    let nested = |depth| {
        format!(
            r#"{{"event_id":65537,"data":{}{}}}"#,
            "[".repeat(depth),
            "]".repeat(depth)
        )
    };

    rig.expect("done", padded((1 << 20) - 28)).await;
    assert_has(
        &refusal(padded((1 << 20) - 27).to_string(), 413).await,
        "the event is larger than 1.0 MiB (limits.event)",
    );
    assert_has(
        &refusal(padded(1000).to_string().repeat(5000), 413).await,
        "the request is larger than 4.0 MiB (limits.request)",
    );
    rig.post("/v1/events", nested(100)).await.expect(202);
    assert_has(
        &refusal(nested(101), 400).await,
        "nested more than 100 levels",
    );
    assert_has(
        &refusal(nested(400_000), 400).await,
        "nested more than 100 levels",
    );
    assert_has(
        &refusal(event(&"键".repeat(86), 1).to_string(), 400).await,
        "key is longer than 255 bytes",
    );
    assert_has(
        &refusal(
            event("k", 1).with("deliver_at", "tomorrow").to_string(),
            400,
        )
        .await,
        "deliver_at \"tomorrow\" is not RFC 3339",
    );

    // Each member holds 16 MiB of blanks, and the whole 1 GiB.
    let member = gzip(&vec![b' '; 16 << 20]);
    let bomb = rig
        .http
        .post(format!("{}/v1/events", rig.url))
        .header("content-encoding", "gzip")
        .body(member.repeat(64));
    assert_has(&Answer::to(bomb).await.refusal(413), "limits.request");
    assert!(rig.memory_mib().1 < 300);

    let mut layers = event("k", 1).to_string().into_bytes();
    for _ in 0..20 {
        layers = gzip(&layers);
    }
    let request = rig
        .http
        .post(format!("{}/v1/events", rig.url))
        .header("content-encoding", ["gzip"; 20].join(","));
    assert_has(
        &Answer::to(request.body(layers)).await.refusal(400),
        "the content encoding has more than 8 parts",
    );
}

#[tokio::test]
async fn names_may_hold_any_character() {
    let rig = Rig::with("puppet", "").await;
    let keys = [
        "a\0b",
        "a\0c",
        "a",
        "'; DROP TABLE cells; --",
        "注塑机/3 %",
        "\u{1b}[2J\n",
    ];
    for (n, key) in (0..).zip(keys) {
        rig.expect(
            "done",
            scripted(key, n, json!([{ "set": [key, n] }]))
                .with("tenant", key)
                .with("uid", key),
        )
        .await;
    }
    rig.crash_and_restart().await;

    let mut state = rig.list("/v1/state?plugin=puppet&limit=1").await;
    state.sort_by_key(|item| item["value"].number());
    let expected: Vec<_> = (0..)
        .zip(keys)
        .map(|(n, key)| json!({ "tenant": key, "key": key, "name": key, "value": n }))
        .collect();
    assert_eq!(state, expected);
    assert!(!rig.cli(&["state", "puppet"]).await.ok().contains('\u{1b}'));
    assert_has(&rig.cli(&["trace", keys[4]]).await.ok(), "done");
}
