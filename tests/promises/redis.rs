//! A plugin reaches only the Redis keys that it is granted.

use rig::*;

#[tokio::test]
async fn commands_are_held_to_their_prefixes_and_outlast_a_restart() {
    let redis = Redis::started();
    let setup = Rig::setup().config(&format!("redis.cache.url = {:?}", redis.url));
    let rig = setup
        .plugin(
            "clerk",
            "clerk",
            "allow_redis.cache = [\"a:\", \"b:\"]\nretry = []",
        )
        .start()
        .await;
    let run = |command: &str| {
        scripted(
            "k",
            0,
            json!([{ "redis": command.split(' ').collect::<Vec<_>>() }]),
        )
    };
    redis.command(&["SET", "secret", "kept"]);

    for (command, answer) in [
        ("mset a:1 温\r\nFLUSHALL b:1 2", "OK"),
        ("GET a:1", "温\r\nFLUSHALL"),
        ("INCR b:1", "3"),
        ("GET a:2", "Reply::Nil"),
    ] {
        rig.expect("done", run(command)).await;
        assert_eq!(rig.state("clerk", "k", "answer").await, answer);
    }
    for (command, why) in [
        ("GET secret", "the key secret has no prefix"),
        ("DEL a:1 secret", "the key secret has no prefix"),
        ("MSET a:1 1 secret 2", "the key secret has no prefix"),
        ("RENAME a:1 secret", "the key secret has no prefix"),
        ("FLUSHALL", "FLUSHALL cannot be held to key prefixes"),
        ("EVAL x 0", "cannot be held"),
        ("SORT a:1 GET secret", "cannot be held"),
        ("LPOP a:1", "WRONGTYPE"),
    ] {
        assert_has(&rig.expect("dead", run(command)).await, why);
    }
    assert_eq!(redis.command(&["GET", "secret"]).unwrap(), "kept");

    redis.server.kill();
    rig.expect("dead", run("GET a:1")).await;
    redis.start();
    until("it has connected again", async || {
        rig.results(run("GET a:1")).await[0]["outcome"] == "done"
    })
    .await;
    assert_eq!(rig.logged(PASSWORD), 0);
}

#[tokio::test]
async fn after_a_failover_commands_go_to_the_new_primary() {
    let (old, new) = (Redis::started(), Redis::started());
    let name = Forwarder::to(old.port).await;
    let setup = Rig::setup().config(&format!(
        "redis.cache.url = \"redis://:{PASSWORD}@{}\"",
        name.address
    ));
    let rig = setup
        .plugin("clerk", "clerk", "allow_redis.cache = [\"a:\"]\nretry = []")
        .start()
        .await;
    let count = || scripted("k", 0, json!([{ "redis": ["INCR", "a:count"] }]));
    rig.expect("done", count()).await;

    name.point_at(new.port);
    old.command(&["REPLICAOF", "127.0.0.1", &new.port.to_string()]);
    rig.expect("done", count()).await;
    rig.expect("done", count()).await;
    assert_eq!(new.command(&["GET", "a:count"]).unwrap(), "2");
}
