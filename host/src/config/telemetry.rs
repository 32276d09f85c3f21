//! `[telemetry]`: where spans go.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use reqwest::{
    Url,
    header::{HeaderMap, HeaderName, HeaderValue},
};
use serde::Deserialize;

const TRACES_PATH: &str = "/v1/traces";

#[derive(Clone, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Telemetry {
    otlp: Option<String>,
    headers: BTreeMap<String, String>,
    /// The share that is traced of the events that come with no trace context.
    pub sample: f64,
}

impl Default for Telemetry {
    fn default() -> Self {
        Self {
            otlp: None,
            headers: BTreeMap::new(),
            sample: 1.0,
        }
    }
}

impl Telemetry {
    pub fn traces_url(&self) -> Result<Option<Url>> {
        ensure!(
            (0.0..=1.0).contains(&self.sample),
            "telemetry.sample is a share, from 0 to 1"
        );
        let url = |base: &String| {
            let url = Url::parse(&format!(
                "{}{TRACES_PATH}",
                base.trim_end_matches('/').trim_end_matches(TRACES_PATH)
            ));
            let url = url
                .ok()
                .filter(|url| matches!(url.scheme(), "http" | "https"));
            url.context(
                "telemetry.otlp is a collector's HTTP address, such as http://127.0.0.1:4318",
            )
        };
        self.otlp.as_ref().map(url).transpose()
    }

    pub fn headers(&self) -> Result<HeaderMap> {
        let mut headers = HeaderMap::new();
        for (name, value) in &self.headers {
            // A name that is not valid may be a whole `name: value` line, so it is not quoted.
            let name = HeaderName::try_from(name).context("telemetry.headers")?;
            let mut value = HeaderValue::try_from(value).ok().with_context(|| {
                format!("telemetry.headers.{name} holds a line break or a control character")
            })?;
            value.set_sensitive(true);
            headers.insert(name, value);
        }
        Ok(headers)
    }
}
