//! Each channel keeps its service's contract, against a stand-in that holds it to that.

mod chat;
mod digests;
mod others;

use base64::prelude::*;
use hmac::{Hmac, Mac};
use rig::*;

/// In every URL and key, and so in nothing that Andon shows.
const SECRET: &str = "SECs3cr3t";
/// Tries every way to mention, mark up or add a line, and is longer than any service takes.
fn hostile() -> String {
    let tricks = "<@u1> <!channel> <at user_id=\"all\"></at> @all [x](http://e.example) &amp; \r\nBcc: x@e.example\n";
    format!("{tricks}{}", "温度".repeat(5000))
}

fn hmac(key: &str, message: &str) -> String {
    let mac = Hmac::<sha2::Sha256>::new_from_slice(key.as_bytes())
        .unwrap()
        .chain_update(message);
    BASE64_STANDARD.encode(mac.finalize().into_bytes())
}

async fn host(channel: &str, config: &str) -> Rig {
    Rig::setup()
        .plugin("puppet", "puppet", "")
        .plugin(channel, channel, config)
        .start()
        .await
}

fn alarm(tenant: &str, text: &str, to: &[&str]) -> Value {
    scripted(
        "k",
        1,
        json!([{ "raise": { "name": "hot", "text": text, "to": to } }]),
    )
    .with("tenant", tenant)
}

/// Waits until the last message about the tenant's last alert has this outcome, and returns that send.
async fn until_send(rig: &Rig, tenant: &str, outcome: &str) -> Value {
    let mut send = Value::Null;
    until(&format!("the send for {tenant} is {outcome}"), async || {
        if let Some(alert) = rig
            .list(&format!("/v1/alerts?tenant={tenant}"))
            .await
            .last()
        {
            let alert = rig
                .get(&format!("/v1/alerts/{}", alert["id"]))
                .await
                .expect(200);
            send = alert["sends"].list().last().cloned().unwrap_or_default();
        }
        send["outcome"] == outcome
    })
    .await;
    send
}

async fn expect_no_secret(rig: &Rig, channel: &str) {
    let mut paths = vec![
        "/v1/status".to_owned(),
        format!("/v1/state?plugin={channel}"),
    ];
    for letter in rig.dead().await {
        paths.extend([
            format!("/v1/dead/{}", letter["id"]),
            format!("/v1/events/{}", letter["uid"].text()),
        ]);
    }
    paths.extend(
        rig.alerts("open")
            .await
            .iter()
            .map(|alert| format!("/v1/alerts/{}", alert["id"])),
    );
    for path in paths {
        let answer = rig.get(&path).await;
        assert!(
            answer.status == 200 && !answer.text.contains(SECRET),
            "{path}: {}",
            answer.text
        );
    }
    assert_eq!(rig.logged(SECRET), 0);
}
