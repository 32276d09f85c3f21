//! The tests that need RabbitMQ. `scripts/test` runs them on 4.2 and on 3.13.

mod alerts;
mod claims;
mod end_to_end;
mod exchanges;
mod faults;
mod relay;
mod routing;
mod timers;
mod unsendable;

use rig::*;

/// A host with one guest that consumes `equipment`, once it does.
async fn workshop(amqp: &Amqp, url: &str, guest: &str, config: &str) -> Rig {
    let rig = Rig::setup()
        .config(&amqp.workshop(url))
        .plugin(guest, guest, config)
        .start()
        .await;
    rig.until_link("consume", "equipment", "up").await;
    rig
}
