//! Finds the machines that are due for maintenance, and warns of each until the work is recorded.
//!
//! An alert belongs to its event's key, so the scan emits one event for each machine.

use andon_sdk::prelude::*;

const SCAN: EventId = EventId::new(3, 1);
const DUE: EventId = EventId::new(3, 2);
const PAGE_ROWS: u32 = 1000;
const DUE_MACHINES: &str = "SELECT code, next_service FROM machines WHERE plant = ? AND next_service <= CURRENT_DATE";

#[derive(Serialize, Deserialize)]
struct Machine {
    code: String,
    next_service: String,
}

/// The data is the last machine of the page before, if there was one.
fn on_scan(after: Option<String>, cx: &mut Context) -> Result {
    let page = format!("{DUE_MACHINES} AND code > ? ORDER BY code LIMIT {PAGE_ROWS}");
    let due: Vec<Machine> = cx.sql("mes").query(&page, (cx.tenant(), after.unwrap_or_default()))?;
    for machine in &due {
        cx.send(Outgoing::new(DUE, machine)?.key(&machine.code));
    }
    due.get(PAGE_ROWS as usize - 1).map_or(Ok(()), |last| cx.emit(SCAN, &last.code))
}

fn on_due(machine: Machine, cx: &mut Context) -> Result {
    cx.warning("service-due", format!("due since {}", machine.next_service));
    Ok(())
}

fn on_recheck(alert: AlertReport, cx: &mut Context) -> Result {
    if cx.sql("mes").query::<Machine>(&format!("{DUE_MACHINES} AND code = ?"), (cx.tenant(), cx.key()))?.is_empty() {
        cx.clear(&alert.name);
    }
    Ok(())
}

handlers! { SCAN => on_scan, DUE => on_due, Recheck("service-due") => on_recheck }

#[test]
fn a_scan_emits_an_event_for_each_machine() {
    let due = |_: &test::Statement| Ok(sql::Rows::of([json!({ "code": "press-17", "next_service": "2027-01-01" })]));
    assert_eq!(test::Host::new(plugin()).sql(due).send(SCAN, "", ()).emits()[0].key.as_deref(), Some("press-17"));
}
