//! The host's HTTP API, as tests use it.

use reqwest::{RequestBuilder, header::HeaderMap};
use serde_json::Value;

use crate::{DEADLINE, Json, Rig, until};

pub struct Answer {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
}

impl Answer {
    pub async fn to(request: RequestBuilder) -> Self {
        let response = request.timeout(DEADLINE).send().await.unwrap();
        Self {
            status: response.status().as_u16(),
            headers: response.headers().clone(),
            text: response.text().await.unwrap(),
        }
    }

    #[track_caller]
    pub fn expect(&self, status: u16) -> Value {
        assert_eq!(self.status, status, "{:.1000}", self.text);
        serde_json::from_str(&self.text).unwrap()
    }

    /// The text of a refusal with this status.
    #[track_caller]
    pub fn refusal(&self, status: u16) -> String {
        self.expect(status)["error"].text().to_owned()
    }
}

impl Rig {
    pub async fn get(&self, path: &str) -> Answer {
        Answer::to(self.http.get(format!("{}{path}", self.url))).await
    }

    pub async fn post(&self, path: &str, body: impl ToString) -> Answer {
        Answer::to(
            self.http
                .post(format!("{}{path}", self.url))
                .body(body.to_string()),
        )
        .await
    }

    /// Returns once the events are committed.
    pub async fn publish(&self, events: impl IntoIterator<Item = Value>) -> Value {
        self.post("/v1/events", Value::from_iter(events))
            .await
            .expect(202)
    }

    /// Sends one event, and returns each plugin's result.
    pub async fn results(&self, event: Value) -> Vec<Value> {
        self.post("/v1/events?wait=true", event).await.expect(200)["results"]
            .list()
            .to_vec()
    }

    /// Sends one event to one plugin, expects this outcome, and returns the reason.
    pub async fn expect(&self, outcome: &str, event: Value) -> String {
        let results = self.results(event).await;
        assert!(
            results.len() == 1 && results[0]["outcome"] == outcome,
            "expected {outcome}, and got {results:?}"
        );
        results[0]["reason"].as_str().unwrap_or_default().to_owned()
    }

    pub async fn status(&self) -> Value {
        self.get("/v1/status").await.expect(200)
    }

    /// Null if there is no such plugin.
    pub async fn plugin(&self, name: &str) -> Value {
        self.status().await["plugins"]
            .list()
            .iter()
            .find(|plugin| plugin["name"] == name)
            .cloned()
            .unwrap_or_default()
    }

    pub async fn until_plugin(&self, name: &str, field: &str, value: impl Into<Value>) {
        let value = value.into();
        until(&format!("{name} has {field} = {value}"), async || {
            self.plugin(name).await[field] == value
        })
        .await;
    }

    pub async fn until_status(&self, field: &str, value: impl Into<Value>) {
        let value = value.into();
        until(&format!("the status has {field} = {value}"), async || {
            self.status().await[field] == value
        })
        .await;
    }

    /// Waits until the link to the queue or exchange whose name ends so is in this state.
    pub async fn until_link(&self, role: &str, name: &str, state: &str) {
        let matches = |link: &Value| {
            link["role"] == role && link["name"].text().ends_with(name) && link["state"] == state
        };
        until(&format!("the link to {name} is {state}"), async || {
            self.status().await["broker"].list().iter().any(matches)
        })
        .await;
    }

    /// Every page of a list. `path` must have a query.
    pub async fn list(&self, path: &str) -> Vec<Value> {
        let mut items = Vec::new();
        self.each(path, |item| items.push(item)).await;
        items
    }

    pub async fn each(&self, path: &str, mut visit: impl FnMut(Value)) {
        let mut after = String::new();
        loop {
            let mut page = self.get(&format!("{path}{after}")).await.expect(200);
            page["items"]
                .as_array_mut()
                .unwrap()
                .drain(..)
                .for_each(&mut visit);
            let Some(next) = page["next"].as_str() else {
                return;
            };
            after = format!("&after={next}");
        }
    }

    pub async fn dead(&self) -> Vec<Value> {
        self.list("/v1/dead?limit=1000").await
    }

    pub async fn alerts(&self, status: &str) -> Vec<Value> {
        self.list(&format!("/v1/alerts?status={status}")).await
    }

    /// Waits until this many alerts have the status, and returns them.
    pub async fn until_alerts(&self, status: &str, count: usize) -> Vec<Value> {
        until(&format!("{count} alerts are {status}"), async || {
            self.alerts(status).await.len() == count
        })
        .await;
        self.alerts(status).await
    }

    /// Waits until nothing is waiting or scheduled.
    pub async fn until_quiet(&self) {
        let quiet = |status: Value| status["waiting"] == 0 && status["scheduled"] == 0;
        until("nothing is waiting or scheduled", async || {
            quiet(self.status().await)
        })
        .await;
    }

    /// One value of a plugin's state, or null.
    pub async fn state(&self, plugin: &str, key: &str, name: &str) -> Value {
        let items = self
            .list(&format!("/v1/state?plugin={plugin}&key={key}"))
            .await;
        items
            .into_iter()
            .find(|item| item["name"] == name)
            .map(|item| item["value"].clone())
            .unwrap_or_default()
    }

    pub async fn until_state(&self, plugin: &str, key: &str, name: &str, value: Value) {
        until(
            &format!("{plugin} has {name} = {value} for {key}"),
            async || self.state(plugin, key, name).await == value,
        )
        .await;
    }

    /// Waits until a counter has handled `keys * each` events, and expects each key's exactly once, in order, at the first attempt.
    pub async fn expect_counts(&self, plugin: &str, keys: u64, each: u64) {
        until(&format!("{plugin} has done {}", keys * each), async || {
            self.plugin(plugin).await["done"].number() >= keys * each
        })
        .await;
        let mut found = 0;
        self.each(&format!("/v1/state?plugin={plugin}&limit=10000"), |item| {
            let tally =
                ["count", "out_of_order", "retried"].map(|field| item["value"][field].number());
            assert_eq!(tally, [each, 0, 0], "{plugin}: {item}");
            found += 1;
        })
        .await;
        assert_eq!(found, keys, "the number of keys in {plugin}");
    }

    /// The names of the steps in an event's life.
    pub async fn steps(&self, event: &Value) -> Vec<String> {
        self.trace(event).await["steps"]
            .list()
            .iter()
            .map(|step| step["step"].text().to_owned())
            .collect()
    }

    pub async fn trace(&self, event: &Value) -> Value {
        self.get(&format!("/v1/events/{}", event["uid"].text()))
            .await
            .expect(200)
    }
}
