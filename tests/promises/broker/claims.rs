//! One queue is read into one store.

use rig::*;

use crate::rounds;

async fn expect_refused(rig: &Rig) {
    rig.until_link("consume", "equipment", "down").await;
    assert_has(
        &rig.cli(&["status"]).await.ok(),
        "a host with another store has been reading it",
    );
}

#[tokio::test]
async fn a_second_host_with_a_store_of_its_own_is_refused_also_while_the_first_restarts() {
    let amqp = Amqp::shared().await;
    let first = super::workshop(&amqp, &amqp.url, "counter", "").await;
    let setup = Rig::setup()
        .config(&amqp.workshop(&amqp.url))
        .plugin("counter", "counter", "");
    // The file `options` lets the test pass an option to the next start.
    let second = setup
        .under("[ -e options ] && exec \"$0\" run $(cat options)")
        .start()
        .await;
    expect_refused(&second).await;
    amqp.publish("equipment", rounds(20, 0, 10)).await;
    first.expect_counts("counter", 20, 10).await;

    first.stop().await;
    amqp.publish("equipment", rounds(20, 10, 10)).await;
    second.crash_and_restart().await;
    expect_refused(&second).await;
    first.start().await;
    first.expect_counts("counter", 20, 20).await;
    assert_eq!(second.plugin("counter").await["done"], 0);

    std::fs::write(second.path("options"), "--take-over").unwrap();
    second.crash_and_restart().await;
    expect_refused(&second).await;
    first.stop().await;
    second.until_link("consume", "equipment", "up").await;

    std::fs::remove_file(second.path("options")).unwrap();
    second.crash_and_restart().await;
    amqp.publish("equipment", rounds(20, 0, 1)).await;
    second.expect_counts("counter", 20, 1).await;
}

#[tokio::test]
async fn a_new_store_takes_the_place_of_one_that_is_lost() {
    let amqp = Amqp::shared().await;
    let lost = super::workshop(&amqp, &amqp.url, "counter", "").await;
    lost.kill();
    amqp.until_queue("equipment", 0, 0).await;

    let replacement = super::workshop(&amqp, &amqp.url, "counter", "").await;
    amqp.publish("equipment", rounds(20, 0, 5)).await;
    replacement.expect_counts("counter", 20, 5).await;
}
