//! `redis`: commands whose keys all begin with a prefix in `allow_redis`.
//!
//! Only commands that name every key they touch are known here. Scripts, scans, transactions and
//! blocking commands are not among them.

use bytesize::ByteSize;
use redis::{Cmd, Value};

use super::Guest;
use crate::bindings::redis::{Error, Host, Reply};

const MAX_REPLY_BYTES: usize = 8 << 20;

const FIRST_IS_KEY: &str = "\
    APPEND BITCOUNT DECR DECRBY EXPIRE EXPIREAT GET GETBIT GETDEL GETEX GETRANGE GETSET HDEL \
    HEXISTS HGET HGETALL HINCRBY HINCRBYFLOAT HKEYS HLEN HMGET HMSET HSCAN HSET HSETNX HVALS \
    INCR INCRBY INCRBYFLOAT LINDEX LINSERT LLEN LPOP LPOS LPUSH LRANGE LREM LSET LTRIM PERSIST \
    PEXPIRE PEXPIREAT PFADD PSETEX PTTL PUBLISH RPOP RPUSH SADD SCARD SET SETBIT SETEX SETNX \
    SISMEMBER SMEMBERS SMISMEMBER SPOP SRANDMEMBER SREM SSCAN STRLEN TTL TYPE XADD XDEL XLEN \
    XRANGE XREVRANGE XTRIM ZADD ZCARD ZCOUNT ZINCRBY ZPOPMAX ZPOPMIN ZRANGE ZRANGEBYSCORE ZRANK \
    ZREM ZREMRANGEBYRANK ZREMRANGEBYSCORE ZREVRANGE ZREVRANGEBYSCORE ZREVRANK ZSCAN ZSCORE";
const FIRST_TWO_ARE_KEYS: &str = "LMOVE RENAME RENAMENX RPOPLPUSH SMOVE";
const ALL_ARE_KEYS: &str = "\
    DEL EXISTS MGET PFCOUNT PFMERGE SDIFF SDIFFSTORE SINTER SINTERSTORE SUNION SUNIONSTORE TOUCH \
    UNLINK";
const EVERY_OTHER_IS_KEY: &str = "MSET MSETNX";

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
        let Some((grant, connection)) = granted else {
            return Ok(Err(Error::Denied(format!(
                "{server:.100} is not in this plugin's allow_redis"
            ))));
        };
        if let Err(why) = check(&words, &grant.prefixes) {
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
    let (key_count, stride) = if is_in(FIRST_IS_KEY) {
        (1, 1)
    } else if is_in(FIRST_TWO_ARE_KEYS) {
        (2, 1)
    } else if is_in(ALL_ARE_KEYS) {
        (usize::MAX, 1)
    } else if is_in(EVERY_OTHER_IS_KEY) {
        (usize::MAX, 2)
    } else {
        let name = String::from_utf8_lossy(name);
        return Err(format!(
            "the command {name:.40} cannot be held to key prefixes"
        ));
    };
    let is_allowed = |key: &[u8]| {
        prefixes
            .iter()
            .any(|prefix| key.starts_with(prefix.as_bytes()))
    };
    let mut keys = arguments.iter().step_by(stride).take(key_count);
    match keys.find(|key| !is_allowed(key)) {
        Some(key) => Err(format!(
            "the key {:.100} has no prefix in this plugin's allow_redis",
            String::from_utf8_lossy(key)
        )),
        None => Ok(()),
    }
}

fn reply(value: Value) -> Result<Reply, String> {
    if let Value::Int(number) = value {
        return Ok(Reply::Integer(number));
    }
    let is_list = matches!(value, Value::Array(_) | Value::Set(_) | Value::Map(_));
    let mut items = Vec::new();
    flatten(value, &mut items);
    let bytes: usize = items
        .iter()
        .map(|item| 16 + item.as_ref().map_or(0, Vec::len))
        .sum();
    if bytes > MAX_REPLY_BYTES {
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
