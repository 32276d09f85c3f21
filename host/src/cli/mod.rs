//! The `andon` command: one file for each verb.

mod alerts;
mod audit;
mod backup;
mod build;
mod check;
mod client;
mod dead;
mod dev;
mod events_file;
mod new;
mod options;
mod output;
mod plugins;
mod run;
mod sandbox;
mod send;
mod state;
mod status;
mod store;
mod switch;
mod trace;
mod try_out;
mod try_report;

use std::{io, process::ExitCode};

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};

use self::{client::Client, options::Options};

/// Takes events from RabbitMQ or over HTTP, and calls the WebAssembly plugins that subscribe to
/// them.
#[derive(Parser)]
#[command(name = "andon", version)]
struct Cli {
    #[command(subcommand)]
    verb: Verb,
    #[command(flatten)]
    options: Options,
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
    match run_to_end(verb, &options) {
        // A reader that has seen enough, as `head` does, is no failure.
        Err(error) if !is_broken_pipe(&error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}

fn run_to_end(verb: Verb, options: &Options) -> Result<()> {
    let runtime = tokio::runtime::Runtime::new()?;
    let result = runtime.block_on(verb.run(options));
    // The runtime is not dropped. Plugin threads still use it, and dropping it would wait for any
    // compile that is running, which nobody needs any more.
    std::mem::forget(runtime);
    result
}

fn is_broken_pipe(error: &anyhow::Error) -> bool {
    error
        .downcast_ref::<io::Error>()
        .is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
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
            Self::Audit { limit } => audit::run(limit, &Client::new(options)?).await,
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
