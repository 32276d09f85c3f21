//! `andon check`

use std::collections::BTreeSet;

use andon_amqp::Broker;
use andon_engine::{Plugin, PluginInfo};
use andon_model::{Name, Printable, now_ms};
use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::{
    options::Options,
    output::{print, print_rows},
    sandbox,
};
use crate::{
    config::Config,
    plugin_folder::{Folder, load_file},
};

const TICKS_SHOWN: usize = 5;

/// One plugin's file, and what came of loading it.
struct Checked {
    name: Name,
    file_name: String,
    loaded: Result<Described>,
}

struct Described {
    version: String,
    label: String,
    subscriptions: Vec<String>,
}

pub(super) async fn run(options: &Options) -> Result<()> {
    let config = options.source().load()?;
    if let Some(broker) = &config.broker {
        Broker::check(broker, &config.service, config.catalogue())?;
    }
    let plugins = check_plugins(&config).await?;
    let refused = plugins
        .iter()
        .filter(|plugin| plugin.loaded.is_err())
        .count();

    if options.json {
        let items: Vec<_> = plugins.iter().map(Checked::as_json).collect();
        let schedules = schedules_as_json(&config);
        print(json!({ "ok": refused == 0, "plugins": items, "schedules": schedules }))?;
    } else {
        if plugins.is_empty() {
            print(format_args!(
                "the config is ok, and {} holds no plugins",
                config.plugins_dir.display()
            ))?;
        }
        print_rows(plugins.iter().map(Checked::as_row))?;
        print_schedules(&config)?;
    }
    ensure!(
        refused == 0,
        "{refused} of {} plugins would be refused",
        plugins.len()
    );
    Ok(())
}

async fn check_plugins(config: &Config) -> Result<Vec<Checked>> {
    let mut folder = Folder::new(config.plugins_dir.clone());
    folder.scan()?;
    let sandbox = sandbox::open(config, None)?;
    let mut plugins = Vec::new();
    for name in folder.plugins(config).collect::<BTreeSet<_>>() {
        let wanted = folder.wanted(&name, config);
        let file_name = wanted.file_name.clone();
        let loaded = load_file(name.clone(), wanted, sandbox.clone()).await;
        let loaded = loaded.map(|plugin| Described::from(plugin.info()));
        plugins.push(Checked {
            name,
            file_name,
            loaded,
        });
    }
    Ok(plugins)
}

impl From<&PluginInfo> for Described {
    fn from(info: &PluginInfo) -> Self {
        Self {
            version: info.version.to_string(),
            label: info.label.clone(),
            subscriptions: info.subscriptions.iter().map(ToString::to_string).collect(),
        }
    }
}

impl Checked {
    fn as_json(&self) -> Value {
        match &self.loaded {
            Ok(plugin) => json!({
                "name": self.name,
                "version": plugin.version,
                "label": plugin.label,
                "subscriptions": plugin.subscriptions,
            }),
            Err(error) => json!({ "name": self.name, "error": format!("{error:#}") }),
        }
    }

    fn as_row(&self) -> Vec<String> {
        let finding = match &self.loaded {
            Ok(Described {
                version,
                label,
                subscriptions,
            }) => {
                format!(
                    "ok: version {version} ({label}), subscribed to {}",
                    subscriptions.join(" ")
                )
            }
            Err(error) => format!("{} is refused: {error:#}", self.file_name),
        };
        vec![
            Printable(&self.name).to_string(),
            Printable(&finding).to_string(),
        ]
    }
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
