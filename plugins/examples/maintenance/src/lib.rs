//! Counts each machine's cycles, and warns from when a service is due until someone records it.
//! The key is the machine.

use andon_sdk::prelude::*;

const CYCLED: EventId = EventId::new(1, 2);
const SERVICED: EventId = EventId::new(1, 3);

#[derive(Deserialize)]
struct Cycled {
    cycles: u64,
}

#[derive(Deserialize)]
struct Serviced {
    by: String,
}

fn on_cycled(cycled: Cycled, cx: &mut Context) -> Result {
    let cycles = cx.update("cycles", |cycles: &mut u64| *cycles += cycled.cycles)?;
    let interval = cx.setting("interval")?.unwrap_or(10_000);
    if cycles >= interval {
        cx.warning(
            "service-due",
            format!("{cycles} cycles since the last service"),
        );
    }
    Ok(())
}

fn on_serviced(service: Serviced, cx: &mut Context) -> Result {
    cx.delete("cycles");
    cx.clear_by("service-due", &service.by);
    Ok(())
}

handlers! { CYCLED => on_cycled, SERVICED => on_serviced }

#[test]
fn a_service_falls_due_and_starts_the_count_again() {
    let mut host = test::Host::new(plugin()).setting("interval", 100);
    let run = host
        .send(CYCLED, "press-17", json!({ "cycles": 99 }))
        .done();
    assert!(!run.is_open("service-due"));
    let run = host.send(CYCLED, "press-17", json!({ "cycles": 1 }));
    assert!(run.is_open("service-due"));
    let run = host
        .send(SERVICED, "press-17", json!({ "by": "night shift" }))
        .done();
    assert!(!run.is_open("service-due"));
    let run = host.send(CYCLED, "press-17", json!({ "cycles": 5 }));
    assert_eq!(run.state("cycles"), Some(5));
}
