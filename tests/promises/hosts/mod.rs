//! Several hosts on PostgreSQL are one service.

mod database;
mod failures;
mod migration;
mod replays;
mod together;
mod versions;

use rig::*;

async fn hosts(count: usize, setup: Setup) -> Service {
    setup.hosts(count, &SqlServer::postgres().store_url()).await
}

fn counter() -> Setup {
    Rig::setup().plugin("counter", "counter", "")
}
