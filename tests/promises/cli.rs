//! The command line sends what people really have, and reports in words or as JSON.

use std::fs;

use rig::*;

use crate::rounds;

#[tokio::test]
async fn send_takes_an_id_with_options_or_a_whole_event() {
    let rig = Rig::with("puppet", "settings.do = [\"mirror\"]").await;
    let printed = rig
        .cli(&[
            "send",
            "1:1",
            "{\"price\": 0.10}",
            "--key",
            "k",
            "--tenant",
            "t",
            "--uid",
            "u1",
            "--wait",
        ])
        .await
        .ok();
    assert_eq!(
        printed,
        "accepted u1\nPLUGIN  OUTCOME  REASON\npuppet  done     -\n"
    );
    assert_eq!(
        rig.state("puppet", "k", "u1").await["data"],
        "{\"price\": 0.10}"
    );

    let whole = json!({ "event_id": 65537, "uid": "u1", "tenant": "t" }).to_string();
    assert_eq!(
        rig.cli(&["send", &whole]).await.ok(),
        "already seen, so dropped: u1\n"
    );
    assert_eq!(
        rig.cli(&["send", "1:x"]).await.error(),
        "error: event_id 1:x is not a number, a pair such as 1:2, or a name from [modules]\n"
    );
    assert_has(
        &rig.cli(&["send", "1:1", "--data", "{oops"]).await.error(),
        "the data: the JSON is not valid",
    );
}

#[tokio::test]
async fn a_file_gives_the_same_result_however_it_was_saved() {
    let rig = Rig::with("counter", "").await;
    type Save = fn(&[Value]) -> Vec<u8>;
    let forms: [Save; 6] = [
        |events| lines(events, "\n").into(),
        |events| format!("\u{feff}\r\n{}\r\n\r\n", lines(events, " \r\n\r\n")).into(),
        |events| {
            format!("\u{feff}{}", lines(events, "\r\n"))
                .encode_utf16()
                .flat_map(u16::to_le_bytes)
                .collect()
        },
        |events| json!(events).to_string().into(),
        |events| format!("{:#}\n", json!(events)).into(),
        |events| {
            events
                .iter()
                .map(|event| format!("{event:#}\n"))
                .collect::<String>()
                .into()
        },
    ];
    fn lines(events: &[Value], end: &str) -> String {
        events
            .iter()
            .map(Value::to_string)
            .collect::<Vec<_>>()
            .join(end)
    }

    for (form, save) in (0..).zip(forms) {
        // More than one request's worth.
        let events: Vec<_> = (0..15_000)
            .map(|n| {
                event(
                    ["注塑机-3", "станок", "آلة"][n as usize % 3],
                    form * 15_000 + n,
                )
            })
            .collect();
        fs::write(rig.path("events"), save(&events)).unwrap();
        assert_eq!(
            rig.cli(&["send", "--file", "events"]).await.ok(),
            "15000 accepted, 0 duplicates\n",
            "form {form}"
        );
    }
    rig.expect_counts("counter", 3, 6 * 5000).await;
    assert_has(
        &rig.cli(&["state", "counter", "--key", "注塑机-3"])
            .await
            .ok(),
        "\"count\":30000",
    );
}

#[tokio::test]
async fn a_fault_anywhere_in_a_file_names_its_line_and_nothing_is_sent() {
    let rig = Rig::with("counter", "").await;
    let good: String = rounds(100, 0, 150)
        .map(|event| format!("{event}\n"))
        .collect();
    for (tail, error) in [
        (
            &b"\n{\"key\": \"k\"}"[..],
            "line 15002: event_id is missing",
        ),
        (
            b"{\"event_id\": 1, \"key\": \"\xD7\xA2\xCB\xDC\"}",
            "line 15001: not valid UTF-8",
        ),
        (
            b"{\"event_id\": 1\n{\"event_id\": 2}",
            "line 15001: the JSON is not valid: expected `,` or `}` at line 15002 column 1",
        ),
        (
            b"{\"event_id\": 1, \"data\": \"cut",
            "line 15001: the JSON ends early",
        ),
        (
            b"[{\"event_id\": 1},",
            "line 15001: the file ends before its array does",
        ),
        (b"17", "line 15001: an event is a JSON object"),
    ] {
        let printed = rig
            .cli_with_input(&["send", "--file", "-"], &[good.as_bytes(), tail].concat())
            .await
            .error();
        assert_has(&printed, &format!("nothing was sent: -, {error}"));
    }
    assert_has(
        &rig.cli(&["send", "--file", "-"]).await.error(),
        "holds no events",
    );
    let status = rig.status().await;
    assert_eq!(
        (
            &status["plugins"][0]["done"],
            &status["waiting"],
            &status["dead"]
        ),
        (&json!(0), &json!(0), &json!(0))
    );
}

#[tokio::test]
async fn every_report_can_be_json() {
    let rig = Rig::with("counter", "").await;
    rig.publish(rounds(10_500, 0, 1).chain([event("", 1).with("uid", "keyless")]))
        .await;
    rig.until_status("dead", 1).await;
    rig.expect_counts("counter", 10_500, 1).await;
    let report = async |arguments: &[&str]| {
        serde_json::from_str::<Value>(&rig.cli(&[arguments, &["--json"]].concat()).await.ok())
            .unwrap()
    };

    assert_eq!(report(&["status"]).await, rig.status().await);
    assert_eq!(
        report(&["plugins", "list"]).await["items"][0]["done"],
        10_500
    );
    assert_eq!(
        report(&["state", "counter"]).await["items"].list().len(),
        10_500
    );
    assert_eq!(
        report(&["state", "counter", "--limit", "3"]).await["items"]
            .list()
            .len(),
        3
    );
    assert_eq!(
        report(&["dead", "list", "--cause", "trap"]).await,
        json!({ "items": [], "next": null })
    );
    let id = report(&["dead", "list"]).await["items"][0]["id"].to_string();
    assert_eq!(
        report(&["dead", "show", &id]).await["event"]["uid"],
        "keyless"
    );
    assert_eq!(
        report(&["trace", "keyless"]).await["steps"][1]["cause"],
        "reject"
    );
    assert_eq!(report(&["check"]).await["ok"], true);
}

#[tokio::test]
async fn with_no_host_a_verb_says_so() {
    let rig = Rig::setup().lay_out();
    assert_has(
        &rig.cli(&["status"]).await.error(),
        "is `andon run` running?",
    );
}
