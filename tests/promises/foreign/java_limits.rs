//! The Java reader's stack, memory and time are bounded, whatever a stream holds.

use rig::*;

use super::java_stream::JavaStream;
use crate::envelope::gzip;

/// An event whose data is `objects` objects, each inside the last, of a class with so many ancestors. The eldest
/// ancestor has the field, so a reader passes through them all on its way to each next object.
fn nested(uid: &str, objects: usize, ancestors: u32) -> Vec<u8> {
    let mut stream = JavaStream::event(uid, &["family", "data"]);
    // The classes are introduced one at a time, since describing them inside each other would count as nesting.
    stream.array("[Ljava.lang.Object;", ancestors + 1);
    let mut youngest = None;
    for generation in 0..=ancestors {
        stream.object(|stream| match youngest {
            None => {
                youngest = Some(stream.class("Eldest", &["next"]));
                stream.null();
            }
            Some(parent) => {
                youngest = Some(stream.class(&format!("Generation{generation}"), &[]));
                stream.reference(parent);
            }
        });
        stream.null();
    }
    for _ in 0..objects {
        stream.object(|stream| stream.reference(youngest.unwrap()));
    }
    stream.null();
    stream.bytes
}

async fn post(rig: &Rig, encoding: &str, body: Vec<u8>) -> Answer {
    let request = rig.http.post(format!("{}/v1/events?wait=true", rig.url));
    Answer::to(request.header("content-encoding", encoding).body(body)).await
}

#[tokio::test]
async fn sixty_four_objects_of_sixty_four_ancestors_are_read_and_more_are_refused() {
    let amqp = Amqp::shared().await;
    let setup = Rig::setup().config(&amqp.workshop(&amqp.url));
    let rig = setup
        .plugin("puppet", "puppet", "settings.do = [\"mirror\"]")
        .start()
        .await;
    rig.until_link("consume", "equipment", "up").await;

    // The event itself is the first of the 64.
    let messages = [
        nested("deeper", 64, 64),
        nested("older", 63, 65),
        nested("far", 5000, 64),
        nested("amqp", 63, 64),
    ];
    assert!(
        amqp.try_publish(
            "equipment",
            messages.map(|bytes| (bytes, Default::default()))
        )
        .await
    );
    post(&rig, "identity", nested("http", 63, 64))
        .await
        .expect(200);
    rig.until_plugin("puppet", "done", 2).await;

    let data = format!("{}null{}", r#"{"next":"#.repeat(63), "}".repeat(63));
    for uid in ["http", "amqp"] {
        assert_eq!(rig.state("puppet", uid, uid).await["data"], data);
    }
    let dead = rig.dead().await;
    let reasons = [
        "more than 64 levels deep",
        "more than 64 ancestors",
        "more than 64 levels deep",
    ];
    assert_eq!(dead.len(), reasons.len());
    for (letter, reason) in dead.iter().zip(reasons) {
        assert_has(letter["reason"].text(), reason);
    }
}

#[tokio::test]
async fn a_small_request_cannot_make_the_reader_take_much_memory() {
    let rig = Rig::with("counter", "").await;
    // Nulls in the annotations of the first class: each is one byte here, and a value of its own in the reader.
    let mut stream = b"\xAC\xED\x00\x05\x73\x72\x00\x01A\0\0\0\0\0\0\0\0\x02\x00\x00".to_vec();
    stream.resize(16 << 20, 0x70);
    let answer = post(&rig, "gzip", gzip(&stream)).await;
    assert!(rig.memory_mib().1 < 300, "{:?}", rig.memory_mib());
    assert_has(
        &answer.refusal(413),
        "the event is larger than 1.0 MiB (limits.event)",
    );

    // Each array holds the last one twice, so the text would double 40 times.
    let mut stream = JavaStream::event("doubling", &["data"]);
    stream.array("[Ljava.lang.Object;", 41);
    let mut last = stream.string("x");
    for _ in 0..40 {
        let pair = stream.array("[Ljava.lang.Object;", 2);
        stream.reference(last);
        stream.reference(last);
        last = pair;
    }
    let answer = post(&rig, "identity", stream.bytes).await;
    assert_has(
        &answer.refusal(413),
        "the event is larger than 1.0 MiB (limits.event)",
    );
}

#[tokio::test]
async fn a_bean_that_references_nest_too_deeply_for_a_plugin_is_refused() {
    let rig = Rig::with("puppet", "settings.do = []").await;
    // No array is written inside more than one other, but each holds the last. With no `data`, the bean is the data.
    let mut stream = JavaStream::event("deep", &["arrays"]);
    stream.array("[Ljava.lang.Object;", 151);
    let mut last = stream.string("x");
    for _ in 0..150 {
        let outer = stream.array("[Ljava.lang.Object;", 1);
        stream.reference(last);
        last = outer;
    }
    assert_has(
        &post(&rig, "identity", stream.bytes).await.refusal(400),
        "nested more than 100 levels deep",
    );
}
