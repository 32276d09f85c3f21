//! A plugin reaches what it has been granted, and nothing else.

use std::os::unix::fs::PermissionsExt;

use rig::*;

#[tokio::test]
async fn wasi_has_no_files_sockets_or_environment_and_prints_to_the_log() {
    let rig = Rig::with("puppet", "").await;
    rig.expect(
        "done",
        scripted("k", 1, json!(["snoop", { "log": "one\nERROR two" }])),
    )
    .await;
    assert_eq!(
        rig.state("puppet", "k", "reach").await,
        json!({ "variables": 0, "folders": 0, "socket": false })
    );
    assert_has(&rig.log(), "hello from stdout plugin=\"puppet\"");
    assert_has(&rig.log(), r"one\nERROR two");
}

#[tokio::test]
async fn http_reaches_only_allowed_origins_even_by_redirect() {
    let (allowed, other) = (Web::start().await, Web::start().await);
    let rig = Rig::with("puppet", &(allowed.grant() + "retry = []")).await;
    let call =
        async |outcome, act: Value| rig.expect(outcome, scripted("k", 1, json!([act]))).await;

    call("done", allowed.call(&format!("/redirect?{}/", allowed.url))).await;
    assert_eq!(rig.state("puppet", "k", "body").await, "hello");
    let denial = format!("{} is not in this plugin's allow_http", other.url);
    assert_eq!(call("dead", other.call("/?token=secret")).await, denial);
    assert_eq!(
        call("dead", allowed.call(&format!("/redirect?{}/", other.url))).await,
        denial
    );
    assert_eq!(other.hits(), 0);
    assert_eq!(
        call("dead", allowed.call("/large")).await,
        "the response is larger than 8.0 MiB"
    );
}

#[tokio::test]
async fn a_redirect_is_followed_only_if_it_keeps_the_method() {
    let server = StandIn::redirecting("ok").await;
    let mut config = format!("allow_http = [{:?}]\nretry = []\n", server.url);
    for status in [301, 302, 303, 307, 308] {
        config += &format!(
            "tenants.{status}.settings.index = \"{}/{status}\"\n",
            server.url
        );
    }
    let setup = Rig::setup().plugin("search", "profile-search", &config);
    let rig = setup
        .plugin("puppet", "puppet", &server.config("/"))
        .start()
        .await;
    let last_request = || server.requests().pop().unwrap();

    for status in [301, 302, 303, 307, 308] {
        rig.expect(
            "done",
            scripted(
                "k",
                1,
                json!([{ "get": format!("{}/{status}", server.url) }]),
            ),
        )
        .await;
        assert_eq!(last_request().path, "/moved");
    }
    // The example sends a PUT, and calls `success()` on the answer.
    let profile = |status: u16| event("7", 1).with("event_id", "6:2").with("tenant", status);
    assert_eq!(
        rig.expect("dead", profile(303)).await,
        "the server answered 303"
    );
    for status in [301, 302, 307, 308] {
        rig.expect("done", profile(status)).await;
        let request = last_request();
        assert_eq!(
            (request.method.as_str(), &*request.path, request.json()),
            ("PUT", "/moved", json!({ "n": 1 }))
        );
    }
}

#[tokio::test]
async fn a_login_page_passes_neither_for_the_collector_nor_for_the_host() {
    let proxy = StandIn::redirecting("{}").await;
    let telemetry = format!("telemetry.otlp = \"{}/302\"", proxy.url);
    let rig = Rig::setup()
        .config(&telemetry)
        .plugin("puppet", "puppet", "")
        .start()
        .await;
    let paused = rig
        .cli(&[
            "plugins",
            "pause",
            "puppet",
            "--url",
            &format!("{}/302", proxy.url),
        ])
        .await;
    assert_has(&paused.error(), "the server answered 302");

    rig.expect("done", event("k", 1)).await;
    rig.until_logged("the collector did not take spans: it answered 302")
        .await;
    assert!(
        proxy
            .requests()
            .iter()
            .all(|request| request.path != "/moved")
    );
}

#[tokio::test]
async fn with_postgres_compiled_code_is_kept_outside_a_read_only_config_folder() {
    let store = SqlServer::postgres().store_url();
    let outside = tempfile::tempdir().unwrap();
    std::fs::write(outside.path().join("file"), "").unwrap();
    // The last is a cache that nobody can write, not even root.
    for (variable, folder, cache) in [
        ("CACHE_DIRECTORY", "cache", Some("cache/compiled")),
        ("STATE_DIRECTORY", "state", Some("state/compiled")),
        ("XDG_CACHE_HOME", "user", Some("user/andon/compiled")),
        ("CACHE_DIRECTORY", "file", None),
    ] {
        let folder = outside.path().join(folder);
        let shell = format!(
            "unset CACHE_DIRECTORY STATE_DIRECTORY; export {variable}={}; chmod a-w .",
            folder.display()
        );
        let rig = Rig::setup()
            .on(&store)
            .under(&shell)
            .plugin("counter", "counter", "")
            .start()
            .await;
        rig.expect("done", event("k", 1)).await;
        rig.stop().await;
        std::fs::set_permissions(rig.path(""), std::fs::Permissions::from_mode(0o700)).unwrap();

        assert!(
            !rig.path("data").exists(),
            "with {variable}, it wrote beside the config"
        );
        match cache {
            Some(cache) => assert_eq!(
                std::fs::read_dir(outside.path().join(cache))
                    .unwrap()
                    .count(),
                1
            ),
            None => assert_has(&rig.log(), "cannot cache version"),
        }
    }
}

#[tokio::test]
async fn a_failed_request_does_not_give_away_its_url() {
    let origin = format!("http://127.0.0.1:{}", free_port());
    let rig = Rig::with("puppet", &format!("allow_http = [{origin:?}]\nretry = []")).await;
    let reason = rig
        .expect(
            "dead",
            scripted(
                "k",
                1,
                json!([{ "get": format!("{origin}/hook?token=secret") }]),
            ),
        )
        .await;
    assert_has(&reason, "refused");
    assert!(!reason.contains("secret") && !rig.log().contains("secret"));
}

#[tokio::test]
async fn an_instance_is_reused_within_one_tenant_unless_fresh_ones_are_asked_for() {
    let rig = Rig::setup()
        .plugin("reused", "puppet", "")
        .plugin("fresh", "puppet", "instance = \"fresh\"")
        .start()
        .await;
    for tenant in ["a", "b", "a", "a"] {
        rig.results(scripted(tenant, 1, json!(["count_calls"])).with("tenant", tenant))
            .await;
    }
    for (plugin, tenant, calls) in [("reused", "a", 3), ("reused", "b", 1), ("fresh", "a", 1)] {
        assert_eq!(
            rig.state(plugin, tenant, "calls").await,
            calls,
            "{plugin} in {tenant}"
        );
    }
}

#[tokio::test]
async fn settings_follow_the_plugin_and_the_tenant() {
    let config = "settings.limit = 200\ntenants.plant-2.settings.limit = 180\n[plugins.night-shift]\nfile = \"puppet.wasm\"\nsettings.limit = \"${HOME}\"";
    let rig = Rig::with("puppet", config).await;
    for tenant in ["plant-1", "plant-2"] {
        rig.results(scripted(tenant, 1, json!([{ "setting": "limit" }])).with("tenant", tenant))
            .await;
    }
    assert_eq!(rig.state("puppet", "plant-1", "limit").await, "200");
    assert_eq!(rig.state("puppet", "plant-2", "limit").await, "180");
    assert_eq!(
        rig.state("night-shift", "plant-2", "limit").await,
        std::env::var("HOME").unwrap()
    );
}

#[tokio::test]
async fn what_can_never_be_granted_rejects_the_event() {
    let rig = Rig::with("puppet", "").await;
    let long = "x".repeat(256);
    for (key, act, reason) in [
        (
            "",
            json!("note"),
            "the plugin uses state, and the event has no key",
        ),
        (
            "k",
            json!({ "set": [long, 1] }),
            "a name is longer than 255 bytes",
        ),
        (
            "k",
            json!({ "emit": { "id": 0xFFFF_0004u32 } }),
            "module 65535 is reserved",
        ),
        (
            "k",
            json!({ "emit": { "id": 65537, "meta": [["uuid", "x"]] } }),
            "uuid is a field of the envelope",
        ),
    ] {
        assert_has(
            &rig.expect("dead", scripted(key, 1, json!([act]))).await,
            reason,
        );
    }
}
