//! The host's own chores in other people's databases: taking events from their outboxes, and
//! sweeping `andon_calls`.

mod outbox;
mod sweep;

use std::{sync::Arc, time::Duration};

use andon_engine::{DeadLetterLock, Intake, Services};
use andon_sql::{Database, Pool};
use futures_util::{FutureExt, future::join_all};
use tokio::sync::watch;

use crate::config::Config;

const STATEMENT_WITHIN: Duration = Duration::from_secs(30);

/// Runs until it is dropped.
pub async fn run(
    services: &Services,
    intake: &Intake,
    dead_letter_lock: &DeadLetterLock,
    config: &watch::Receiver<Arc<Config>>,
) {
    let mut edits = config.clone();
    loop {
        let databases = edits.borrow_and_update().sql.clone();
        let own = databases
            .iter()
            .filter(|(name, _)| services.coordinator.owns(name));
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
                .map(|table| outbox::follow(intake, &services.stalls, name, &table.0, &pool));
            tokio::join!(
                join_all(outbox),
                sweep::run(services, dead_letter_lock, config, name, &pool)
            )
        });
        tokio::select! {
            () = join_all(chores).then(|_| std::future::pending()) => {}
            _ = edits.wait_for(|config| config.sql != databases) => {}
        }
    }
}
