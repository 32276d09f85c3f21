//! `andon dev`

use std::path::Path;

use anyhow::Result;
use futures_util::future::join_all;

use super::{
    build::{Build, install},
    options::Options,
    run::{LogFormat, set_up_process},
};
use crate::{
    author::{Project, Sources},
    host,
};

/// Each call's outcome, and all that plugins log.
const LOG: &str = "andon=info,andon_engine::dispatch=debug,andon_sandbox::log=debug";

pub(super) async fn run(build: Build, options: &Options) -> Result<()> {
    let plugins_dir = options.source().load()?.plugins_dir;
    let projects = build.projects()?;
    set_up_process(LOG, LogFormat::Text)?;
    let mut watched = Vec::new();
    for project in &projects {
        // The sources are noted first, so that a save during the build is not missed.
        watched.push((project, Sources::new(&project.folder)));
        rebuild(project, &plugins_dir).await;
    }
    let watch = join_all(watched.into_iter().map(async |(project, mut sources)| {
        loop {
            sources.saved().await;
            rebuild(project, &plugins_dir).await;
        }
    }));
    tokio::select! {
        result = host::run(options.source(), false) => result,
        _ = watch => Ok(()),
    }
}

async fn rebuild(project: &Project, plugins_dir: &Path) {
    tracing::info!("building {}", project.name);
    match install(project, plugins_dir).await {
        Ok((_, version)) => tracing::info!("built {}, version {version}", project.name),
        Err(error) => tracing::error!("{error:#}; save a file to try again"),
    }
}
