//! The README's commands, run in an empty folder with the binary from the release archive, print what it says.

use std::fs::{self, File};

use rig::*;

/// Each command in the README's first console blocks, with the lines that follow it.
fn transcript() -> Vec<(String, String)> {
    let readme = read_source("README.md");
    let blocks = readme
        .split("```console\n")
        .skip(1)
        .map(|block| block.split_once("```").unwrap().0);
    let step = |step: &str| {
        step.split_once('\n')
            .map(|(command, printed)| (command.to_owned(), printed.to_owned()))
    };
    blocks
        .flat_map(|block| block.split("$ ").filter_map(step))
        .collect()
}

/// Without what differs from run to run.
fn gist(text: &str) -> Vec<&str> {
    text.split_whitespace()
        .filter(|word| !(word.starts_with("20") && word.ends_with('Z')))
        .collect()
}

async fn follow(language: &str, source: &str, test: &str) {
    let download = Desk::default();
    let release = "ANDON_BINARY=$ANDON_TEST_BIN ANDON_PLUGINS=$ANDON_TEST_PLUGINS $REPOSITORY/scripts/release .";
    download
        .run(&format!(
            "tar --extract --strip-components 1 --file $({release})"
        ))
        .await
        .ok();
    let checked = download
        .run("cp stock-plugins/* plugins; ./andon check; test -s andon.service")
        .await
        .ok();
    assert_eq!(checked.matches("ok: version").count(), 8);

    // The one change: a port of its own.
    let desk = Desk::with_andon_in(&download.path(""));
    fs::write(
        download.path("port.toml"),
        format!("listen = '127.0.0.1:{}'\nplugins_dir = 'own'", free_port()),
    )
    .unwrap();
    let mut before = format!(
        "export ANDON_CONFIG={}",
        download.path("port.toml").display()
    );
    let log = || fs::read_to_string(desk.path("log")).unwrap();
    let mut dev = None;

    assert_has(
        &read_source("README.md"),
        &format!("| `andon new overheat --lang {language}` | `{source}` |"),
    );
    for (command, printed) in transcript() {
        let script = format!("{before}\n{}", command.replace("src/lib.rs", source));
        match command.split(' ').take(2).collect::<Vec<_>>()[..] {
            ["andon", "new"] => drop(
                desk.run(&format!(
                    "{script} --lang {language}; cd overheat; {test}; andon build"
                ))
                .await
                .ok(),
            ),
            ["cd", _] => before = script,
            ["andon", "dev"] => {
                let mut shell = desk.shell(&format!("{before}\nexec andon dev"));
                dev = Some(
                    shell
                        .stderr(File::create(desk.path("log")).unwrap())
                        .spawn()
                        .unwrap(),
                );
                until("dev is ready", async || log().contains("ready;")).await;
            }
            ["sed", _] => {
                desk.run(&format!(
                    "{before}\ncp {source} .good; echo '(' >> {source}"
                ))
                .await
                .ok();
                until("dev says that it is broken", async || {
                    log().contains("did not build")
                })
                .await;
                desk.run(&format!(
                    "{before}\ncp .good {source}\n{}",
                    command.replace("src/lib.rs", source)
                ))
                .await
                .ok();
                until("the edit is built", async || {
                    log().matches("built overheat").count() == 2
                })
                .await;
                until("the edit is loaded", async || {
                    log().matches("loaded version").count() == 2
                })
                .await;
            }
            _ => assert_eq!(
                gist(&desk.run(&script).await.ok()),
                gist(&printed),
                "{command}"
            ),
        }
    }
    assert_eq!(log().matches("done: 1:1").count(), 2);
    assert!(dev.unwrap().try_wait().unwrap().is_none());
}

#[tokio::test]
async fn in_rust() {
    follow("rust", "src/lib.rs", "cargo test 2>&1 | grep '1 passed'").await;
}

#[tokio::test]
async fn in_python() {
    follow(
        "python",
        "plugin.py",
        "python3 -m unittest 2>&1 | grep -x OK",
    )
    .await;
}

#[tokio::test]
async fn in_javascript() {
    follow("js", "plugin.js", "npm test | grep 'pass 1'").await;
}

#[test]
fn the_manual_shows_the_real_plugin_in_each_language() {
    for (page, language, source) in [
        ("README.md", "rust", "plugins/examples/overheat/src/lib.rs"),
        (
            "docs/python-and-javascript.md",
            "python",
            "host/kit/python/plugin.py",
        ),
        (
            "docs/python-and-javascript.md",
            "js",
            "host/kit/js/plugin.js",
        ),
    ] {
        assert_has(
            &read_source(page),
            &format!("```{language}\n{}```", read_source(source)),
        );
    }
}
