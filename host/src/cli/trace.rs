//! `andon trace`

use andon_model::Printable;
use anyhow::Result;
use clap::Args;
use serde_json::value::RawValue;

use super::{
    client::Client,
    output::{Fields, print, print_rows},
};

#[derive(Args)]
pub(super) struct Trace {
    uid: String,
    /// Only the event in this tenant
    #[arg(long)]
    tenant: Option<String>,
}

impl Trace {
    pub(super) async fn run(self, client: &Client) -> Result<()> {
        let request = client
            .get(&["events", &self.uid])
            .query(&[("tenant", &self.tenant)]);
        client.report(request, print_trace).await
    }
}

fn print_trace(trace: Fields) -> Result<()> {
    let events: Vec<&RawValue> = serde_json::from_str(trace.raw("events").unwrap_or("[]"))?;
    for event in events {
        print(Printable(event.get()))?;
    }
    let mut rows = Vec::new();
    for step in trace.list("steps")? {
        rows.push(vec![
            step.text("at"),
            step.text("step"),
            step.text("plugin"),
            detail(&step)?,
        ]);
    }
    print_rows(rows)?;
    for letter in trace.list("dead")? {
        print(format_args!("it is dead letter {} now", letter.text("id")))?;
    }
    Ok(())
}

fn detail(step: &Fields) -> Result<String> {
    let labelled = [
        ("source", "from "),
        ("destination", "to "),
        ("id", "dead letter "),
        ("attempt", "attempt "),
        ("version", "version "),
        ("cause", ""),
        ("reason", ""),
        ("until", "due at "),
        ("by", "by "),
        ("why", "because: "),
        ("corrected_as", "corrected as "),
    ];
    let mut parts = Vec::new();
    for (name, label) in labelled {
        let value = step.text(name);
        if !value.is_empty() {
            parts.push(format!("{label}{value}"));
        }
    }
    for event in step.list("emitted")? {
        parts.push(format!(
            "emitted {} as {}",
            event.text("event_id"),
            event.text("uid")
        ));
    }
    Ok(parts.join(", "))
}
