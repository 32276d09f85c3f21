//! `andon build`

use std::{
    fs::{self, Permissions},
    io::Write,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use andon_model::Version;
use anyhow::{Context, Result};
use clap::Args;

use super::{options::Options, output::print};
use crate::author::Project;

#[derive(Args)]
pub(super) struct Build {
    /// The plugins' projects
    #[arg(default_value = ".", value_name = "FOLDER")]
    pub folders: Vec<PathBuf>,
}

impl Build {
    pub(super) fn projects(&self) -> Result<Vec<Project>> {
        self.folders
            .iter()
            .map(|folder| Project::open(folder))
            .collect()
    }

    pub(super) async fn run(self, options: &Options) -> Result<()> {
        let plugins_dir = options.source().load()?.plugins_dir;
        for project in self.projects()? {
            let (file, version) = install(&project, &plugins_dir).await?;
            if options.json {
                let version = version.to_string();
                print(
                    serde_json::json!({ "name": project.name, "file": file, "version": version }),
                )?;
            } else {
                print(format_args!("built {}, version {version}", file.display()))?;
            }
        }
        Ok(())
    }
}

/// Builds the project into the plugins folder, and returns its file there.
pub(super) async fn install(project: &Project, plugins_dir: &Path) -> Result<(PathBuf, Version)> {
    let wasm = project
        .build()
        .await
        .with_context(|| format!("{} did not build", project.name))?;
    let file = plugins_dir.join(format!("{}.wasm", project.name));
    write_atomically(plugins_dir, &file, &wasm)
        .with_context(|| format!("cannot write {}", file.display()))?;
    Ok((file, Version::of(&wasm)))
}

/// The file appears whole or not at all, so that a running host never loads half of it.
fn write_atomically(folder: &Path, file: &Path, bytes: &[u8]) -> Result<()> {
    fs::create_dir_all(folder)?;
    // A temporary file is private by default, and the host may run as another user.
    let mut partial = tempfile::Builder::new()
        .permissions(Permissions::from_mode(0o666))
        .tempfile_in(folder)?;
    partial.write_all(bytes)?;
    partial.persist(file)?;
    Ok(())
}
