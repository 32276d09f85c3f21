//! The example plugins do their work on the real host, and the guarantees name real tests.

use std::{fs, process::Stdio};

use rig::*;

#[tokio::test]
async fn the_sample_shift_raises_and_clears_the_right_alerts() {
    let config = fs::read_to_string(repository().join("plugins/examples/andon.toml")).unwrap();
    let examples = ["overheat", "work-order", "quality", "maintenance"];
    let rig = examples
        .iter()
        .fold(Rig::setup().config(&config), |setup, name| {
            setup.file(name, wasm::built(name))
        })
        .start()
        .await;
    let shift = repository().join("plugins/examples/shift.jsonl");
    rig.cli(&["send", "--file", shift.to_str().unwrap()])
        .await
        .ok();

    let alerts = async |status| {
        let line = |alert: &Value| {
            ["tenant", "key", "name", "text"]
                .map(|field| alert[field].text())
                .join(" ")
        };
        let mut lines: Vec<_> = rig
            .list(&format!("/v1/alerts?status={status}"))
            .await
            .iter()
            .map(line)
            .collect();
        lines.sort();
        lines
    };
    let open = [
        "plant-1 press-17 service-due 1030 cycles since the last service",
        "plant-1 wo-1002 late due now, with 40 of 300 pieces made",
        "plant-1 wo-1002 scrap 20% of the last pieces were scrap",
        "plant-2 oven-3 overheat running at 185 °C",
    ];
    until("the alerts are open", async || alerts("open").await == open).await;
    rig.until_status("waiting", 0).await;
    assert_eq!(
        alerts("cleared").await,
        ["plant-1 press-17 overheat running at 212.5 °C"]
    );
    assert_eq!(
        alerts("notice").await,
        ["plant-1 wo-1001 complete 1000 of 1000 pieces made"]
    );
    assert_eq!(rig.status().await["dead"], 0);
}

#[test]
fn every_test_that_the_guarantees_name_exists() {
    let page = fs::read_to_string(repository().join("docs/guarantees.md")).unwrap();
    let named: Vec<_> = page
        .split('`')
        .skip(1)
        .step_by(2)
        .filter_map(|code| code.rsplit_once("::"))
        .collect();
    assert!(named.len() > 20);
    for (module, test) in named {
        let path = repository()
            .join("tests/promises")
            .join(module.replace("::", "/"));
        let source = fs::read_to_string(path.with_extension("rs"))
            .or_else(|_| fs::read_to_string(path.join("mod.rs")))
            .unwrap();
        assert!(source.contains(&format!("fn {test}(")), "{module}::{test}");
    }
}

#[tokio::test]
async fn the_demo_contains_a_fault_mends_it_and_ends_by_itself() {
    let output = tokio::process::Command::new(repository().join("scripts/demo"))
        .stdin(Stdio::null())
        .output()
        .await
        .unwrap();
    let printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success(), "{printed}");
    for part in [
        "attempt to divide by zero",
        "quality is now version",
        "replayed",
        "0 waiting, 0 dead",
    ] {
        assert_has(&printed, part);
    }
}

#[tokio::test]
async fn the_manuals_producers_work() {
    let (amqp, desk) = (Amqp::shared().await, Desk::default());
    let rig = Rig::setup()
        .config(&amqp.workshop(&amqp.url))
        .plugin("puppet", "puppet", "settings.do = ['note']")
        .start()
        .await;
    rig.until_link("consume", "equipment", "up").await;
    let page = read_source("docs/publishing.md").replace("mes.queue.", &amqp.prefix);
    let mut seen = Vec::new();
    for (language, run) in [
        ("python", "python"),
        ("js", "node --input-type=module"),
        ("sh", "sh"),
    ] {
        let (_, code) = page.split_once(&format!("```{language}\n")).unwrap();
        fs::write(desk.path("code"), code.split_once("```").unwrap().0).unwrap();
        desk.run(&format!(
            "ln -sfn $NODE_PATH node_modules; AMQP_URL={} ANDON_URL={} {run} < code",
            amqp.url, rig.url
        ))
        .await
        .ok();
        seen.push(seen.len() + 1);
        rig.until_state("puppet", "press-17", "seen", json!(seen))
            .await;
    }
}
