//! Welcomes a new user once, a while after their last change to their profile. The key is the user.

use andon_sdk::prelude::*;

const EVICTED: EventId = EventId::new(6, 2);

#[derive(Serialize, Deserialize)]
struct Profile {
    name: String,
    email: String,
}

fn on_evicted(profile: Profile, cx: &mut Context) -> Result {
    let welcomed = cx.get("welcomed")?.unwrap_or(false);
    if welcomed {
        return Ok(());
    }
    // Each change replaces the timer, so the mail goes to the latest address.
    let delay_seconds = cx.setting("after_seconds")?.unwrap_or(600);
    cx.set_timer("welcome", Duration::from_secs(delay_seconds), &profile)
}

fn on_welcome(Profile { name, email }: Profile, cx: &mut Context) -> Result {
    cx.mail(&Mail {
        to: vec![email],
        subject: format!("Welcome, {name}"),
        text: "Your account is ready.".to_owned(),
    })?;
    cx.set("welcomed", &true)
}

handlers! { EVICTED => on_evicted, Timer("welcome") => on_welcome }

#[test]
fn a_user_is_welcomed_once_at_their_latest_address() {
    let mut host = test::Host::new(plugin());
    let changes = [
        ("typo@office.example", 1),
        ("user@office.example", 60),
        ("later@office.example", 60),
    ];
    let mut sent = Vec::new();
    for (email, wait_minutes) in changes {
        let profile = json!({ "name": "user 7", "email": email });
        host.send(EVICTED, "7", profile).done();
        for run in host.advance(Duration::from_mins(wait_minutes)) {
            sent.extend(run.mails()[0].to.clone());
        }
    }
    assert_eq!(sent, ["user@office.example"]);
}
