//! One plugin's connection to one Redis server, which follows a failover.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use redis::{
    Client, Cmd, RedisResult, Value,
    aio::{ConnectionManager, ConnectionManagerConfig},
};

use crate::config::Redis;

/// What a server answers once a failover has made it a replica. It has not run the command.
const DEMOTED: [&str; 2] = ["READONLY", "MASTERDOWN"];

/// It connects at its first command, and again whenever it must.
pub(crate) struct RedisConnection {
    client: Client,
    config: ConnectionManagerConfig,
    /// The manager reconnects by itself only when its socket breaks, so after a failover it is
    /// replaced.
    manager: Mutex<Arc<ConnectionManager>>,
}

impl RedisConnection {
    pub(crate) fn new(server: &Redis, timeout: Duration) -> RedisResult<Self> {
        let client = Client::open(&*server.url.0)?;
        let config = ConnectionManagerConfig::new()
            .set_number_of_retries(0)
            .set_response_timeout(Some(timeout));
        let manager = ConnectionManager::new_lazy_with_config(client.clone(), config.clone())?;
        Ok(Self {
            client,
            config,
            manager: Mutex::new(Arc::new(manager)),
        })
    }

    pub(crate) async fn run(&self, command: &Cmd) -> RedisResult<Value> {
        let manager = self.manager.lock().clone();
        let answer = command
            .query_async(&mut ConnectionManager::clone(&manager))
            .await;
        let error_code = answer.as_ref().err().and_then(|error| error.code());
        if !error_code.is_some_and(|code| DEMOTED.contains(&code)) {
            return answer;
        }
        command.query_async(&mut self.replace(&manager)?).await
    }

    /// Calls that fail together share one new connection.
    fn replace(&self, demoted: &Arc<ConnectionManager>) -> RedisResult<ConnectionManager> {
        let mut manager = self.manager.lock();
        if Arc::ptr_eq(&manager, demoted) {
            *manager = Arc::new(ConnectionManager::new_lazy_with_config(
                self.client.clone(),
                self.config.clone(),
            )?);
        }
        Ok(ConnectionManager::clone(&manager))
    }
}
