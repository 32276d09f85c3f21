//! A sync comes before each ack, so a power cut loses nothing that was acknowledged.
//!
//! Killing the host cannot show this, since the kernel keeps what was written. So `tests/clients/sync_watch.c` is
//! preloaded into it, and logs what had been synced at the moment of each ack.

use std::{fs, process::Command};

use rig::*;

const FIRST_NUMBER: u64 = 1000;
const EVENTS: u64 = 20;

async fn watched_host(config: &str) -> Rig {
    let setup = Rig::setup()
        .on_sqlite()
        .under("export LD_PRELOAD=$PWD/sync_watch.so")
        .config(config);
    let rig = setup.plugin("counter", "counter", "").lay_out();
    let mut cc = Command::new("cc");
    cc.args(["-shared", "-fPIC", "-Wall", "-Wextra", "-Werror", "-o"])
        .arg(rig.path("sync_watch.so"));
    cc.arg(repository().join("tests/clients/sync_watch.c"))
        .arg("-ldl");
    Output::from(cc.output().unwrap()).ok();
    rig.start().await;
    rig
}

fn numbered(n: u64) -> Value {
    event("k", n).with("uid", format!("durable-{}", FIRST_NUMBER + n))
}

/// For each logged ack of this kind, the last event that was on disk when it was sent.
fn on_disk_at(rig: &Rig, ack: &str) -> Vec<u64> {
    let log = fs::read_to_string(rig.path("acks.log")).unwrap_or_default();
    let numbers = log.lines().filter_map(|line| line.strip_suffix(ack));
    numbers
        .map(|number| {
            number
                .trim()
                .parse::<u64>()
                .unwrap()
                .saturating_sub(FIRST_NUMBER)
        })
        .collect()
}

#[tokio::test]
async fn a_request_is_answered_only_after_its_events_are_synced() {
    let rig = watched_host("").await;
    for n in 1..=EVENTS {
        rig.publish([numbered(n)]).await;
    }
    assert_eq!(on_disk_at(&rig, "http"), Vec::from_iter(1..=EVENTS));
}

#[tokio::test]
async fn a_delivery_is_acked_only_after_its_event_is_synced() {
    let amqp = Amqp::shared().await;
    let rig = watched_host(&amqp.workshop(&amqp.url)).await;
    rig.until_link("consume", "equipment", "up").await;
    for n in 1..=EVENTS {
        amqp.publish("equipment", [numbered(n)]).await;
        let ack = format!("amqp {n}");
        until("it is acked", async || !on_disk_at(&rig, &ack).is_empty()).await;
        assert_eq!(
            on_disk_at(&rig, &ack)[0],
            n,
            "the last event on disk when delivery {n} was acked"
        );
    }
}

#[tokio::test]
async fn a_shared_store_waits_for_its_sync_though_the_database_is_set_not_to() {
    let store = SqlServer::postgres().store_url();
    let db = Db::connect(store.clone()).await;
    db.run(&format!(
        "ALTER DATABASE {} SET synchronous_commit = off",
        store.rsplit('/').next().unwrap()
    ))
    .await;
    let rig = Rig::setup()
        .on(&store)
        .plugin("counter", "counter", "")
        .start()
        .await;
    // A deferred trigger runs as the transaction commits, and so sees the setting that the commit goes by.
    db.run(
        "CREATE TABLE public.commits (setting TEXT);
         CREATE FUNCTION public.note() RETURNS trigger LANGUAGE plpgsql AS
         $$ BEGIN INSERT INTO public.commits VALUES (current_setting('synchronous_commit')); RETURN NULL; END $$;
         CREATE CONSTRAINT TRIGGER note AFTER INSERT ON andon_andon.inbox INITIALLY DEFERRED
         FOR EACH ROW EXECUTE FUNCTION public.note()",
    )
    .await;
    rig.publish([event("k", 1)]).await;
    assert_eq!(db.run("SELECT setting FROM public.commits").await, ["on"]);
}
