//! Several hosts on one PostgreSQL store.

use std::ops::Deref;

use futures_util::future::join_all;

use crate::{Json, Rig, Setup, Value, until};

pub struct Service(pub Vec<Rig>);

impl Setup {
    /// Each host gets a folder of its own with this in it.
    pub async fn hosts(self, count: usize, store: &str) -> Service {
        let service =
            Service(join_all(vec![self.on(store); count].into_iter().map(Setup::start)).await);
        service.until_balanced().await;
        service
    }
}

impl Deref for Service {
    type Target = [Rig];

    fn deref(&self) -> &[Rig] {
        &self.0
    }
}

impl Service {
    /// Waits until every host answers, and sees them all with even shares.
    pub async fn until_balanced(&self) {
        for rig in &self.0 {
            until("the hosts have even shares", async || {
                let Ok(answer) = rig.http.get(format!("{}/v1/status", rig.url)).send().await else {
                    return false;
                };
                let status: Value = answer.json().await.unwrap_or_default();
                let hosts = status["hosts"].as_array().cloned().unwrap_or_default();
                let shares: Vec<_> = hosts
                    .iter()
                    .map(|host| host["partitions"].number())
                    .collect();
                shares.len() == self.len()
                    && shares.iter().sum::<u64>() == 64
                    && shares.iter().all(|share| *share >= 64 / self.len() as u64)
                    && status["intake_stopped"].is_null()
            })
            .await;
        }
    }
}

impl Rig {
    /// The calls that this host itself has done since it started.
    pub async fn own_calls(&self, plugin: &str) -> u64 {
        let (page, series) = (
            self.get("/metrics").await.text,
            format!("andon_calls_total{{plugin={plugin:?},outcome=\"done\"}} "),
        );
        page.lines()
            .find_map(|line| line.strip_prefix(&series))
            .unwrap()
            .parse()
            .unwrap()
    }
}
