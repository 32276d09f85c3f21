//! A variable in the password's place in a URL is the password, whatever characters it holds.

use std::fs;

use base64::prelude::*;
use rig::*;

const AWKWARD: &str = "p#a/s?s@w:o%41r&d+%";
const ENCODED: &str = "p%23a%2Fs%3Fs%40w%3Ao%2541r%26d%2B%25";

fn add_user(rabbit: &Rabbit, user: &str, password: &str) {
    rabbit
        .run(&format!("rabbitmqctl add_user {user} '{password}' && rabbitmqctl set_permissions {user} '.*' '.*' '.*'"));
}

#[tokio::test]
async fn every_server_gets_the_password_as_it_is_or_already_encoded() {
    let user = format!("u{}", fastrand::u32(..));
    let postgres = SqlServer::postgres().database().await;
    postgres
        .run(&format!(
            "CREATE ROLE {user} LOGIN SUPERUSER PASSWORD '{AWKWARD}'"
        ))
        .await;
    let mysql = SqlServer::mysql().database().await;
    mysql
        .run(&format!(
            "CREATE USER {user} IDENTIFIED BY '{AWKWARD}'; GRANT ALL ON *.* TO {user}"
        ))
        .await;
    let redis = Redis::started();
    redis.command(&[
        "ACL",
        "SETUSER",
        &user,
        "on",
        &format!(">{AWKWARD}"),
        "~*",
        "+@all",
    ]);
    let rabbit = Rabbit::shared();
    add_user(rabbit, &user, AWKWARD);
    let mailpit = Mailpit::stopped();
    fs::write(mailpit.server.path("users"), format!("{user}:{AWKWARD}")).unwrap();
    mailpit.start("--smtp-auth-file users --smtp-auth-allow-insecure");
    let web = StandIn::agreeable().await;

    let address = |url: &str| url.rsplit_once('@').unwrap().1.to_owned();
    let config = format!(
        r#"broker = {{ url = "amqp://${{NAME}}:${{PW}}@${{RABBIT}}", queue_prefix = "{user}." }}
        modules.equipment.number = 1
        sql.postgres.url = "postgres://{postgres}?user=${{NAME}}&password=${{PW}}"
        sql.mysql.url = "mysql://${{LOGIN}}@{mysql}"
        sql.whole.url = "${{WHOLE_URL}}"
        redis.cache.url = "redis://{user}:${{PW}}@{redis}"
        [plugins.clerk]
        allow_sql = ["postgres", "mysql", "whole"]
        allow_redis.cache = "a:"
        [plugins.puppet]
        allow_http = ["{web}"]
        settings.modules = [2]
        settings.do = [{{ get = "http://{user}:${{PW}}@{web_address}" }}, {{ notice = "hello" }}]
        [plugins.email]
        allow_mail = {{ url = "smtp://{user}:${{PW}}@127.0.0.1:{smtp}", from = "andon@plant.example" }}
        settings.to = "duty@plant.example""#,
        postgres = address(&postgres.url),
        mysql = address(&mysql.url),
        redis = address(&redis.url),
        web = web.url,
        web_address = web.url.trim_start_matches("http://"),
        smtp = mailpit.port,
    );
    let environment = format!(
        r#"export NAME={user} PW="$(cat password)" RABBIT=127.0.0.1:{} WHOLE_URL='{}'; export LOGIN="$NAME:$PW""#,
        rabbit.port, postgres.url
    );
    let store = format!("postgres://{user}:${{PW}}@{}", address(&postgres.url));
    let mut setup = Rig::setup().on(&store).under(&environment).config(&config);
    for plugin in ["clerk", "puppet", "email"] {
        setup = setup.file(plugin, wasm::built(plugin));
    }
    let rig = setup.lay_out();

    for (round, password) in [AWKWARD, ENCODED].into_iter().enumerate() {
        fs::write(rig.path("password"), password).unwrap();
        rig.start().await;
        rig.until_link("consume", "equipment", "up").await;
        for database in ["postgres", "mysql", "whole"] {
            rig.expect(
                "done",
                scripted(
                    "k",
                    0,
                    json!([{ "sql": [database, "SELECT 1 AS one", []] }]),
                ),
            )
            .await;
        }
        rig.expect(
            "done",
            scripted("k", 0, json!([{ "redis": ["INCR", "a:1"] }])),
        )
        .await;

        rig.expect(
            "done",
            event("k", 0).with("event_id", "2:1").with("tenant", round),
        )
        .await;
        let basic = format!(
            "Basic {}",
            BASE64_STANDARD.encode(format!("{user}:{AWKWARD}"))
        );
        assert_eq!(web.requests()[round].header("authorization"), basic);
        until("the mail has come", async || {
            mailpit.inbox().await.len() > round
        })
        .await;
        rig.stop().await;
    }
}

#[tokio::test]
async fn a_password_cannot_change_the_host() {
    // Pasted in as it is, this password would make the user's name the host, and its digits the port.
    let decoy = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let password = format!("{}/abc", decoy.local_addr().unwrap().port());
    let rabbit = Rabbit::shared();
    add_user(rabbit, "127.0.0.1", &password);

    let config = format!(
        r#"broker = {{ url = "amqp://127.0.0.1:${{PW}}@127.0.0.1:{}", queue_prefix = "t{}." }}
        modules.equipment.number = 1"#,
        rabbit.port,
        fastrand::u32(..)
    );
    let rig = Rig::setup()
        .under(&format!("export PW={password}"))
        .config(&config)
        .start()
        .await;
    tokio::select! {
        () = rig.until_link("consume", "equipment", "up") => {}
        _ = decoy.accept() => panic!("it connected to the address that the password spells"),
    }
}
