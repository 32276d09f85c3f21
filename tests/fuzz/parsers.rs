//! No input panics a reader of what comes from outside: envelopes, event IDs, AMQP frames and SQL
//! statements.
//!
//! The frame reader and the statement reader are included by path, which spares building their
//! crates' network clients. libFuzzer's panic hook aborts, so it also sees the panics that the host
//! would catch.

#![no_main]

#[expect(dead_code, reason = "the fuzz target sends no heartbeats")]
#[path = "../../host/crates/amqp/src/frames.rs"]
mod frames;
mod stand_ins;
#[path = "../../host/crates/sql/src/statement.rs"]
mod statement;

// The frame reader looks for this crate as `lapin::types`.
extern crate self as lapin;
use amq_protocol_types as types;

use andon_model::{Body, Envelope, Event, EventId};
use frames::Splitter;
use stand_ins::{Dialect, Fault, Value};

const MAX_EVENT_BYTES: usize = 1 << 16;
const LABELS: [(Option<&str>, Option<&str>); 4] = [
    (None, None),
    (Some("application/json; charset=GBK"), None),
    (None, Some("gzip")),
    (None, Some("deflate:UTF-16LE")),
];

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    read_envelopes(bytes);
    read_frames(bytes);
    if let Ok(text) = str::from_utf8(bytes) {
        read_event_id(text);
        read_statement(text);
    }
});

fn envelope(names: &str, max_event_bytes: usize) -> Envelope {
    Envelope {
        catalogue: Default::default(),
        names: serde_json::from_str(names).unwrap(),
        max_event_bytes,
    }
}

fn read_event_id(text: &str) {
    if let Ok(id) = text.parse::<EventId>() {
        assert_eq!(id.to_string().parse::<EventId>().unwrap(), id);
    }
}

fn read_envelopes(bytes: &[u8]) {
    for names in ["{}", r#"{"uid": "id", "time": "at"}"#] {
        let envelope = envelope(names, MAX_EVENT_BYTES);
        for (content_type, content_encoding) in LABELS {
            let body = Body {
                bytes: bytes.to_vec().into(),
                content_type: content_type.map(Into::into),
                content_encoding: content_encoding.map(Into::into),
                ..Body::default()
            };
            let many = envelope.decode_many(&body, MAX_EVENT_BYTES, 7);
            let Ok(one) = envelope.decode(&body, 7) else {
                continue;
            };
            assert_eq!(many.unwrap().len(), 1);

            // An event that only just fits is the one that relaying could push over the limit.
            let tight = Envelope {
                max_event_bytes: bytes.len(),
                ..envelope.clone()
            };
            let fits = tight.decode(&body, 7).is_ok();
            relay(one.event, if fits { &tight } else { &envelope });
        }
    }
}

/// Whatever was accepted reads back unchanged at a receiver with the same config.
fn relay(mut event: Event, envelope: &Envelope) {
    let message = Body {
        bytes: envelope.encode(&event).into(),
        routing_key: "queue".into(),
        message_id: Some(event.uid.to_string()),
        ..Body::default()
    };
    let mut received = envelope.decode(&message, 7).unwrap().event;
    event.meta.sort();
    received.meta.sort();
    assert_eq!(received, event);
}

/// A stream gives the same deliveries and other frames wherever the socket cuts it.
fn read_frames(bytes: &[u8]) {
    let mut at_once = Splitter::default();
    let Ok(whole_bytes) = at_once.split(bytes) else {
        return;
    };

    let mut in_two = Splitter::default();
    let first_bytes = in_two.split(&bytes[..bytes.len() / 2]).unwrap();
    let second_bytes = in_two.split(&bytes[first_bytes..]).unwrap();
    assert_eq!(first_bytes + second_bytes, whole_bytes);
    assert_eq!(in_two.other_frames, at_once.other_frames);
    assert_eq!(in_two.deliveries.len(), at_once.deliveries.len());

    let envelope = envelope("{}", MAX_EVENT_BYTES);
    for (one, other) in at_once.deliveries.iter().zip(&in_two.deliveries) {
        assert_eq!(
            (one.channel, one.tag, &one.body.bytes),
            (other.channel, other.tag, &other.body.bytes)
        );
        // The labels and headers are the producer's too.
        let _ = envelope.decode(&one.body, 7);
        let _ = envelope.decode_system(&one.body, 7);
    }
}

/// The first line is the statement, and each further line a decimal parameter.
fn read_statement(text: &str) {
    let _ = statement::check(text);
    let (first_line, rest) = text.split_once('\n').unwrap_or((text, ""));
    let decimals: Vec<Value> = rest
        .lines()
        .map(|line| Value::Decimal(line.to_owned()))
        .collect();
    for dialect in [Dialect::Postgres, Dialect::MySql] {
        let _ = statement::bind(first_line, &decimals, dialect);
    }
    // MySQL's own placeholder is `?`, so without decimals nothing may change.
    if let Ok(bound) = statement::bind(text, &[Value::Null], Dialect::MySql) {
        assert_eq!(bound, text);
    }
    let _ = statement::bind(text, &[Value::Null], Dialect::Postgres);
}
