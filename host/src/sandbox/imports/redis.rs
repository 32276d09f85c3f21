//! `redis`: commands whose keys all begin with a prefix in `allow_redis`.
//!
//! Only commands that name every key they touch are known here. Scripts, scans, transactions and
//! blocking commands are not among them.

use std::{sync::Arc, time::Duration};

use bytesize::ByteSize;
use parking_lot::Mutex;
use redis::{
    Client, Cmd, RedisResult, Value,
    aio::{ConnectionManager, ConnectionManagerConfig},
};

use super::Guest;
use crate::{
    config::Redis,
    sandbox::wit::redis::{Error, Host, Reply},
};

const MAX_REPLY_BYTES: usize = 8 << 20;

const FIRST_IS_KEY: &str = "APPEND BITCOUNT DECR DECRBY EXPIRE EXPIREAT GET GETBIT GETDEL GETEX GETRANGE GETSET HDEL \
    HEXISTS HGET HGETALL HINCRBY HINCRBYFLOAT HKEYS HLEN HMGET HMSET HSCAN HSET HSETNX HVALS INCR INCRBY INCRBYFLOAT \
    LINDEX LINSERT LLEN LPOP LPOS LPUSH LRANGE LREM LSET LTRIM PERSIST PEXPIRE PEXPIREAT PFADD PSETEX PTTL PUBLISH RPOP \
    RPUSH SADD SCARD SET SETBIT SETEX SETNX SISMEMBER SMEMBERS SMISMEMBER SPOP SRANDMEMBER SREM SSCAN STRLEN TTL TYPE \
    XADD XDEL XLEN XRANGE XREVRANGE XTRIM ZADD ZCARD ZCOUNT ZINCRBY ZPOPMAX ZPOPMIN ZRANGE ZRANGEBYSCORE ZRANK ZREM \
    ZREMRANGEBYRANK ZREMRANGEBYSCORE ZREVRANGE ZREVRANGEBYSCORE ZREVRANK ZSCAN ZSCORE";
const FIRST_TWO_ARE_KEYS: &str = "LMOVE RENAME RENAMENX RPOPLPUSH SMOVE";
const ALL_ARE_KEYS: &str = "DEL EXISTS MGET PFCOUNT PFMERGE SDIFF SDIFFSTORE SINTER SINTERSTORE SUNION SUNIONSTORE TOUCH UNLINK";
const EVERY_OTHER_IS_KEY: &str = "MSET MSETNX";

/// What a server answers once a failover has made it a replica. It has not run the command.
const DEMOTED: [&str; 2] = ["READONLY", "MASTERDOWN"];

/// It connects at its first command, and again whenever it must.
pub(in crate::sandbox) struct Connection {
    client: Client,
    config: ConnectionManagerConfig,
    /// The manager reconnects by itself only when its socket breaks, so after a failover it is replaced.
    manager: Mutex<Arc<ConnectionManager>>,
}

impl Connection {
    pub(in crate::sandbox) fn new(server: &Redis, timeout: Duration) -> RedisResult<Self> {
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

    async fn run(&self, command: &Cmd) -> RedisResult<Value> {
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

impl Host for Guest {
    async fn command(
        &mut self,
        server: String,
        words: Vec<Vec<u8>>,
    ) -> wasmtime::Result<Result<Reply, Error>> {
        let granted = self
            .grants
            .config
            .redis
            .get(server.as_str())
            .zip(self.grants.redis.get(server.as_str()));
        let Some(((_, prefixes), connection)) = granted else {
            return Ok(Err(Error::Denied(format!(
                "{server:.100} is not in this plugin's allow_redis"
            ))));
        };
        if let Err(why) = check(&words, prefixes) {
            return Ok(Err(Error::Denied(why)));
        }
        let answer = connection.run(Cmd::new().arg(words)).await;
        let reply = answer.map_err(|error| error.to_string()).and_then(reply);
        Ok(reply.map_err(|why| Error::Failed(format!("{server}: {why}"))))
    }
}

fn check(words: &[Vec<u8>], prefixes: &[String]) -> Result<(), String> {
    let (name, arguments) = words.split_first().ok_or("the command is empty")?;
    let is_in = |names: &str| {
        names
            .split(' ')
            .any(|known| known.as_bytes().eq_ignore_ascii_case(name))
    };
    let (count, step) = [
        (FIRST_IS_KEY, 1, 1),
        (FIRST_TWO_ARE_KEYS, 2, 1),
        (ALL_ARE_KEYS, usize::MAX, 1),
        (EVERY_OTHER_IS_KEY, usize::MAX, 2),
    ]
    .into_iter()
    .find_map(|(names, count, step)| is_in(names).then_some((count, step)))
    .ok_or_else(|| {
        format!(
            "the command {:.40} cannot be held to key prefixes",
            String::from_utf8_lossy(name)
        )
    })?;
    let allowed = |key: &&Vec<u8>| {
        prefixes
            .iter()
            .any(|prefix| key.starts_with(prefix.as_bytes()))
    };
    match arguments
        .iter()
        .step_by(step)
        .take(count)
        .find(|key| !allowed(key))
    {
        Some(key) => Err(format!(
            "the key {:.100} has no prefix in this plugin's allow_redis",
            String::from_utf8_lossy(key)
        )),
        None => Ok(()),
    }
}

fn reply(value: Value) -> Result<Reply, String> {
    let (is_list, mut items) = (
        matches!(value, Value::Array(_) | Value::Set(_) | Value::Map(_)),
        Vec::new(),
    );
    if let Value::Int(number) = value {
        return Ok(Reply::Integer(number));
    }
    flatten(value, &mut items);
    if items
        .iter()
        .map(|item| 16 + item.as_ref().map_or(0, Vec::len))
        .sum::<usize>()
        > MAX_REPLY_BYTES
    {
        return Err(format!(
            "the reply is larger than {}",
            ByteSize(MAX_REPLY_BYTES as u64)
        ));
    }
    Ok(if is_list {
        Reply::Items(items)
    } else {
        items.pop().flatten().map_or(Reply::Nil, Reply::Bytes)
    })
}

fn flatten(value: Value, items: &mut Vec<Option<Vec<u8>>>) {
    match value {
        Value::Array(values) | Value::Set(values) => {
            values.into_iter().for_each(|value| flatten(value, items))
        }
        Value::Map(pairs) => pairs
            .into_iter()
            .flat_map(<[_; 2]>::from)
            .for_each(|value| flatten(value, items)),
        Value::BulkString(bytes) => items.push(Some(bytes)),
        other => items.push(
            redis::from_redis_value::<String>(other)
                .ok()
                .map(Into::into),
        ),
    }
}
