//! An error names the key and the cause, and never quotes a value.

use rig::*;

/// Has what `{:?}` escapes, what ends a value in serde's messages, and more than the 60 characters that some quote.
const SECRET: &str =
    "s3cr3t\"`, expected s3cr3t\\ and so on, for a good while longer than that: s3cr3t";

#[track_caller]
fn assert_no_secret(text: &str) {
    assert!(
        !text.to_lowercase().contains("s3cr3t"),
        "the secret is in:\n{text}"
    );
}

async fn failure_of(rig: &Rig, arguments: &[&str]) -> String {
    let mut command = tokio::process::Command::new(provided("ANDON_TEST_BIN"));
    command
        .args(arguments)
        .current_dir(rig.path(""))
        .env("PW", SECRET)
        .kill_on_drop(true);
    let output = tokio::time::timeout(DEADLINE, command.output())
        .await
        .expect("the command ends")
        .unwrap();
    Output::from(output).error()
}

#[tokio::test]
async fn a_mistake_in_the_config_is_named_and_its_value_is_not_quoted() {
    let rig = Rig::setup().on_sqlite().lay_out();
    let schedule = |fields: &str| format!("schedules.s = {{ {fields} }}");
    for (config, error) in [
        (
            "broker = 'amqp://me:${PW}@127.0.0.1'",
            "line 1: broker: invalid type: string, expected",
        ),
        (
            "broker = 'amqp://me:s3cr3t@127.0.0.1'",
            "line 1: broker: invalid type: string, expected",
        ),
        (
            "sql.shop = 'postgres://me:${PW}@127.0.0.1'",
            "sql.shop: invalid type: string",
        ),
        ("tokens = '${PW}'", "tokens: invalid type: string"),
        (
            "tokens = { publish = 'a', admin = 31337 }",
            "tokens.admin: invalid type: integer, expected a string",
        ),
        (
            "telemetry.headers = 'x-key: ${PW}'",
            "telemetry.headers: invalid type: string, expected a map",
        ),
        (
            "telemetry = { otlp = 'http://127.0.0.1', headers.key = \"${PW}\\n\" }",
            "telemetry.headers.key holds a line",
        ),
        (
            "telemetry.otlp = '${PW}'",
            "telemetry.otlp is a collector's HTTP address",
        ),
        (
            "plugins.a.settings = '${PW}'",
            "plugins.a.settings: invalid type: string",
        ),
        (
            "plugins.a.allow_mail = 'smtp://me:${PW}@127.0.0.1'",
            "plugins.a.allow_mail: invalid type: string",
        ),
        (
            "plugins.a.allow_http = ['http://s3cr3t:1/a@127.0.0.1']",
            "with no user or password",
        ),
        (
            "plugins.a.allow_sql = '${PW}'",
            "plugins.a: allow_sql names ${PW}, and there is no",
        ),
        (
            "plugins.a.order = '${PW}'",
            "plugins.a.order: unknown variant, expected one of `none`, `key`, `strict`",
        ),
        (
            "plugins.a.retry = ['1s', '${PW}']",
            "plugins.a.retry[1]: expected a duration",
        ),
        (
            "plugins.a.memory = { key = '${PW}' }",
            "plugins.a.memory: expected a size",
        ),
        (
            "plugins.a.rate = 's3cr3t'",
            "plugins.a.rate: expected a rate",
        ),
        (
            "plugins.a.settings.key = '${KEY:s3cr3t}'",
            "plugins.a.settings.key: ${…} takes a variable's name alone",
        ),
        (
            "plugins.a.settings.key = s3cr3t",
            "line 1: string values must be quoted",
        ),
        (
            "modules.a = { number = 1, bare.key = '${PW}' }",
            "modules.a.bare.key: \"${PW}\" is not a JSON pointer",
        ),
        (
            "broker.consume = ['${PW}']",
            "broker.consume names ${PW}, which is no module's queue",
        ),
        ("listen = '${PW}'", "listen is not an address"),
        (
            "alerts.recheck = '${PW}'",
            "alerts.recheck: it is not a number",
        ),
        (
            &schedule("event = 1, cron = '${PW}'"),
            "schedules.s: cron is not a cron expression",
        ),
        (
            &schedule("event = 1, cron = '0 0 0 * * s3cr3t'"),
            "schedules.s: cron is not a cron expression",
        ),
        (
            &schedule("event = 1, cron = '@daily', zone = '${PW}'"),
            "schedules.s: zone is not a time zone",
        ),
        (
            &schedule("event = '${PW}', cron = '@daily'"),
            "schedules.s: event: it is not a number",
        ),
    ] {
        std::fs::write(rig.path("andon.toml"), config).unwrap();
        for verb in ["check", "run", "status"] {
            let printed = failure_of(&rig, &[verb]).await;
            assert_no_secret(&printed);
            assert!(!printed.contains("31337"), "{printed}");
            assert_has(&printed, error);
        }
    }
}

#[tokio::test]
async fn a_bad_edit_is_logged_without_its_value() {
    let rig = Rig::setup().under("export PW=s3cr3t").start().await;
    rig.write_config("broker = \"amqp://me:${PW}@127.0.0.1\"");
    rig.until_logged("the old settings keep serving").await;
    assert_no_secret(&rig.log());
    assert_no_secret(&rig.get("/v1/status").await.text);
    assert_has(&rig.log(), "broker: invalid type: string");
}

#[tokio::test]
async fn a_setting_of_the_wrong_type_is_named_and_not_quoted() {
    let setup = Rig::setup().under("export PW=s3cr3t");
    let setup = setup.plugin(
        "puppet",
        "puppet",
        "retry = []\nsettings.do = [{ sleep = \"${PW}\" }]",
    );
    let rig = setup
        .plugin("counter", "counter", "settings.modules = [\"${PW}\"]")
        .start()
        .await;

    let answer = rig.post("/v1/events?wait=true", event("k", 1)).await.text;
    let letters = Value::from(rig.dead().await).to_string();
    let status = rig.get("/v1/status").await.text;
    for text in [&answer, &letters, &status, &rig.log()] {
        assert_no_secret(text);
    }
    for text in [&answer, &letters] {
        assert_has(
            text,
            r#"the setting \"do\" does not fit: [0]: invalid type: string, expected u64"#,
        );
    }
    assert_has(
        &status,
        "does not fit: [0]: invalid type: string, expected u16",
    );
}

#[tokio::test]
async fn a_command_does_not_quote_its_url_or_its_token() {
    let rig = Rig::setup().lay_out();
    let printed = failure_of(&rig, &["status", "--url", "http://me:s3cr3t#@127.0.0.1"]).await;
    assert_no_secret(&printed);
    assert_has(&printed, "--url or ANDON_URL is not a URL");
    let printed = failure_of(&rig, &["status", "--token", "s3cr3t\n"]).await;
    assert_no_secret(&printed);
    assert_has(&printed, "the token holds a line break");
}
