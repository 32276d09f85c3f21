//! Welcomes a new user once, a while after their last change to their profile. The key is the user.

use andon_sdk::prelude::*;

const EVICTED: EventId = EventId::new(6, 2);

#[derive(Serialize, Deserialize)]
struct Profile {
    name: String,
    email: String,
}

fn on_evicted(profile: Profile, cx: &mut Context) -> Result {
    if cx.get("welcomed")? != Some(true) {
        cx.set_timer("welcome", Duration::from_secs(cx.setting("after_seconds")?.unwrap_or(600)), &profile)?;
    }
    Ok(())
}

fn on_welcome(Profile { name, email }: Profile, cx: &mut Context) -> Result {
    cx.mail(&Mail { to: vec![email], subject: format!("Welcome, {name}"), text: "Your account is ready.".to_owned() })?;
    cx.set("welcomed", &true)
}

handlers! { EVICTED => on_evicted, Timer("welcome") => on_welcome }

#[test]
fn a_user_is_welcomed_once_at_their_latest_address() {
    let (mut host, mut sent) = (test::Host::new(plugin()), Vec::new());
    for (email, minutes) in [("typo@office.example", 1), ("user@office.example", 60), ("later@office.example", 60)] {
        host.send(EVICTED, "7", json!({ "name": "user 7", "email": email })).done();
        sent.extend(host.advance(Duration::from_mins(minutes)).iter().map(|run| run.mails()[0].to.concat()));
    }
    assert_eq!(sent, ["user@office.example"]);
}
