//! `andon status`

use anyhow::Result;

use super::{
    client::Client,
    output::{Column, Fields, Table, print},
    plugins::print_plugins,
};

pub(super) async fn run(client: &Client) -> Result<()> {
    client.report(client.get(&["status"]), print_status).await
}

fn print_status(status: Fields) -> Result<()> {
    print_totals(&status)?;
    print_troubles(&status)?;
    print("")?;
    print_plugins(&status.list("plugins")?)?;

    let hosts = status.list("hosts")?;
    print_section(&["name", "partitions", "differs", "intake_stopped"], &hosts)?;
    let mut link_columns = vec!["role", "name", "state", "messages", "ready", "reason"];
    if !hosts.is_empty() {
        link_columns.insert(0, "host");
    }
    print_section(&link_columns, &status.list("broker")?)
}

fn print_totals(status: &Fields) -> Result<()> {
    print(format_args!(
        "{}: {} waiting, {} dead, {} scheduled, {} in the outbox, {} duplicates dropped",
        status.text("service"),
        status.text("waiting"),
        status.text("dead"),
        status.text("scheduled"),
        status.text("outbox"),
        status.text("duplicates"),
    ))?;
    let without_uid = status.text("without_uid");
    if without_uid != "0" {
        print(format_args!(
            "{without_uid} events came without a uid, so a second delivery of one is not recognised"
        ))?;
    }
    Ok(())
}

fn print_troubles(status: &Fields) -> Result<()> {
    if status.has("intake_stopped") {
        print(format_args!(
            "INTAKE IS STOPPED: {}",
            status.text("intake_stopped")
        ))?;
    }
    for stall in status.list("stalled")? {
        let on_host = if stall.has("host") {
            format!(" on {}", stall.text("host"))
        } else {
            String::new()
        };
        let [since, what, reason] = ["since", "what", "reason"].map(|name| stall.text(name));
        print(format_args!(
            "STALLED{on_host} since {since}: {what}: {reason}"
        ))?;
    }
    Ok(())
}

fn print_section(columns: &[Column], rows: &[Fields]) -> Result<()> {
    if rows.is_empty() {
        return Ok(());
    }
    print("")?;
    Table::new(columns).print(rows)
}
