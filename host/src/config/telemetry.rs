//! `[telemetry]`: where spans go.

use std::collections::HashMap;

use anyhow::{Context, Result, ensure};
use reqwest::Url;
use serde::Deserialize;

const TRACES_PATH: &str = "/v1/traces";

#[derive(Clone, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Telemetry {
    otlp: Option<String>,
    pub headers: HashMap<String, String>,
    /// The share that is traced of the events that come with no trace context.
    pub sample: f64,
}

impl Default for Telemetry {
    fn default() -> Self {
        Self { otlp: None, headers: HashMap::new(), sample: 1.0 }
    }
}

impl Telemetry {
    pub fn traces_url(&self) -> Result<Option<Url>> {
        ensure!((0.0..=1.0).contains(&self.sample), "telemetry.sample is a share, from 0 to 1");
        let url = |base: &String| {
            let url = Url::parse(&format!("{}{TRACES_PATH}", base.trim_end_matches('/').trim_end_matches(TRACES_PATH)));
            let url = url.ok().filter(|url| matches!(url.scheme(), "http" | "https"));
            url.context("telemetry.otlp is a collector's HTTP address, such as http://127.0.0.1:4318")
        };
        self.otlp.as_ref().map(url).transpose()
    }
}
