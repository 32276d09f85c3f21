//! What all channels share: filters, digests, and that their failure touches nothing else.

use super::*;

#[tokio::test]
async fn a_storm_is_a_few_messages_for_each_tenant_and_an_alarm_does_not_wait_behind_it() {
    let chat = StandIn::agreeable().await;
    let rig = host(
        "slack",
        &format!(
            "{}tenants.b.settings.url = \"{}/b\"",
            chat.config("/a"),
            chat.url
        ),
    )
    .await;
    let notices = |first: u64| {
        let notice = |tenant, n| {
            scripted(&format!("k{n}"), n, json!([{ "notice": "low" }])).with("tenant", tenant)
        };
        (first..first + 100).flat_map(move |n| [notice("a", n), notice("b", n)])
    };
    rig.publish(notices(0)).await;
    chat.until(2).await;
    for first in (100..1000).step_by(100) {
        rig.publish(notices(first)).await;
    }
    rig.publish([alarm("a", "now", &[])]).await;
    until_send(&rig, "a", "sent").await;
    rig.crash_and_restart().await;
    rig.until_quiet().await;

    let count = |text: &String| text.split(' ').nth(3).unwrap().parse().unwrap_or(1);
    for path in ["/a", "/b"] {
        let requests = chat
            .requests()
            .into_iter()
            .filter(|request| request.path == path);
        let mut texts: Vec<_> = requests
            .map(|request| request.json()["text"].text().to_owned())
            .collect();
        if path == "/a" {
            let place = texts
                .iter()
                .position(|text| text.contains("ALARM"))
                .unwrap();
            assert!(place + 1 < texts.len(), "the alarm came last");
            texts.remove(place);
        }
        assert!(
            texts.len() <= 4 && texts.iter().map(count).sum::<u64>() == 1000,
            "{texts:#?}"
        );
    }
    let last = &rig.alerts("notice").await[1999];
    assert_eq!(
        rig.get(&format!("/v1/alerts/{}", last["id"]))
            .await
            .expect(200)["sends"][0]["outcome"],
        "sent"
    );
}

#[tokio::test]
async fn a_channel_filters_by_level_name_and_plugin() {
    let chat = StandIn::agreeable().await;
    let filters = "settings.level = \"warning\"\nsettings.alerts = [\"hot\", \"wet\"]\nsettings.plugins = \"puppet\"";
    let setup = Rig::setup()
        .plugin("puppet", "puppet", "")
        .plugin("other", "puppet", "");
    let rig = setup
        .plugin("slack", "slack", &(chat.config("/") + filters))
        .start()
        .await;
    rig.results(scripted(
        "k",
        1,
        json!([{ "notice": "hot" }, { "alarm": "cold" }, { "warning": "wet" }]),
    ))
    .await;
    rig.until_quiet().await;
    let texts: Vec<_> = chat
        .requests()
        .iter()
        .map(|request| request.json()["text"].clone())
        .collect();
    assert_eq!(texts, ["Andon [WARNING] k wet: null"]);
}

#[tokio::test]
async fn a_message_that_is_refused_touches_no_business_event_and_can_be_replayed() {
    let mut answers = [(404, "no_service"), (200, "ok")].into_iter();
    let chat = StandIn::start(move |_| {
        answers
            .next()
            .map(|(status, word)| (status, word.to_owned()))
            .unwrap()
    })
    .await;
    let rig = host("slack", &chat.config("/")).await;
    rig.expect("done", alarm("a", "", &[])).await;
    until_send(&rig, "a", "dead").await;
    rig.expect("done", alarm("a", "", &[])).await;
    rig.cli(&["dead", "replay", "--plugin", "slack"]).await.ok();
    until_send(&rig, "a", "sent").await;
}
