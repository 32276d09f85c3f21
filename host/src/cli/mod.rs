//! The `andon` command: one file for each verb.

mod alerts;
mod backup;
mod build;
mod check;
mod client;
mod dead;
mod dev;
mod events_file;
mod new;
mod output;
mod plugins;
mod run;
mod send;
mod state;
mod status;
mod store;
mod switch;
mod trace;
mod try_out;

use std::{io, path::PathBuf, process::ExitCode};

use anyhow::Result;
use clap::{Args, CommandFactory, Parser, Subcommand};

use self::client::Client;
use crate::config::Source;

/// Takes events from RabbitMQ or over HTTP, and calls the WebAssembly plugins that subscribe to them.
#[derive(Parser)]
#[command(name = "andon", version)]
struct Cli {
    #[command(subcommand)]
    verb: Verb,
    #[command(flatten)]
    options: Options,
}

#[derive(Args)]
#[command(next_help_heading = "Common options")]
struct Options {
    /// The config file [default: andon.toml, if there is one]
    #[arg(long, short, global = true, env = "ANDON_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// The running host [default: the config's `listen`]
    #[arg(long, global = true, env = "ANDON_URL", hide_env_values = true)]
    url: Option<String>,
    /// A token for the running host [default: the config's, unless --url is given]
    #[arg(long, global = true, env = "ANDON_TOKEN", hide_env_values = true)]
    token: Option<String>,
    /// Print reports as JSON
    #[arg(long, global = true)]
    json: bool,
}

/// For the audit list.
#[derive(Args, serde::Serialize)]
struct Note {
    /// Who asks, for the record
    #[arg(long, global = true, env = "USER")]
    by: Option<String>,
    /// Why, for the record
    #[arg(long, global = true, default_value = "", hide_default_value = true)]
    why: String,
}

#[derive(Subcommand)]
enum Verb {
    /// Make a plugin's project, with a test
    New(new::New),
    /// Build a plugin, and put it into the plugins folder
    Build(build::Build),
    /// Run the host, build a plugin whenever it is saved, and show each outcome
    Dev(build::Build),
    /// Run events through one plugin, with no host or store
    Try(try_out::Try),
    /// Run the host
    Run(run::Run),
    /// Check the config and every plugin, with no host running
    Check,
    /// Send one event, or a file of them
    Send(send::Send),
    /// Show what the host is doing
    Status,
    /// List plugins, and pause, resume, roll back or retire one
    Plugins(plugins::Plugins),
    /// List, show, replay and discard dead letters
    #[command(subcommand)]
    Dead(dead::Dead),
    /// Show one event's whole life
    Trace(trace::Trace),
    /// Show a plugin's state
    State(state::State),
    /// List, show and clear alerts
    Alerts(alerts::Alerts),
    /// Turn an event ID off, or mute an alert name
    Switch(switch::Switch),
    /// List who has replayed, discarded, rolled back, cleared or switched what, newest first
    Audit {
        /// Show at most this many
        #[arg(long)]
        limit: Option<usize>,
    },
    /// Copy the store, while the host runs or not
    Backup(backup::Backup),
    /// Move the store to PostgreSQL
    #[command(subcommand)]
    Store(store::Store),
    /// Print the script that completes these commands in a shell
    Completions { shell: clap_complete::Shell },
}

pub fn main() -> ExitCode {
    crate::allocator::tune();
    let Cli { verb, options } = Cli::parse();
    let result = tokio::runtime::Runtime::new()
        .map_err(Into::into)
        .and_then(|runtime| {
            let result = runtime.block_on(verb.run(&options));
            // Plugin threads still use it, and a compile that nobody needs any more may be running.
            std::mem::forget(runtime);
            result
        });
    match result {
        Err(error)
            if error
                .downcast_ref::<io::Error>()
                .is_none_or(|error| error.kind() != io::ErrorKind::BrokenPipe) =>
        {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}

impl Verb {
    async fn run(self, options: &Options) -> Result<()> {
        match self {
            Self::New(new) => new.run(),
            Self::Build(build) => build.run(options).await,
            Self::Dev(build) => dev::run(build, options).await,
            Self::Try(trial) => trial.run(options).await,
            Self::Run(run) => run.run(options.source(), options.json).await,
            Self::Check => check::run(options).await,
            Self::Send(send) => send.run(&Client::new(options)?).await,
            Self::Status => status::run(&Client::new(options)?).await,
            Self::Plugins(plugins) => plugins.run(&Client::new(options)?).await,
            Self::Dead(dead) => dead.run(&Client::new(options)?).await,
            Self::Trace(trace) => trace.run(&Client::new(options)?).await,
            Self::State(state) => state.run(&Client::new(options)?).await,
            Self::Alerts(alerts) => alerts.run(&Client::new(options)?).await,
            Self::Switch(switch) => switch.run(&Client::new(options)?).await,
            Self::Audit { limit } => {
                let columns = ["at", "by", "action", "subject", "count", "why"];
                Client::new(options)?
                    .list("audit", &(), limit, &columns, "nothing has been done")
                    .await
            }
            Self::Backup(backup) => backup.run(options),
            Self::Store(store) => store.run(options).await,
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "andon", &mut script);
                output::print(String::from_utf8(script)?)
            }
        }
    }
}

impl Options {
    fn source(&self) -> Source {
        Source(self.config.clone())
    }
}
