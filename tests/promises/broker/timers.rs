//! An overdue timer does not overtake the event in a queue that would have cancelled it.

use std::time::{Duration, Instant};

use rig::*;

const KEYS: u64 = 20;
const SILENCE: Duration = Duration::from_secs(4);

/// Sets the key's timer anew. If the timer fires, it raises an alarm.
fn heartbeat(key: &str) -> Value {
    let on_silence = json!({ "do": [{ "alarm": "silent" }] });
    scripted(
        key,
        0,
        json!([{ "timer": { "name": "a", "delay_ms": SILENCE.as_millis(), "data": on_silence } }]),
    )
}

/// All keys but one keep beating through `outage`, which lasts longer than their timers. Only that one may raise an alarm.
async fn expect_one_alarm(amqp: &Amqp, rig: &Rig, outage: impl Future<Output = ()>) {
    let round = || (0..KEYS).map(|key| heartbeat(&format!("k{key}")));
    amqp.publish("equipment", round().chain([heartbeat("broken")]))
        .await;
    rig.until_plugin("puppet", "done", KEYS + 1).await;

    let beating = async {
        loop {
            // Others' events lie before each round, so that the queue takes a while to read.
            amqp.publish(
                "equipment",
                (0..300).map(|n| event("other", n)).chain(round()),
            )
            .await;
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
    };
    let alarmed = async {
        outage.await;
        until("an alarm is raised", async || {
            !rig.alerts("open").await.is_empty()
        })
        .await;
        rig.until_plugin("puppet", "waiting", 0).await;
    };
    tokio::select! {
        () = beating => {}
        () = alarmed => {}
    }
    let alarms = rig.alerts("open").await;
    assert_eq!(
        Vec::from_iter(alarms.iter().map(|alarm| alarm["key"].text())),
        ["broken"]
    );
}

async fn outlast_the_timers() {
    tokio::time::sleep(SILENCE + Duration::from_secs(2)).await;
}

#[tokio::test]
async fn heartbeats_that_came_while_the_host_was_down_raise_no_alarm() {
    let amqp = Amqp::shared().await;
    let rig = super::workshop(&amqp, &amqp.url, "puppet", "").await;
    expect_one_alarm(&amqp, &rig, async {
        rig.kill();
        outlast_the_timers().await;
        rig.start().await;
    })
    .await;
}

#[tokio::test]
async fn nor_do_those_that_came_while_it_was_frozen() {
    let amqp = Amqp::shared().await;
    let rig = super::workshop(&amqp, &amqp.url, "puppet", "").await;
    expect_one_alarm(&amqp, &rig, async {
        rig.signal(Signal::STOP);
        outlast_the_timers().await;
        rig.signal(Signal::CONT);
    })
    .await;
}

#[tokio::test]
async fn nor_do_those_that_came_while_all_hosts_of_a_service_were_down() {
    let amqp = Amqp::shared().await;
    let setup = Rig::setup()
        .config(&amqp.workshop(&amqp.url))
        .plugin("puppet", "puppet", "");
    let service = setup.hosts(2, &SqlServer::postgres().store_url()).await;
    service[0].until_link("consume", "equipment", "up").await;
    expect_one_alarm(&amqp, &service[0], async {
        service.iter().for_each(Rig::kill);
        outlast_the_timers().await;
        tokio::join!(service[0].start(), service[1].start());
    })
    .await;
}

#[tokio::test]
async fn with_the_broker_out_of_reach_timers_wait_a_minute_and_only_those_of_plugins_that_read_a_queue()
 {
    let no_broker = format!(
        "broker.url = \"amqp://127.0.0.1:{}\"\nmodules.equipment.number = 1",
        free_port()
    );
    let setup = Rig::setup()
        .config(&no_broker)
        .plugin("reader", "puppet", "");
    let began = Instant::now();
    let rig = setup
        .plugin("local", "puppet", "settings.modules = [2]")
        .start()
        .await;
    let timers = scripted("k", 0, json!([{ "timer": { "name": "a", "delay_ms": 1 } }]));
    rig.publish((0..5000).map(|key| timers.clone().with("key", key).with("uid", key)))
        .await;
    rig.until_plugin("reader", "done", 5000).await;

    rig.expect("done", timers.with("event_id", "2:1")).await;
    rig.until_plugin("local", "done", 2).await;
    tokio::time::sleep_until((began + Duration::from_secs(50)).into()).await;
    assert_eq!(rig.plugin("reader").await["done"], 5000);
    rig.until_plugin("reader", "done", 10_000).await;
}
