//! Mail, the webhook and the speaker.

use super::*;

#[tokio::test]
async fn mail_reaches_only_its_recipients_through_a_real_server_over_tls() {
    let mailpit = Mailpit::stopped();
    let (server, smtp) = (&mailpit.server, mailpit.port);
    server.certify();
    std::fs::write(server.path("users"), format!("andon:{SECRET}")).unwrap();
    let config = format!(
        r#"allow_mail = {{ url = "smtp://andon:{SECRET}@localhost:{smtp}?tls=required", from = "Andon <andon@plant.example>" }}
        retry = ["1s", "1s", "1s", "1s", "1s", "1s"]
        settings = {{ to = "duty@plant.example", people = {{ crew = ["a@plant.example", "b@plant.example"], left = "gone@other.example" }} }}"#
    );
    let trust = format!("export SSL_CERT_FILE={}", server.path("ca.pem").display());
    let rig = Rig::setup()
        .under(&trust)
        .plugin("puppet", "puppet", "")
        .plugin("email", "email", &config)
        .start()
        .await;
    rig.publish([alarm("a", &hostile(), &["crew"])]).await;
    until_send(&rig, "a", "waiting").await;

    let tls = "--smtp-tls-cert server.pem --smtp-tls-key server.key --smtp-require-starttls";
    mailpit.start(&format!(
        "{tls} --smtp-auth-file users --smtp-allowed-recipients '@plant.example$'"
    ));
    until_send(&rig, "a", "sent").await;
    rig.publish([
        alarm("b", "=?UTF-8?B?eA==?=", &["x@e.example"]),
        alarm("c", "", &["left"]),
    ])
    .await;
    until_send(&rig, "b", "sent").await;
    assert_has(until_send(&rig, "c", "dead").await["reason"].text(), "550");
    expect_no_secret(&rig, "email").await;

    let inbox = mailpit.inbox().await;
    let to = |mail: &Value| {
        mail["To"]
            .list()
            .iter()
            .map(|to| to["Address"].text())
            .collect::<Vec<_>>()
            .join(" ")
    };
    let [second, first] = &*inbox else {
        panic!("{inbox:?}")
    };
    assert_eq!(
        [to(first), to(second)],
        ["a@plant.example b@plant.example", "duty@plant.example"]
    );
    assert!(first["Bcc"].as_array().is_none_or(Vec::is_empty), "{first}");
    assert_has(first["Subject"].text(), "Bcc: x@e.example 温度");
    assert_eq!(
        second["Subject"],
        "Andon [ALARM] b k hot: = ?UTF-8?B?eA== ?="
    );
}

#[tokio::test]
async fn the_webhook_is_signed_follows_its_template_and_reads_errors_in_the_body() {
    let mut codes = [45_047, 0].into_iter();
    let gateway = StandIn::start(move |request| {
        let signed = [
            request.header("x-andon-id"),
            request.header("x-andon-timestamp"),
            &request.body,
        ]
        .join(".");
        match request.header("x-andon-signature") == hmac(SECRET, &signed)
            && request.header("x-key") == SECRET
        {
            true => (200, json!({ "errcode": codes.next() }).to_string()),
            false => (401, SECRET.to_owned()),
        }
    })
    .await;
    let settings = format!(
        r#"settings.secret = "{SECRET}"
        settings.headers.x-key = "{SECRET}"
        settings.to = [13800000000, 13900000000]
        settings.max_bytes = 210
        settings.success = {{ "/errcode" = 0 }}
        settings.template = '{{"phones":"{{{{to}}}}","content":"{{{{text}}}}","n":{{{{data.n}}}}}}'
        tenants.b.settings.secret = "wrong""#
    );
    let rig = host(
        "webhook",
        &(gateway.config(&format!("/{SECRET}")) + &settings),
    )
    .await;
    rig.publish([alarm("a", &hostile(), &[])]).await;
    assert_eq!(until_send(&rig, "a", "sent").await["attempts"], 2);
    rig.publish([alarm("b", "", &[])]).await;
    assert_eq!(
        until_send(&rig, "b", "dead").await["reason"],
        "the server answered 401"
    );
    expect_no_secret(&rig, "webhook").await;

    let requests = gateway.requests();
    let body = requests[1].json();
    assert_eq!(
        (body["phones"].text(), body["n"].number()),
        ("13800000000,13900000000", 1)
    );
    assert!(
        (200..=210).contains(&body["content"].text().len())
            && body["content"].text().contains("\"all\""),
        "{body}"
    );
    assert_eq!(
        requests[0].header("x-andon-id"),
        requests[1].header("x-andon-id")
    );
}

#[tokio::test]
async fn the_speaker_spells_long_numbers_and_reads_no_markup() {
    let mut statuses = [503, 204].into_iter();
    let speaker = StandIn::start(move |_| (statuses.next().unwrap(), String::new())).await;
    let rig = host(
        "speaker",
        &(speaker.config("/say") + "settings.people.crew = \"hall-2\""),
    )
    .await;
    rig.publish([alarm("a", "order 20270102 at 212 °C<audio/>", &["crew"])])
        .await;
    until_send(&rig, "a", "sent").await;
    let body = speaker.requests()[1].json();
    assert_eq!(
        body["text"],
        "Andon ALARM, a k hot: order 2 0 2 7 0 1 0 2 at 212 °C audio/ "
    );
    assert_eq!(body["to"], json!(["hall-2"]));
}

#[tokio::test]
async fn a_post_follows_only_307_and_308_and_no_other_redirect_counts_as_sent() {
    // One channel reads the status, and the other a code in the body.
    for channel in ["speaker", "wecom"] {
        let server = StandIn::redirecting(r#"{"errcode":0}"#).await;
        let statuses = ["301", "302", "303", "307", "308"];
        let urls = statuses.map(|status| {
            format!(
                "tenants.{status}.settings.url = \"{}/{status}\"\n",
                server.url
            )
        });
        let rig = host(channel, &(server.config("/") + &urls.concat())).await;
        rig.publish(statuses.map(|status| alarm(status, "hot", &[])))
            .await;

        for status in ["307", "308"] {
            until_send(&rig, status, "sent").await;
        }
        server.until(statuses.len() + 2).await;
        for request in server.requests() {
            assert!(
                request.method == "POST" && request.body.contains("hot"),
                "{channel}: {request:?}"
            );
        }
        for status in ["301", "302", "303"] {
            let send = until_send(&rig, status, "dead").await;
            assert_has(
                send["reason"].text(),
                &format!("the server answered {status}, a redirect"),
            );
        }
        assert_eq!(
            server
                .requests()
                .iter()
                .filter(|request| request.path == "/moved")
                .count(),
            2
        );
    }
}

#[tokio::test]
async fn the_webhooks_errors_quote_neither_its_settings_nor_a_key_that_the_gateway_repeats() {
    let gateway = StandIn::start(|_| {
        (
            200,
            json!({ "code": format!("bad key {SECRET}") }).to_string(),
        )
    })
    .await;
    let settings = format!(
        r#"retry = []
        tenants.echo.settings.success = {{ "/code" = "{SECRET}" }}
        tenants.brace.settings.template = '{{"to":"{{{{to}}","key":"{SECRET}","text":"{{{{text}}}}"}}'
        tenants.type.settings.max_bytes = ["{SECRET}"]
        tenants.table.settings.success = '"{SECRET}"'
        tenants.header.settings.headers.x-key = "{SECRET}\n""#
    );
    let rig = host("webhook", &(gateway.config("/") + &settings)).await;
    for (tenant, reason) in [
        ("echo", "the answer has a text at /code"),
        (
            "brace",
            "the template has a {{ that is not followed by a field's name",
        ),
        ("type", "the setting \"max_bytes\" does not fit"),
        (
            "table",
            "the setting \"success\" does not fit: invalid type: string, expected a map",
        ),
        ("header", "the header x-key holds a line break"),
    ] {
        rig.publish([alarm(tenant, "", &[])]).await;
        let send = until_send(&rig, tenant, "dead").await;
        expect_no_secret(&rig, "webhook").await;
        assert_has(send["reason"].text(), reason);
    }
}

#[tokio::test]
async fn a_mail_error_does_not_repeat_the_login() {
    use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

    // As some servers do, this one quotes the command that it refuses.
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async move {
        let (reader, mut writer) = listener.accept().await.unwrap().0.into_split();
        writer.write_all(b"220 ready\r\n").await.unwrap();
        let mut commands = BufReader::new(reader).lines();
        while let Ok(Some(command)) = commands.next_line().await {
            let answer = match command.starts_with("EHLO") {
                true => "250-hello\r\n250 AUTH PLAIN\r\n".to_owned(),
                false => format!("535 refused: {command}\r\n"),
            };
            writer.write_all(answer.as_bytes()).await.ok();
        }
    });
    let config = format!(
        r#"allow_mail = {{ url = "smtp://andon:{SECRET}@{address}", from = "andon@plant.example" }}
        retry = []
        settings.to = "duty@plant.example""#
    );
    let rig = host("email", &config).await;
    rig.publish([alarm("a", "", &[])]).await;
    assert_eq!(
        until_send(&rig, "a", "dead").await["reason"],
        "the mail server refused the login (535)"
    );
}
