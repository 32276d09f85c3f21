//! `andon check`

use std::{collections::BTreeSet, sync::Arc};

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::{
    Options,
    output::{print, print_rows},
};
use crate::{
    broker::Broker,
    config::Config,
    event::now_ms,
    printable::Printable,
    reload::{Folder, load_file},
    sandbox::Sandbox,
};

const TICKS_SHOWN: usize = 5;

pub(super) async fn run(options: &Options) -> Result<()> {
    let config = options.source().load()?;
    Broker::check(&config)?;
    let mut folder = Folder::new(config.plugins_dir.clone());
    folder.scan()?;
    let sandbox = Arc::new(Sandbox::new(config.limits.memory.0 as usize, None)?);

    let (mut items, mut rows, mut refused) = (Vec::new(), Vec::new(), 0);
    for name in folder.plugins(&config).collect::<BTreeSet<_>>() {
        let wanted = folder.wanted(&name, &config);
        let file = wanted.file_name.clone();
        let (item, verdict) = match load_file(name.clone(), wanted, sandbox.clone()).await {
            Ok(plugin) => {
                let (version, label) = (plugin.grants.code.version.to_string(), &plugin.label);
                let subscriptions: Vec<_> = plugin
                    .subscriptions
                    .iter()
                    .map(ToString::to_string)
                    .collect();
                let verdict = format!(
                    "ok: version {version} ({label}), subscribed to {}",
                    subscriptions.join(" ")
                );
                (
                    json!({ "name": name, "version": version, "label": label, "subscriptions": subscriptions }),
                    verdict,
                )
            }
            Err(error) => {
                refused += 1;
                (
                    json!({ "name": name, "error": format!("{error:#}") }),
                    format!("{file} is refused: {error:#}"),
                )
            }
        };
        items.push(item);
        rows.push(
            [name.as_str(), &verdict]
                .map(|text| Printable(text).to_string())
                .into(),
        );
    }

    if options.json {
        print(
            json!({ "ok": refused == 0, "plugins": items, "schedules": schedules_as_json(&config) }),
        )?;
    } else if rows.is_empty() {
        print(format_args!(
            "the config is ok, and {} holds no plugins",
            config.plugins_dir.display()
        ))?;
    } else {
        print_rows(rows)?;
    }
    if !options.json {
        print_schedules(&config)?;
    }
    ensure!(
        refused == 0,
        "{refused} of {} plugins would be refused",
        items.len()
    );
    Ok(())
}

fn schedules_as_json(config: &Config) -> Value {
    let schedules = config.schedules.iter().map(|(name, schedule)| {
        let ticks = schedule.ticks_after(now_ms()).take(TICKS_SHOWN);
        let next: Vec<_> = ticks
            .map(|tick| tick.strftime("%Y-%m-%dT%H:%M:%S%:z").to_string())
            .collect();
        json!({ "name": name, "next": next })
    });
    schedules.collect()
}

fn print_schedules(config: &Config) -> Result<()> {
    for (name, schedule) in &config.schedules {
        print(format_args!(
            "\nthe schedule {} ({}) ticks next at",
            Printable(name),
            Printable(&schedule.when)
        ))?;
        for tick in schedule.ticks_after(now_ms()).take(TICKS_SHOWN) {
            print(tick.strftime("  %a %Y-%m-%d %H:%M:%S %:z"))?;
        }
    }
    Ok(())
}
