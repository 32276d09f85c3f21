//! `andon status`

use anyhow::Result;

use super::{
    client::Client,
    output::{Column, Table, cell, line, print},
    plugins::print_plugins,
};
use crate::api::types::{HostItem, LinkItem, Status};

const HOST_COLUMNS: &[Column<HostItem>] = &[
    ("NAME", |host| cell(&host.name)),
    ("PARTITIONS", |host| cell(&host.partitions)),
    ("DIFFERS", |host| cell(&differing_versions(host))),
    ("INTAKE STOPPED", |host| cell(&host.intake_stopped)),
];

const LINK_COLUMNS: &[Column<LinkItem>] = &[
    ("ROLE", |link| cell(&link.role)),
    ("NAME", |link| cell(&link.name)),
    ("STATE", |link| cell(&link.state)),
    ("MESSAGES", |link| cell(&link.messages)),
    ("READY", |link| cell(&link.ready)),
    ("REASON", |link| cell(&link.reason)),
];

pub(super) async fn run(client: &Client) -> Result<()> {
    client.report(client.get(&["status"]), print_status).await
}

fn print_status(status: Status) -> Result<()> {
    print_totals(&status)?;
    print_troubles(&status)?;
    print("")?;
    print_plugins(&status.plugins)?;

    let hosts = status.hosts.unwrap_or_default();
    print_section(HOST_COLUMNS, &hosts)?;
    let mut link_columns = LINK_COLUMNS.to_vec();
    if !hosts.is_empty() {
        link_columns.insert(0, ("HOST", |link| cell(&link.host)));
    }
    print_section(&link_columns, &status.broker.unwrap_or_default())
}

fn print_totals(status: &Status) -> Result<()> {
    print(format_args!(
        "{}: {} waiting, {} dead, {} scheduled, {} in the outbox, {} duplicates dropped",
        line(&status.service),
        status.waiting,
        status.dead,
        status.scheduled,
        status.outbox,
        status.duplicates,
    ))?;
    if status.without_uid != 0 {
        print(format_args!(
            "{} events came without a uid, so a second delivery of one is not recognised",
            status.without_uid
        ))?;
    }
    Ok(())
}

fn print_troubles(status: &Status) -> Result<()> {
    if let Some(reason) = &status.intake_stopped {
        print(format_args!("INTAKE IS STOPPED: {}", line(reason)))?;
    }
    for stall in &status.stalled {
        let on_host = match &stall.host {
            Some(host) => format!(" on {}", line(host)),
            None => String::new(),
        };
        print(format_args!(
            "STALLED{on_host} since {}: {}: {}",
            line(&stall.since),
            line(&stall.what),
            line(&stall.reason)
        ))?;
    }
    Ok(())
}

fn differing_versions(host: &HostItem) -> String {
    let each = host
        .differs
        .iter()
        .map(|(plugin, version)| format!("{plugin} {}", version.as_deref().unwrap_or("missing")));
    each.collect::<Vec<_>>().join(", ")
}

fn print_section<Row>(columns: &[Column<Row>], rows: &[Row]) -> Result<()> {
    if rows.is_empty() {
        return Ok(());
    }
    print("")?;
    Table::new(columns).print(rows)
}
