//! `andon status`

use anyhow::Result;
use reqwest::Method;

use super::{
    Client,
    output::{Table, print},
    plugins::print_plugins,
};

pub(super) async fn run(client: &Client) -> Result<()> {
    let report = client.report(client.request(Method::GET, &["status"]), |status| {
        let [service, waiting, dead, scheduled, outbox, duplicates, without_uid] =
            ["service", "waiting", "dead", "scheduled", "outbox", "duplicates", "without_uid"].map(|name| status.text(name));
        print(format_args!("{service}: {waiting} waiting, {dead} dead, {scheduled} scheduled, {outbox} in the outbox, {duplicates} duplicates dropped"))?;
        if without_uid != "0" {
            print(format_args!("{without_uid} events came without a uid, so a second delivery of one is not recognised"))?;
        }
        if status.raw("intake_stopped").is_some() {
            print(format_args!("INTAKE IS STOPPED: {}", status.text("intake_stopped")))?;
        }
        print("")?;
        print_plugins(&status.list("plugins")?)?;
        let links = status.list("broker")?;
        if !links.is_empty() {
            print("")?;
        }
        Table::new(&["role", "name", "state", "messages", "ready", "reason"]).print(&links)
    });
    report.await
}
