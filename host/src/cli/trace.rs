//! `andon trace`

use anyhow::Result;
use clap::Args;
use reqwest::Method;

use super::{
    Client,
    output::{Fields, print, print_rows},
};
use crate::printable::Printable;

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
            .request(Method::GET, &["events", &self.uid])
            .query(&[("tenant", &self.tenant)]);
        let report = client.report(request, |trace| {
            let events: Vec<&serde_json::value::RawValue> =
                serde_json::from_str(trace.raw("events").unwrap_or("[]"))?;
            events
                .iter()
                .try_for_each(|event| print(Printable(event.get())))?;
            let row = |step: &Fields| {
                Ok(vec![
                    step.text("at"),
                    step.text("step"),
                    step.text("plugin"),
                    detail(step)?,
                ])
            };
            print_rows(
                trace
                    .list("steps")?
                    .iter()
                    .map(row)
                    .collect::<Result<Vec<_>>>()?,
            )?;
            trace.list("dead")?.iter().try_for_each(|letter| {
                print(format_args!("it is dead letter {} now", letter.text("id")))
            })
        });
        report.await
    }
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
    let parts = labelled
        .into_iter()
        .filter(|(name, _)| !step.text(name).is_empty())
        .map(|(name, label)| format!("{label}{}", step.text(name)));
    let emitted = step.list("emitted")?.into_iter().map(|event| {
        format!(
            "emitted {} as {}",
            event.text("event_id"),
            event.text("uid")
        )
    });
    Ok(parts.chain(emitted).collect::<Vec<_>>().join(", "))
}
