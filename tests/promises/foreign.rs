//! Messages as other systems already send them: Java beans from a real JVM, and CloudEvents.

mod java_limits;
pub mod java_stream;

use std::fs;

use rig::*;

#[tokio::test]
async fn a_java_bean_is_read_as_data_and_nothing_in_it_runs() {
    let (rig, amqp) = (Rig::setup().lay_out(), Amqp::shared().await);
    let mut java = tokio::process::Command::new(provided("ANDON_TEST_JAVA"));
    java.arg("-Dfile.encoding=UTF-8")
        .arg(repository().join("tests/clients/Beans.java"))
        .arg(rig.path(""));
    assert!(java.status().await.unwrap().success());
    rig.write_config(&format!(
        "{}\n[plugins.puppet]\nsettings.do = [\"mirror\"]",
        amqp.workshop(&amqp.url)
    ));
    rig.install("puppet", &wasm::built("puppet"));
    rig.start().await;
    rig.until_link("consume", "equipment", "up").await;

    let properties = lapin::BasicProperties::default()
        .with_content_type("application/x-java-serialized-object".into());
    let beans = [
        "loop", "bomb", "deep", "url", "wrapped", "flat", "values", "trap",
    ];
    assert!(
        amqp.try_publish(
            "equipment",
            beans.map(|bean| (fs::read(rig.path(bean)).unwrap(), properties.clone()))
        )
        .await
    );
    rig.until_plugin("puppet", "done", 4).await;

    let data = async |uid| {
        rig.state("puppet", "9007199254740993", uid).await["data"]
            .text()
            .to_owned()
    };
    assert_eq!(data("wrapped").await, r#"{"celsius":212.5}"#);
    assert_eq!(
        data("flat").await,
        r#"{"businessId":9007199254740993,"celsius":212.5,"eventId":65537,"factoryId":12,"uuid":"flat"}"#
    );
    let values = [
        r#"{"bytes":[0,-1],"date":"2027-01-02T03:04:05.678Z","flag":true,"id":"f81d4fae-7dec-11d0-a765-00a0c91e6bf6","letter":"é","#,
        r#""lists":[[1],["a"],[2],[]],"local":"2027-01-02T03:04:00","maps":{"1":{"k":"v"}},"none":null,"#,
        r#""offset":"2027-01-02T03:04:05.5+08:00","price":-12345678901234567890.050,"ratio":0.1,"same":"温度\u0000🔥","#,
        r#""shift":"NIGHT","small":0.001,"stamp":"2027-01-02T03:04:05.678Z","text":"温度\u0000🔥"}"#,
    ];
    assert_eq!(data("values").await, values.concat());
    assert!(data("trap").await.contains("marker") && !rig.path("ran").exists());
    let reasons = [
        "refers back to itself",
        "larger than 1.0 MiB",
        "more than 64 levels deep",
        "java.net.URL, which is not plain data",
    ];
    let dead = rig.dead().await;
    assert_eq!(dead.len(), reasons.len());
    dead.iter()
        .zip(reasons)
        .for_each(|(letter, reason)| assert_has(letter["reason"].text(), reason));

    // Cut short or with a byte changed, a stream is read or refused, and the host goes on.
    let (whole, mut random) = (
        fs::read(rig.path("values")).unwrap(),
        fastrand::Rng::with_seed(1),
    );
    for round in 0..1500 {
        let mut bytes = whole[..if round % 5 == 0 {
            random.usize(5..whole.len())
        } else {
            whole.len()
        }]
            .to_vec();
        let place = random.usize(4..bytes.len());
        bytes[place] = [0, 0x7F, 0xFF, random.u8(0x70..0x7F)][round % 4];
        let answer = Answer::to(
            rig.http
                .post(format!("{}/v1/events?dry_run=true", rig.url))
                .body(bytes),
        )
        .await;
        assert!([200, 400, 413].contains(&answer.status), "{}", answer.text);
    }
}

#[tokio::test]
async fn a_cloud_event_is_named_by_its_type_and_is_a_duplicate_only_within_its_source() {
    let modules = "[modules.equipment]\nnumber = 1\nevents = { reading = 1, \"com.example.press.stopped\" = 2 }";
    let rig = Rig::setup()
        .config(modules)
        .plugin("puppet", "puppet", "settings.do = [\"keep\"]")
        .start()
        .await;
    let cloud = |kind, source| json!({ "specversion": "1.0", "type": kind, "source": source, "id": "1", "subject": "press-17" });
    let events = [
        cloud("equipment.reading", "/a").with("data", json!({ "n": 1 })),
        cloud("equipment.reading", "/a").with("data", json!({ "n": 2 })),
        cloud("equipment.reading", "/b").with("data_base64", "eyJuIjozfQ=="),
        cloud("com.example.press.stopped", "/a")
            .with("partitionkey", "line-2")
            .with("data_base64", "/w=="),
    ];
    let answer = rig
        .post("/v1/events?wait=true", json!(events))
        .await
        .expect(200);
    assert_eq!(
        (answer["duplicates"].number(), answer["uids"][0].text()),
        (1, "1")
    );
    assert_eq!(
        rig.state("puppet", "press-17", "1:1").await,
        json!([{ "n": 1 }, { "n": 3 }])
    );
    assert_eq!(rig.state("puppet", "line-2", "1:2").await, json!(["/w=="]));
    assert_has(
        &rig.post("/v1/events", cloud("com.example.other", "/a"))
            .await
            .refusal(400),
        "com.example.other is not",
    );
}
