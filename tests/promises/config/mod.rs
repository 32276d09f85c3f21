//! A config means the same however it was saved, a mistake is named, and a bad edit changes nothing.

mod passwords;
mod secrets;

use std::fs;

use rig::*;

fn utf16(text: &str) -> Vec<u8> {
    text.encode_utf16().flat_map(u16::to_le_bytes).collect()
}

#[tokio::test]
async fn it_means_the_same_as_editors_save_it() {
    let rig = Rig::setup().file("计数", wasm::built("counter")).lay_out();
    let clean = "# 车间\n[plugins.\"计数\"]\nsettings.modules = [7]\ntimeout = \"2s\"\n";
    let windows = format!("\u{feff}{}", clean.replace('\n', " \r\n\r\n"));
    for saved in [clean.into(), windows.clone().into_bytes(), utf16(&windows)] {
        fs::write(rig.path("andon.toml"), saved).unwrap();
        assert_has(&rig.cli(&["check"]).await.ok(), "subscribed to 7:*");
    }
    fs::write(rig.path("andon.toml"), b"\n# \xB3\xB5\xBC\xE4\n").unwrap();
    assert_has(
        &rig.cli(&["check"]).await.error(),
        "line 2: not valid UTF-8",
    );
}

#[tokio::test]
async fn check_names_each_mistake() {
    let rig = Rig::setup().lay_out();
    let module = |name, rest| format!("[modules.{name}]\nnumber = {rest}\n");
    for (config, error) in [
        (
            "\nservce = \"x\"".to_owned(),
            "andon.toml: line 2: servce: unknown field `servce`",
        ),
        (
            "[plugins.a]\ntimeout = 5".to_owned(),
            "line 2: plugins.a.timeout: expected a duration with a unit",
        ),
        (
            "[plugins.a]\nrate = \"fast\"".to_owned(),
            "line 2: plugins.a.rate: expected a rate",
        ),
        (
            "[plugins.a]\nmemory = 128".to_owned(),
            "line 2: plugins.a.memory: expected a size with a unit",
        ),
        (
            "[plugins.a]\nconcurrency = 0".to_owned(),
            "line 2: plugins.a.concurrency: invalid value",
        ),
        (
            "[plugins.a]\nallow_http = [\"https://a.example/path\"]".to_owned(),
            "write \"https://a.example\"",
        ),
        (
            "[plugins.a]".to_owned(),
            "a.wasm is refused: there is no such file",
        ),
        (
            "service = \"${ANDON_NOT_SET}\"".to_owned(),
            "line 1: service: the environment variable ANDON_NOT_SET is not set",
        ),
        (
            "listen = \"0.0.0.0:7070\"".to_owned(),
            "is not loopback, so set tokens.publish and tokens.admin",
        ),
        (
            "broker.url = \"rabbit://me:secret@host\"".to_owned(),
            "broker.url number 1 is not of the form",
        ),
        ("broker.url = \"amqp://me:secret@host".to_owned(), "line 1:"),
        (
            "broker.consume = [\"nothing\"]".to_owned(),
            "broker.consume names nothing, which is no module's queue",
        ),
        (
            module("a", "1") + &module("b", "1"),
            "modules a and b both have the number 1",
        ),
        (
            module("a", "1") + &module("b", "1\nretired = true"),
            "module a has the number 1, which was retired with b",
        ),
        (
            module("a", "1") + &module("b", "2\nqueue = \"a\"\nclass = \"lossy\""),
            "queue a mixes lossy and durable modules",
        ),
        (module("a", "65535"), "which is reserved"),
    ] {
        fs::write(rig.path("andon.toml"), &config).unwrap();
        let printed = rig.cli(&["check"]).await.error();
        assert_has(&printed, error);
        assert!(!printed.contains("secret"), "{printed}");
    }
    assert_has(
        &rig.cli(&["run", "--config", "nothing.toml"]).await.error(),
        "cannot read nothing.toml",
    );
}

#[tokio::test]
async fn check_says_why_a_file_would_not_load() {
    let files = [
        (Vec::new(), "the file is empty"),
        (
            wasm::built("counter")[..5000].to_vec(),
            "not whole, valid WebAssembly",
        ),
        (
            b"\0asm\x01\0\0\0".to_vec(),
            "does not export andon:plugin/handler",
        ),
        (
            wasm::importing("__wbindgen_placeholder__", "describe"),
            "pulled in wasm-bindgen",
        ),
        (
            wasm::for_contract("counter", "0.7.0"),
            "built for version 0.7.0 of plugin.wit",
        ),
        (
            wasm::importing("wasi_snapshot_preview1", "sched_yield"),
            "built for WASI 0.1",
        ),
        (
            wasm::importing("env", "now"),
            "it imports env::now, which Andon does not provide",
        ),
    ];
    let rig = Rig::setup().lay_out();
    for (file, error) in files {
        rig.install("p", &file);
        assert_has(&rig.cli(&["check"]).await.error(), error);
    }
    rig.install("p", &wasm::built("counter"));
    rig.write_config("plugins.p.settings.modules = \"all\"");
    assert_has(
        &rig.cli(&["check"]).await.error(),
        "it failed while describing itself: panicked at",
    );
}

#[tokio::test]
async fn paths_are_relative_to_the_file() {
    let rig = Rig::setup().plugin("counter", "counter", "").lay_out();
    fs::create_dir(rig.path("etc")).unwrap();
    fs::write(rig.path("etc/andon.toml"), "plugins_dir = \"../plugins\"").unwrap();
    assert_has(
        &rig.cli(&["check", "--config", "etc/andon.toml"]).await.ok(),
        "counter  ok",
    );
}

#[tokio::test]
async fn an_edit_applies_while_running_and_a_bad_one_leaves_the_old_settings() {
    let rig = Rig::with("puppet", "settings.limit = 1").await;
    let limit = async || {
        rig.expect("done", scripted("k", 1, json!([{ "setting": "limit" }])))
            .await;
        rig.state("puppet", "k", "limit").await
    };
    rig.edit_config("limit = 1", "limit = 2").await;
    until("the new setting serves", async || limit().await == "2").await;

    rig.write_config("[plugins.puppet]\nsettings.limit = 3\ntimout = \"1s\"");
    rig.until_logged("unknown field `timout`").await;
    assert_eq!(limit().await, "2");
    rig.write_config("[plugins.puppet]\nsettings.limit = 4\nmemory = \"1KiB\"");
    rig.until_logged("passed its memory limit").await;
    assert_eq!(limit().await, "2");

    rig.write_config("service = \"another\"\n[plugins.puppet]\nsettings.limit = 5");
    rig.until_logged("its other changes need a restart").await;
    until("the new setting serves", async || limit().await == "5").await;
}
