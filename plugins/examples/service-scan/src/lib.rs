//! Finds the machines that are due for maintenance, and warns of each until the work is recorded.
//!
//! An alert belongs to its event's key, so the scan emits one event for each machine.

use andon_sdk::prelude::*;

const SCAN: EventId = EventId::new(3, 1);
const DUE: EventId = EventId::new(3, 2);
const PAGE_ROWS: usize = 1000;
const DUE_MACHINES: &str = "SELECT code, next_service FROM machines \
    WHERE plant = ? AND next_service <= CURRENT_DATE";

#[derive(Serialize, Deserialize)]
struct Machine {
    code: String,
    next_service: String,
}

/// Scans one page of machines. `after` is the code of the last machine on the previous page, and is
/// `None` for the first page.
fn on_scan(after: Option<String>, cx: &mut Context) -> Result {
    let after = after.unwrap_or_default();
    let select = format!("{DUE_MACHINES} AND code > ? ORDER BY code LIMIT {PAGE_ROWS}");
    let page: Vec<Machine> = cx.sql("mes").query(&select, (cx.tenant(), after))?;
    for machine in &page {
        cx.send(Outgoing::new(DUE, machine)?.key(&machine.code));
    }
    // A full page may not be the last. The next page is an event of its own, so that each call
    // stays within its limits however many machines there are.
    if let Some(last) = page.get(PAGE_ROWS - 1) {
        cx.emit(SCAN, &last.code)?;
    }
    Ok(())
}

fn on_due(machine: Machine, cx: &mut Context) -> Result {
    cx.warning("service-due", format!("due since {}", machine.next_service));
    Ok(())
}

fn on_recheck(alert: AlertReport, cx: &mut Context) -> Result {
    let select = format!("{DUE_MACHINES} AND code = ?");
    let still_due: Vec<Machine> = cx.sql("mes").query(&select, (cx.tenant(), cx.key()))?;
    if still_due.is_empty() {
        cx.clear(&alert.name);
    }
    Ok(())
}

handlers! { SCAN => on_scan, DUE => on_due, Recheck("service-due") => on_recheck }

#[test]
fn a_scan_emits_an_event_for_each_machine() {
    let database = |_: &test::Statement| {
        let machine = json!({ "code": "press-17", "next_service": "2027-01-01" });
        Ok(sql::Rows::of([machine]))
    };
    let mut host = test::Host::new(plugin()).sql(database);
    let run = host.send(SCAN, "", ());
    assert_eq!(run.emits()[0].key.as_deref(), Some("press-17"));
}
