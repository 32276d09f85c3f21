//! The host's own chores in other people's databases: taking events from their outboxes, and sweeping `andon_calls`.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use futures_util::{FutureExt, future::join_all};

use crate::{
    config::Database,
    event::{Name, now_ms},
    host::Host,
    pipeline::{Arrival, Batch, Gate, Route},
    sandbox::ledger_scope,
    sql::Pool,
    store::{Cause, Failure, Source},
};

const STATEMENT_WITHIN: Duration = Duration::from_secs(30);
const POLL_EVERY: Duration = Duration::from_millis(100);
const RETRY_EVERY: Duration = Duration::from_secs(1);
const SWEEP_EVERY: Duration = Duration::from_secs(5);
/// A record is kept this long in any case, since hosts' clocks differ.
const KEEP_MS: i64 = 5000;
/// With a shared store it must also outlast the open transaction of a host that froze.
const SHARED_KEEP_MS: i64 = 600_000;

/// Runs until it is dropped.
pub async fn run(host: &Host) {
    let mut config = host.watch_config();
    loop {
        let databases = config.borrow_and_update().sql.clone();
        let own = databases.iter().filter(|(name, _)| host.pipeline.store.holds(name));
        let chores = own.map(async |(name, database)| {
            let pool = Pool::new(Database { record: false, ..database.clone() }, STATEMENT_WITHIN);
            let outbox = database.outbox.iter().map(|table| follow_outbox(host, name, &table.0, &pool));
            tokio::join!(join_all(outbox), sweep(host, name, &pool))
        });
        tokio::select! {
            () = join_all(chores).then(|_| std::future::pending()) => {}
            _ = config.wait_for(|config| config.sql != databases) => {}
        }
    }
}

async fn follow_outbox(host: &Host, name: &Name, table: &str, pool: &Arc<Pool>) {
    let mut last_error = None;
    loop {
        let taken = take(host, table, pool).await;
        let error = taken.as_ref().err().map(ToString::to_string);
        match &error {
            _ if error == last_error => {}
            Some(error) => tracing::error!("not reading {table} in {name}: {error}; trying again"),
            None => tracing::info!("reading {table} in {name} again"),
        }
        last_error = error;
        match taken {
            Ok(0) => tokio::time::sleep(POLL_EVERY).await,
            Ok(_) => {}
            Err(_) => tokio::time::sleep(RETRY_EVERY).await,
        }
    }
}

/// A row is deleted only after the commit. One that is read again has the same uid, and so is a duplicate.
async fn take(host: &Host, table: &str, pool: &Arc<Pool>) -> Result<usize> {
    if *host.pipeline.gate().borrow() != Gate::Open {
        return Ok(0);
    }
    let (ids, bodies): (Vec<_>, Vec<_>) = pool.read_outbox(table).await?.into_iter().unzip();
    let (config, mut batch, arrival_ms) = (host.config(), Batch::default(), now_ms());
    for body in bodies {
        match config.envelope.decode(&body, arrival_ms) {
            Ok(decoded) => batch.arrivals.push(Arrival::from_outside(decoded, Source::Outbox, Route::ByModule)),
            Err(error) => batch.unreadable.push((body, Failure::new(Cause::Unreadable, format!("{error:#}")))),
        }
    }
    if !ids.is_empty() {
        host.pipeline.submit(batch).await?;
        // Reading them again would bury the unreadable ones again.
        while let Err(fault) = pool.delete_from_outbox(table, &ids).await {
            tracing::error!("cannot delete what was taken from {table}: {fault}; trying again");
            tokio::time::sleep(5 * RETRY_EVERY).await;
        }
    }
    Ok(ids.len())
}

/// A job has its waiting row before its call begins. So the record of one that has no row any more is not needed.
async fn sweep(host: &Host, name: &Name, pool: &Arc<Pool>) {
    let store = &host.pipeline.store;
    loop {
        tokio::time::sleep(SWEEP_EVERY).await;
        let config = host.config();
        for (plugin, settings) in
            config.plugins.iter().filter(|(_, plugin)| plugin.sql.get(name).is_some_and(|sql| sql.record))
        {
            let keep_ms = store.shared().map_or(KEEP_MS, |_| SHARED_KEEP_MS + settings.timeout.ms());
            let (before_ms, scope, of) = (now_ms() - keep_ms, ledger_scope(store, plugin), plugin.clone());
            let swept = async {
                let first = store.blocking(move |store| store.first_waiting(&of)).await?;
                anyhow::Ok(pool.sweep(scope, first.unwrap_or(u64::MAX), before_ms).await?)
            };
            if let Err(error) = swept.await {
                tracing::debug!("cannot sweep andon_calls in {name}: {error:#}");
            }
        }
    }
}
