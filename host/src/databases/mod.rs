//! The host's own chores in other people's databases: taking events from their outboxes, and sweeping `andon_calls`.

mod outbox;
mod sweep;

use std::time::Duration;

use futures_util::{FutureExt, future::join_all};

use crate::{config::Database, host::Host, sql::Pool};

const STATEMENT_WITHIN: Duration = Duration::from_secs(30);

/// Runs until it is dropped.
pub async fn run(host: &Host) {
    let mut config = host.watch_config();
    loop {
        let databases = config.borrow_and_update().sql.clone();
        let own = databases
            .iter()
            .filter(|(name, _)| host.pipeline.store.holds(name));
        let chores = own.map(async |(name, database)| {
            let pool = Pool::new(
                Database {
                    record: false,
                    ..database.clone()
                },
                STATEMENT_WITHIN,
            );
            let outbox = database
                .outbox
                .iter()
                .map(|table| outbox::follow(host, name, &table.0, &pool));
            tokio::join!(join_all(outbox), sweep::run(host, name, &pool))
        });
        tokio::select! {
            () = join_all(chores).then(|_| std::future::pending()) => {}
            _ = config.wait_for(|config| config.sql != databases) => {}
        }
    }
}
