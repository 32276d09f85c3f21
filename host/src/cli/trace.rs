//! `andon trace`

use andon_model::{EventId, Name, Printable};
use anyhow::Result;
use clap::Args;

use super::{
    client::Client,
    output::{line, print, print_rows},
};
use crate::api::types::{self, StepItem, TraceQuery};

#[derive(Args)]
pub(super) struct Trace {
    uid: String,
    /// Only the event in this tenant
    #[arg(long)]
    tenant: Option<Name>,
}

impl Trace {
    pub(super) async fn run(self, client: &Client) -> Result<()> {
        let request = client.get(&["events", &self.uid]).query(&TraceQuery {
            tenant: self.tenant,
        });
        client.report(request, print_trace).await
    }
}

fn print_trace(trace: types::Trace) -> Result<()> {
    for event in &trace.events {
        print(Printable(event.0.get()))?;
    }
    let row = |step: &StepItem| {
        vec![
            line(&step.at),
            line(&step.step),
            line(&step.plugin),
            detail(step),
        ]
    };
    print_rows(trace.steps.iter().map(row))?;
    for letter in &trace.dead {
        print(format_args!("it is dead letter {} now", letter.id))?;
    }
    Ok(())
}

fn detail(step: &StepItem) -> String {
    let labelled = [
        ("from ", line(&step.source)),
        ("to ", line(&step.destination)),
        ("dead letter ", line(&step.id)),
        ("attempt ", line(&step.attempt)),
        ("version ", line(&step.version)),
        ("", line(&step.cause)),
        ("", line(&step.reason)),
        ("due at ", line(&step.until)),
        ("by ", line(&step.by)),
        ("because: ", line(&step.why)),
        ("corrected as ", line(&step.corrected_as)),
    ];
    let mut parts = Vec::new();
    for (label, value) in labelled {
        if !value.is_empty() {
            parts.push(format!("{label}{value}"));
        }
    }
    for event in step.emitted.iter().flatten() {
        parts.push(format!(
            "emitted {} as {}",
            EventId(event.event_id),
            line(&event.uid)
        ));
    }
    parts.join(", ")
}
