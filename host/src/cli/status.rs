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
        for stall in status.list("stalled")? {
            let host = stall.raw("host").map(|_| format!(" on {}", stall.text("host"))).unwrap_or_default();
            let [since, what, reason] = ["since", "what", "reason"].map(|name| stall.text(name));
            print(format_args!("STALLED{host} since {since}: {what}: {reason}"))?;
        }
        print("")?;
        print_plugins(&status.list("plugins")?)?;
        let (hosts, links) = (status.list("hosts")?, status.list("broker")?);
        let link_columns = ["host", "role", "name", "state", "messages", "ready", "reason"];
        let tables = [
            (&hosts, &["name", "partitions", "differs", "intake_stopped"][..]),
            (&links, &link_columns[usize::from(hosts.is_empty())..]),
        ];
        let mut tables = tables.into_iter().filter(|(rows, _)| !rows.is_empty());
        tables.try_for_each(|(rows, columns)| print("").and_then(|()| Table::new(columns).print(rows)))
    });
    report.await
}
