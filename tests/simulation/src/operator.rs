//! What an operator does: at random while faults strike, and then to put things right.

use std::{rc::Rc, time::Duration};

use andon_engine::{Engine, ReplayAction, ReplayRequest, Store};
use andon_model::{AuditEntry, DeadFilter, Name, PluginCommand, PluginStatus, Rate, Switch};
use anyhow::Result;

use crate::{
    deployment::Release,
    scenario::{EMITTED, FOR_BOTH, ORDERS, PluginPlan, Scenario, chance, one_of},
    script::{ALERT_NAME, Behaviour},
    service::{Process, Service},
};

const LOOK_AGAIN_AFTER: Duration = Duration::from_millis(10);

#[derive(Debug)]
enum Action {
    Command {
        plugin: Name,
        command: PluginCommand,
    },
    Switch {
        switch: Switch,
        off: bool,
    },
    Replay {
        plugin: Option<Name>,
    },
    Discard {
        key: Option<Name>,
    },
}

/// Does one thing, at a random time. Several of these may overlap.
pub async fn act_once(service: Rc<Service>) {
    let scenario = &service.world.scenario;
    until_all_have_loaded(&service).await;
    service.world.clock.sleep_up_to(scenario.length).await;

    // Mostly the first, since it takes several actions on one plugin to come to a rollback.
    let plan = if chance(0.5) {
        scenario.plugins[0].clone()
    } else {
        one_of(&scenario.plugins)
    };
    let command = |command| Action::Command {
        plugin: plan.name.clone(),
        command,
    };
    let action = match fastrand::u8(..16) {
        0..5 => return deploy(&service, &plan.name, draw_release(scenario, &plan)),
        5 => command(PluginCommand::Pause),
        6 => command(PluginCommand::Resume),
        7 | 12 => command(PluginCommand::Rollback),
        8 => command(PluginCommand::Accept),
        9 | 10 => Action::Switch {
            switch: draw_switch(scenario),
            off: chance(0.7),
        },
        11 => Action::Discard {
            key: scenario.draw_key(),
        },
        _ => Action::Replay {
            plugin: chance(0.3).then(|| plan.name.clone()),
        },
    };
    let process = service.any_serving().await;
    carry_out(&service, &process, action).await;
}

/// Nothing is promised to a plugin that has never loaded and has no file.
async fn until_all_have_loaded(service: &Service) {
    let plugins = service.world.scenario.plugins.len();
    while service
        .any_serving()
        .await
        .store
        .plugins()
        .unwrap_or_default()
        .len()
        < plugins
    {
        service.world.clock.sleep(LOOK_AGAIN_AFTER).await;
    }
}

fn draw_release(scenario: &Scenario, plan: &PluginPlan) -> Release {
    let order = if scenario.order_may_change {
        one_of(&ORDERS)
    } else {
        plan.policy.order
    };
    match fastrand::u8(..10) {
        0 => Release::Corrupt,
        1 => Release::Missing,
        2 | 3 => Release::Loads(Behaviour::FailsAll, order),
        4..7 => Release::Loads(Behaviour::RejectsAll, order),
        _ => Release::Loads(Behaviour::Works, order),
    }
}

fn draw_switch(scenario: &Scenario) -> Switch {
    let tenant = fastrand::bool().then(|| scenario.draw_tenant());
    match one_of(&[Some(FOR_BOTH), Some(EMITTED), None]) {
        Some(id) => Switch::Event { tenant, id },
        None => Switch::Alert {
            tenant,
            name: ALERT_NAME.into(),
        },
    }
}

fn deploy(service: &Service, plugin: &Name, release: Release) {
    service
        .world
        .trace
        .note("deploy", format_args!("{plugin} {release:?}"));
    service
        .folder
        .send_modify(|folder| folder.put(plugin, release));
}

/// Undoes what would hold events up for ever, and no more, so that an engine that is stuck stays
/// stuck. Call it again and again, since a host may end before it has acted.
pub async fn put_right(service: &Service, process: &Process) -> Result<()> {
    for switch in process.store.switches()? {
        let action = match switch {
            Switch::Plugin(plugin) => Action::Command {
                plugin,
                command: PluginCommand::Resume,
            },
            switch => Action::Switch { switch, off: false },
        };
        carry_out(service, process, action).await;
    }

    let views = process.engine.plugins.views();
    for plan in &service.world.scenario.plugins {
        let is_refused = views[&plan.name].status == PluginStatus::Refused;
        if is_refused || !service.folder.borrow().has_file(&plan.name) {
            deploy(
                service,
                &plan.name,
                Release::Loads(Behaviour::Works, plan.policy.order),
            );
        }
    }

    if process.store.counts()?.dead_groups().next().is_some() {
        carry_out(service, process, Action::Replay { plugin: None }).await;
    }
    Ok(())
}

/// It may be refused, or cut short by a crash. Either way, every promise must hold.
async fn carry_out(service: &Service, process: &Process, action: Action) {
    let world = &service.world;
    let description = format!("{action:?} on {}", process.store.host_name());
    world.trace.note("operator", &description);
    if let Action::Switch { switch, off: true } = &action {
        world.ledger.lock().allow_switch(switch.clone());
    }
    let kind = match action {
        Action::Command {
            command: PluginCommand::Pause,
            ..
        } => "paused",
        Action::Command {
            command: PluginCommand::Rollback,
            ..
        } => "rolled back",
        _ => "operator done",
    };
    let audit = AuditEntry::new("operator", "", "", "", world.clock.wall_ms());
    match service
        .request(process, ask(process.engine.clone(), action, audit))
        .await
    {
        Some(Ok(())) => world.trace.note(kind, description),
        Some(Err(error)) => world
            .trace
            .note("operator refused", format_args!("{description}: {error:#}")),
        None => {}
    }
}

async fn ask(engine: Engine, action: Action, audit: AuditEntry) -> Result<()> {
    let (action, filter) = match action {
        Action::Command { plugin, command } => {
            return engine.plugins.command(&plugin, command, audit).await;
        }
        Action::Switch { switch, off } => {
            return engine.switches.set(switch, off, Some(audit)).await;
        }
        Action::Replay { plugin } => {
            let rate = Rate {
                interval: Duration::from_micros(one_of(&[200, 5000])),
            };
            (
                ReplayAction::Replay {
                    rate,
                    corrected: None,
                },
                DeadFilter {
                    plugin,
                    ..DeadFilter::default()
                },
            )
        }
        Action::Discard { key } => (
            ReplayAction::Discard,
            DeadFilter {
                key,
                ..DeadFilter::default()
            },
        ),
    };
    let request = ReplayRequest {
        action,
        filter,
        dry_run: false,
        audit,
    };
    engine.replayer.run(request, || false).await.map(drop)
}
