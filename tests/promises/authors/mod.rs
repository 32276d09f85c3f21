//! Making, building and trying a plugin, in each language.

mod languages;
mod readme;
mod trying;

use rig::*;

#[tokio::test]
async fn a_missing_toolchain_gets_the_command_that_installs_it() {
    let desk = Desk::default();
    for (language, install) in [
        ("rust", "sh.rustup.rs"),
        ("python", "pip install componentize-py"),
        ("js", "install it with: npm install"),
    ] {
        let script = format!(
            "andon new in-{language} --lang {language}; PATH=/nowhere $(which andon) build in-{language}"
        );
        assert_has(&desk.run(&script).await.error(), install);
    }
    let no_target = "mkdir bin; printf '#!/bin/sh\\necho /nowhere' > bin/rustc; chmod +x bin/rustc";
    let built = desk
        .run(&format!(
            "{no_target}; PATH=$PWD/bin:$PATH andon build in-rust"
        ))
        .await;
    assert_has(&built.error(), "rustup target add wasm32-unknown-unknown");
    assert!(!desk.path("plugins").exists());
}

#[tokio::test]
async fn new_overwrites_nothing_and_build_says_what_it_needs() {
    let desk = Desk::default();
    assert_has(
        &desk
            .run("mkdir mine; echo kept > mine/notes; andon new mine")
            .await
            .error(),
        "mine already exists",
    );
    assert_has(
        &desk.run("andon new 'a\"b'").await.error(),
        "use letters, digits",
    );
    assert_has(&desk.run("andon build mine").await.error(), "`andon new`");
    assert_eq!(
        desk.run("ls . mine").await.ok(),
        ".:\nmine\n\nmine:\nnotes\n"
    );
}

#[tokio::test]
async fn a_handler_that_would_never_run_is_an_error() {
    let cases = [
        (
            "python",
            "echo 'on(\"1:1\")(on_reading)' >> plugin.py; python -m unittest",
            "two handlers",
        ),
        (
            "python",
            "sed -i 's/^def /async def /' plugin.py; python -m unittest",
            "cannot be async",
        ),
        (
            "js",
            "echo 'on(\"1:1\", Object, () => {});' >> plugin.js; node plugin.js",
            "1:1 has two handlers",
        ),
    ];
    for (language, edit, why) in cases {
        let ran = Desk::default()
            .run(&format!("andon new p --lang {language}; cd p; {edit}"))
            .await;
        assert_has(&ran.error(), why);
    }
}

#[tokio::test]
async fn python_and_javascript_name_a_setting_of_the_wrong_type_and_do_not_quote_it() {
    let python = r#"python -c 'import os; from andon.testing import deliver
deliver(lambda _, cx: cx.setting("limit", 200), "k", None, settings={"limit": os.environ["PW"]})'"#;
    let js = r#"node --input-type=module -e 'import { deliver } from "./andon/testing.js";
deliver((cx) => cx.setting("limit", 200), "k", null, { settings: { limit: process.env.PW } })'"#;
    for (language, script) in [("python", python), ("js", js)] {
        let script = format!("andon new p --lang {language}; cd p; PW=s3cr3t {script}");
        let printed = Desk::default().run(&script).await.error();
        assert!(!printed.contains("s3cr3t"), "{printed}");
        assert_has(
            &printed,
            "the setting \"limit\" does not fit: it is not JSON",
        );
    }
}

#[tokio::test]
async fn completions_complete_a_verb() {
    let script = "source <(andon completions bash); COMP_WORDS=(andon dead rep); COMP_CWORD=2
                  _andon andon rep dead; echo ${COMPREPLY[@]}";
    assert_eq!(Desk::default().run(script).await.ok(), "replay\n");
}

#[tokio::test]
async fn each_crate_is_packaged_with_all_that_it_embeds() {
    let list = async |name| {
        Desk::default()
            .run(&format!(
                "cd $REPOSITORY; cargo package --list --allow-dirty -p {name}"
            ))
            .await
    };
    assert_has(&list("andon-sdk").await.ok(), "\nwit/plugin.wit\n");
    let host = list("andon").await.ok();
    for file in [
        "wit/plugin.wit",
        "pages/index.html",
        "kit/rust/andon-sdk/src/lib.rs",
        "kit/js/.gitignore.in",
    ] {
        assert_has(&host, &format!("\n{file}\n"));
    }
}
