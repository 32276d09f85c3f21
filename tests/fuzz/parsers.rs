//! No input panics the envelope or event ID parser, and whatever they accept is written back unchanged.

#![no_main]

/// The module alone, which spares instrumenting the whole host.
#[expect(dead_code, unused_imports, reason = "only the parsers are called")]
#[path = "../../host/src/event/mod.rs"]
mod event;

use event::{Body, Envelope, EventId};

const LABELS: [(Option<&str>, Option<&str>); 4] = [
    (None, None),
    (Some("application/json; charset=GBK"), None),
    (None, Some("gzip")),
    (None, Some("deflate:UTF-16LE")),
];

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Some(id) = str::from_utf8(bytes).ok().and_then(|text| text.parse::<EventId>().ok()) {
        assert_eq!(id.to_string().parse::<EventId>().unwrap(), id);
    }
    for names in ["{}", r#"{"uid": "id", "time": "at"}"#] {
        let names = serde_json::from_str(names).unwrap();
        let envelope = Envelope { catalogue: Default::default(), names, max_event_bytes: 1 << 16 };
        for (content_type, content_encoding) in LABELS {
            let (content_type, content_encoding) = (content_type.map(Into::into), content_encoding.map(Into::into));
            let body = Body { bytes: bytes.to_vec().into(), content_type, content_encoding, ..Body::default() };
            let many = envelope.decode_many(&body, 1 << 16, 7);
            let Ok(one) = envelope.decode(&body, 7) else { continue };
            assert_eq!(many.unwrap().len(), 1);

            let roomy = Envelope { max_event_bytes: usize::MAX, ..envelope.clone() };
            let mut again = roomy.decode_text(&envelope.encode(&one.event), None, 7).unwrap().event;
            let mut event = one.event;
            event.meta.sort();
            again.meta.sort();
            assert_eq!(again, event);
        }
    }
});
