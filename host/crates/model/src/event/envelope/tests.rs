use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::{Value, json};

use super::*;

fn envelope() -> Envelope {
    Envelope {
        catalogue: Arc::default(),
        names: FieldNames::default(),
        max_event_bytes: 1 << 20,
    }
}

fn decode(bytes: impl Into<Vec<u8>>) -> Result<Event> {
    Ok(envelope()
        .decode(
            &Body {
                bytes: bytes.into().into(),
                ..Body::default()
            },
            7,
        )?
        .event)
}

fn any_json() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map_into(),
        any::<i64>().prop_map_into(),
        "[^\\[{]{0,8}".prop_map_into()
    ];
    leaf.prop_recursive(4, 32, 4, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map_into(),
            prop::collection::btree_map(".{0,4}", inner, 0..4).prop_map(Value::from_iter),
        ]
    })
}

fn any_event() -> impl Strategy<Value = Event> {
    let name = || "(?s).{1,20}".prop_map_into::<Name>();
    let meta = prop::collection::vec(("x.{0,8}", "(?s).{0,8}"), 0..3);
    (
        0..0xFFFF_0000u32,
        name(),
        prop::option::of(name()),
        prop::option::of(name()),
        0..4_000_000_000_000i64,
        meta,
        any_json(),
    )
        .prop_map(|(id, uid, tenant, key, time_ms, meta, data)| Event {
            uid,
            time_ms,
            meta,
            ..Event::new(
                EventId(id),
                tenant.unwrap_or_default(),
                key,
                data.to_string(),
            )
        })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::with_cases(1000) })]

    #[test]
    fn every_spelling_of_an_id_reads_as_that_id(number: u32) {
        let id = EventId(number);
        for text in [number.to_string(), number.cast_signed().to_string(), format!("{number}.0"), format!("{number:#010x}"), id.to_string()] {
            prop_assert_eq!(text.parse::<EventId>().unwrap(), id);
        }
    }

    #[test]
    fn an_id_past_32_bits_is_refused_and_never_wraps(excess in 1..i64::MAX / 2, half in 0..=0xFFFFi64) {
        let (high, low) = (i64::from(u32::MAX) + excess, i64::from(i32::MIN) - excess);
        for text in [high.to_string(), low.to_string(), format!("{high:#x}"), format!("{half}:{}", 0xFFFF + excess), format!("{}:{half}", 0xFFFF + excess)] {
            prop_assert!(text.parse::<EventId>().unwrap_err().to_string().contains("out of range"), "{text}");
        }
    }

    #[test]
    fn what_is_written_reads_back_the_same(event in any_event()) {
        prop_assert_eq!(decode(envelope().encode(&event)).unwrap(), event);
    }

    #[test]
    fn a_java_bean_reads_as_the_clean_event(event in any_event()) {
        let data: Value = serde_json::from_str(&event.data).unwrap();
        let data = if data.is_object() || data.is_array() { json!(event.data) } else { data };
        let bean = json!({
            "eventId": event.id.0.cast_signed(), "uuid": event.uid, "factoryId": event.tenant, "businessId": event.key,
            "time": crate::event::rfc3339(event.time_ms), "flowType": null, "data": data,
        });
        prop_assert_eq!(decode(format!("\u{feff} {bean}\r\n")).unwrap(), Event { meta: Vec::new(), ..event });
    }

    #[test]
    fn an_event_that_is_cut_short_is_refused(event in any_event(), cut: prop::sample::Index) {
        let whole = envelope().encode(&event).into_bytes();
        prop_assert!(decode(&whole[..cut.index(whole.len())]).is_err());
    }
}

#[test]
fn times_are_read_only_where_they_are_certain() {
    for (text, expected) in [
        ("1798859045", Some(1_798_859_045_000)),
        ("1798859045123", Some(1_798_859_045_123)),
        ("2027-01-02 03:04:05.123+00:00", Some(1_798_859_045_123)),
        ("2027-01-02T03:04:05", None),
        ("1798859045123456", None),
        ("20270102030405", None),
        ("20270102", None),
        ("NaN", None),
        ("-5", None),
    ] {
        assert_eq!(parse_time(text), expected, "{text}");
    }
}
