//! DingTalk, WeCom, Feishu and Slack.

use super::*;

/// What a service answers, in its own words.
struct Service {
    channel: &'static str,
    /// What it answers to a request that it takes, or to one that breaks its contract.
    judge: fn(&Request) -> (u16, Value),
    busy: (u16, Value),
    gone: (u16, Value),
    /// Part of the reason in the dead letter.
    gone_reason: &'static str,
    /// The least time between two alarms to one address.
    gap_ms: i64,
}

/// The first try for the tenant `a` finds the service busy, `gone` has a dead robot, and `far` no server.
/// Returns the request that got through.
async fn exercise(service: Service) -> Value {
    let Service {
        channel,
        judge,
        busy,
        gone,
        gone_reason,
        gap_ms,
    } = service;
    let mut busy = Some(busy);
    let server = StandIn::start(move |request| {
        let (status, body) = if request.path.contains("gone") {
            gone.clone()
        } else {
            busy.take().unwrap_or_else(|| judge(request))
        };
        (
            status,
            body.as_str()
                .map_or(body.to_string(), str::to_owned)
                .replace("URL", &request.path),
        )
    })
    .await;
    let (url, closed) = (&server.url, format!("http://127.0.0.1:{}", free_port()));
    let config = format!(
        r#"allow_http = ["{url}", "{closed}"]
        retry = ["50ms"]
        settings = {{ secret = "{SECRET}", to = "everyone", people = {{ crew = [13800000000, "U123"] }} }}
        tenants.a.settings.url = "{url}/{SECRET}?key={SECRET}"
        tenants.gone.settings.url = "{url}/gone/{SECRET}"
        tenants.far.settings.url = "{closed}/{SECRET}"
        tenants.quiet.settings.url = """#
    );
    let rig = host(channel, &config).await;
    rig.publish(
        ["a", "gone", "far", "quiet", "unknown"].map(|tenant| alarm(tenant, &hostile(), &["crew"])),
    )
    .await;

    until_send(&rig, "a", "sent").await;
    assert_has(
        until_send(&rig, "gone", "dead").await["reason"].text(),
        gone_reason,
    );
    assert_has(
        until_send(&rig, "far", "dead").await["reason"].text(),
        "Connection refused",
    );
    let dead = rig.dead().await;
    let unknown = dead
        .iter()
        .find(|letter| letter["tenant"] == "unknown")
        .unwrap();
    assert_eq!(
        (dead.len(), unknown["reason"].text()),
        (3, "the setting url is missing for the tenant \"unknown\"")
    );
    expect_no_secret(&rig, channel).await;

    let (refused, tries): (Vec<_>, Vec<_>) = server
        .requests()
        .into_iter()
        .partition(|request| request.path.contains("gone"));
    assert_eq!((refused.len(), tries.len()), (1, 2));
    assert!(
        tries[1].at_ms - tries[0].at_ms >= gap_ms,
        "{} ms apart",
        tries[1].at_ms - tries[0].at_ms
    );
    tries[1].json()
}

#[track_caller]
fn expect_plain(text: &str, forbidden: &[&str]) {
    assert!(
        text.starts_with("Andon [ALARM] a k hot: ") && text.ends_with('…') && text.contains("温度"),
        "{text:.200}"
    );
    assert!(
        !forbidden
            .iter()
            .chain(&["\n", "\r"])
            .any(|part| text.contains(part)),
        "{text:.200}"
    );
}

fn is_fresh(time_ms: i64) -> bool {
    (now_ms() - time_ms).abs() < 60_000
}

#[tokio::test]
async fn dingtalk() {
    let judge = |request: &Request| {
        let time = &request.query["timestamp"];
        let signed = request.query["sign"] == hmac(SECRET, &format!("{time}\n{SECRET}"))
            && is_fresh(time.parse().unwrap());
        let code = if !signed {
            310_000
        } else if request.body.len() > 20_000 {
            460_101
        } else {
            0
        };
        (200, json!({ "errcode": code.to_string() }))
    };
    let (busy, gone) = (
        (200, json!({ "errcode": 410_100 })),
        (200, json!({ "errcode": 400_102, "errmsg": "URL" })),
    );
    let body = exercise(Service {
        channel: "dingtalk",
        judge,
        busy,
        gone,
        gone_reason: "400102",
        gap_ms: 3000,
    })
    .await;
    expect_plain(body["text"]["content"].text(), &["@"]);
    assert_eq!(
        body["at"],
        json!({ "atMobiles": ["13800000000"], "atUserIds": ["U123"], "isAtAll": false })
    );
    assert!(body["msgtype"] == "text" && body["msgUuid"].is_string());
}

#[tokio::test]
async fn wecom() {
    let judge = |request: &Request| {
        let fits = request.json()["text"]["content"].text().len() <= 2048;
        (
            200,
            json!({ "errcode": if request.query["key"] != SECRET { 93_000 } else if fits { 0 } else { 40_058 } }),
        )
    };
    let (busy, gone) = (
        (200, json!({ "errcode": 45_009 })),
        (200, json!({ "errcode": 93_000, "errmsg": "URL" })),
    );
    let body = exercise(Service {
        channel: "wecom",
        judge,
        busy,
        gone,
        gone_reason: "93000",
        gap_ms: 3000,
    })
    .await;
    expect_plain(body["text"]["content"].text(), &["<", "@"]);
    assert_eq!(
        [
            &body["text"]["mentioned_list"],
            &body["text"]["mentioned_mobile_list"]
        ],
        [&json!(["U123"]), &json!(["13800000000"])]
    );
}

#[tokio::test]
async fn feishu() {
    let judge = |request: &Request| {
        let (body, fits) = (request.json(), request.body.len() <= 20_000);
        let time = body["timestamp"].text();
        let signed = body["sign"] == hmac(&format!("{time}\n{SECRET}"), "")
            && is_fresh(1000 * time.parse::<i64>().unwrap());
        (
            200,
            json!({ "code": if !signed { 19_021 } else if fits && body["msg_type"] == "text" { 0 } else { 9499 } }),
        )
    };
    let (busy, gone) = (
        (429, json!({ "code": 11_232 })),
        (400, json!({ "code": 19_024, "msg": "URL" })),
    );
    let body = exercise(Service {
        channel: "feishu",
        judge,
        busy,
        gone,
        gone_reason: "keyword",
        gap_ms: 600,
    })
    .await;
    let text = body["content"]["text"].text();
    expect_plain(
        text.strip_suffix(" <at user_id=\"13800000000\"></at> <at user_id=\"U123\"></at>")
            .unwrap(),
        &["<", "]("],
    );
}

#[tokio::test]
async fn slack() {
    let judge = |request: &Request| match request.json()["text"].as_str() {
        Some(text) if text.chars().count() <= 4000 => (200, json!("ok")),
        _ => (400, json!("invalid_payload")),
    };
    let (busy, gone) = (
        (429, json!("rate_limited")),
        (410, json!("channel_is_archived")),
    );
    let service = Service {
        channel: "slack",
        judge,
        busy,
        gone,
        gone_reason: "410 channel_is_archived",
        gap_ms: 1000,
    };
    let body = exercise(service).await;
    expect_plain(
        body["text"]
            .text()
            .strip_suffix(" <@13800000000> <@U123>")
            .unwrap(),
        &["<", ">", " &amp; "],
    );
    assert_eq!(body["mrkdwn"], false);
}
