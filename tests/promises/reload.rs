//! Plugins are replaced while events flow, and a file that does not load never displaces one that does.

use std::{fs, io::Write, os::unix::fs::symlink};

use rig::*;

use crate::{rounds, under_load};

/// Waits until the folder has been looked at afresh, by dropping in a file and seeing it refused.
async fn rescanned(rig: &Rig) {
    rig.install("marker", b"junk");
    rig.until_plugin("marker", "status", "refused").await;
    fs::remove_file(rig.plugin_path("marker")).unwrap();
    until("the marker is gone", async || {
        rig.plugin("marker").await.is_null()
    })
    .await;
}

#[tokio::test]
async fn a_corrupt_upload_leaves_the_old_version_serving_even_after_a_restart() {
    let rig = Rig::with("counter", "").await;
    let version = rig.plugin("counter").await["version"].clone();
    rig.install("counter", b"junk");
    rig.until_plugin("counter", "error", "it is not WebAssembly")
        .await;
    assert_has(
        &rig.log(),
        &format!(
            "counter.wasm is refused: it is not WebAssembly; version {} keeps serving",
            version.text()
        ),
    );
    rig.expect("done", event("k", 1)).await;

    rig.kill();
    fs::remove_dir_all(rig.path("data/cache")).unwrap();
    rig.start().await;
    rig.expect("done", event("k", 2)).await;
    assert_eq!(rig.plugin("counter").await["version"], version);
}

#[tokio::test]
async fn a_file_written_in_two_halves_or_saved_by_rename_loads_once_when_whole() {
    let rig = Rig::with("counter", "").await;
    under_load(&rig, async {
        let (edition, mut file) = (
            wasm::edition("counter", 0),
            fs::File::create(rig.plugin_path("counter")).unwrap(),
        );
        let (first, second) = edition.split_at(edition.len() / 2);
        file.write_all(first).unwrap();
        rig.until_logged("not whole, valid WebAssembly").await;
        assert_eq!(rig.logged("loaded version"), 1);
        file.write_all(second).unwrap();
        rig.until_plugin("counter", "error", Value::Null).await;

        for number in 1..=3 {
            rig.replace("counter", &wasm::edition("counter", number))
                .await;
        }
        rescanned(&rig).await;
        assert_eq!(rig.logged("loaded version"), 1 + 1 + 3);
    })
    .await;
}

#[tokio::test]
async fn one_change_is_one_load_and_touching_a_file_is_none() {
    let rig = Rig::setup()
        .plugin("counter", "counter", "")
        .plugin("other", "counter", "")
        .start()
        .await;
    rig.replace("counter", &wasm::component("counter")).await;
    rig.install("other", &wasm::built("counter"));
    for _ in 0..4 {
        rescanned(&rig).await;
    }
    assert_eq!(rig.logged("loaded version"), 2 + 1);
    assert_eq!(
        rig.results(event("k", 1))
            .await
            .iter()
            .filter(|result| result["outcome"] == "done")
            .count(),
        2
    );
}

#[tokio::test]
async fn swapping_a_symlinked_folder_reloads_once_each_time() {
    let rig = Rig::setup().lay_out();
    let swap = |number: u64| {
        let folder = rig.path(format!("plugins/..{number}"));
        fs::create_dir(&folder).unwrap();
        fs::write(
            folder.join("counter.wasm"),
            wasm::edition("counter", number),
        )
        .unwrap();
        symlink(&folder, rig.path("plugins/..next")).unwrap();
        fs::rename(rig.path("plugins/..next"), rig.path("plugins/..data")).unwrap();
    };
    swap(1);
    symlink("..data/counter.wasm", rig.plugin_path("counter")).unwrap();
    rig.start().await;

    under_load(&rig, async {
        for number in 2..=4 {
            swap(number);
            fs::remove_dir_all(rig.path(format!("plugins/..{}", number - 1))).unwrap();
            until("it has loaded", async || {
                rig.logged("loaded version") as u64 >= number
            })
            .await;
        }
        rescanned(&rig).await;
    })
    .await;
    assert_eq!(
        (rig.logged("loaded version"), rig.logged("is gone")),
        (4, 0)
    );
}

#[tokio::test]
async fn a_removed_file_or_folder_keeps_its_events_waiting_until_it_returns() {
    let rig = Rig::with("counter", "").await;
    fs::remove_dir_all(rig.path("plugins")).unwrap();
    rig.until_plugin("counter", "status", "missing").await;
    assert_eq!(
        rig.expect("waiting", event("k0", 0)).await,
        "the plugin's file is missing"
    );
    rig.crash_and_restart().await;
    rig.publish(rounds(1, 1, 9)).await;

    fs::create_dir(rig.path("plugins")).unwrap();
    rig.install("counter", &wasm::edition("counter", 1));
    rig.expect_counts("counter", 1, 10).await;
}

#[tokio::test]
async fn retiring_a_plugin_makes_dead_letters_of_what_waited_for_it() {
    let rig = Rig::with("puppet", "retry = [\"1h\"]").await;
    rig.expect("waiting", scripted("k", 1, json!(["retry"])))
        .await;
    rig.publish([event("k", 2)]).await;
    assert_has(
        &rig.cli(&["plugins", "retire", "puppet"]).await.error(),
        "remove it first",
    );

    fs::remove_file(rig.plugin_path("puppet")).unwrap();
    rig.until_plugin("puppet", "status", "missing").await;
    assert_has(
        &rig.cli(&["plugins", "retire", "puppet"]).await.ok(),
        "retired",
    );
    rig.until_plugin("puppet", "dead", 2).await;
    rig.crash_and_restart().await;
    assert_eq!(
        rig.expect("dead", event("k", 3)).await,
        "no plugin subscribes to 1:1"
    );
    assert_eq!(rig.status().await["waiting"], 0);
}

#[tokio::test]
async fn waiting_events_that_a_new_version_does_not_want_are_unhandled() {
    let rig = Rig::with("counter", "").await;
    rig.cli(&["plugins", "pause", "counter"]).await.ok();
    rig.publish([event("k", 1)]).await;
    rig.replace("counter", &wasm::built("quality")).await;
    rig.cli(&["plugins", "resume", "counter"]).await.ok();
    rig.until_status("dead", 1).await;
    assert_eq!(rig.dead().await[0]["cause"], "unhandled");
}

#[tokio::test]
async fn a_call_ends_on_the_version_it_began_with() {
    let web = Web::start().await;
    let rig = Rig::with("puppet", &(web.grant() + "timeout = \"80s\"")).await;
    let (old, events) = (
        rig.plugin("puppet").await["version"].clone(),
        [scripted("k", 1, json!([web.call("/gate")])), event("k", 2)],
    );
    rig.publish(events.clone()).await;
    until("the call is running", async || web.hits() == 1).await;

    let new = rig.replace("puppet", &wasm::edition("puppet", 1)).await;
    rig.expect("done", event("another key", 1)).await;
    web.open_gate();
    rig.until_plugin("puppet", "done", 3).await;
    assert_eq!(rig.trace(&events[0]).await["steps"][1]["version"], old);
    assert_eq!(rig.trace(&events[1]).await["steps"][1]["version"], new);
}

#[tokio::test]
async fn a_huge_plugin_stalls_nothing_and_a_newer_file_overtakes_it() {
    let rig = Rig::with("counter", "").await;
    let cached = || {
        fs::read_dir(rig.path("data/cache"))
            .unwrap()
            .filter(|file| {
                !file
                    .as_ref()
                    .unwrap()
                    .file_name()
                    .to_string_lossy()
                    .starts_with('.')
            })
            .count()
    };
    let huge = wasm::huge("counter");
    assert!(huge.len() > 18_000_000);
    under_load(&rig, async {
        rig.install("counter", &huge);
        rescanned(&rig).await;
        let done = rig.plugin("counter").await["done"].number();
        let newer = rig.replace("counter", &wasm::edition("counter", 1)).await;
        assert_eq!(cached(), 2, "the huge file should still be compiling");
        assert!(
            rig.plugin("counter").await["done"].number() > done,
            "events stalled"
        );

        until("the huge file has compiled", async || cached() == 3).await;
        rescanned(&rig).await;
        assert_eq!(rig.plugin("counter").await["version"], newer);
        rig.replace("counter", &huge).await;
    })
    .await;
}

#[tokio::test]
async fn memory_levels_off_over_200_reloads() {
    let rig = Rig::with("counter", "").await;
    let mut samples = Vec::new();
    under_load(&rig, async {
        for number in 0..200 {
            rig.replace("counter", &wasm::edition("counter", number))
                .await;
            let maps =
                fs::read_to_string(format!("/proc/{}/maps", rig.pid().as_raw_nonzero())).unwrap();
            samples.push((rig.memory_mib().0, maps.lines().count()));
        }
    })
    .await;
    let least = |samples: &[(u64, usize)]| {
        samples
            .iter()
            .fold((u64::MAX, usize::MAX), |least, sample| {
                (least.0.min(sample.0), least.1.min(sample.1))
            })
    };
    let (early, late) = (least(&samples[60..100]), least(&samples[160..]));
    assert!(
        late.0 < early.0 + 30 && late.1 < early.1 + 50,
        "MiB and mappings went from {early:?} to {late:?}"
    );
}

#[tokio::test]
async fn a_corrupt_compile_cache_is_compiled_again() {
    let rig = Rig::with("counter", "").await;
    let path = fs::read_dir(rig.path("data/cache"))
        .unwrap()
        .next()
        .unwrap()
        .unwrap()
        .path();
    let whole = fs::read(&path).unwrap();
    let mut flipped = whole.clone();
    flipped[5000..50_000]
        .iter_mut()
        .for_each(|byte| *byte = !*byte);

    for damaged in [&flipped[..], &whole[..whole.len() / 2], &[]] {
        rig.kill();
        fs::write(&path, damaged).unwrap();
        rig.start().await;
        rig.expect("done", event("k", 1)).await;
        assert!(fs::read(&path).unwrap() == whole, "the cache is not mended");
    }
}
