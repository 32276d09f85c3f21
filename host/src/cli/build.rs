//! `andon build`

use std::{
    fs::{self, Permissions},
    io::Write,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use clap::Args;

use super::{Options, output::print};
use crate::{author::Project, store::Version};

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
            match options.json {
                true => print(
                    serde_json::json!({ "name": project.name, "file": file, "version": version.to_string() }),
                ),
                false => print(format_args!("built {}, version {version}", file.display())),
            }?;
        }
        Ok(())
    }
}

/// The file appears whole or not at all.
pub(super) async fn install(project: &Project, plugins_dir: &Path) -> Result<(PathBuf, Version)> {
    let wasm = project
        .build()
        .await
        .with_context(|| format!("{} did not build", project.name))?;
    let file = plugins_dir.join(format!("{}.wasm", project.name));
    let write = || -> Result<()> {
        fs::create_dir_all(plugins_dir)?;
        // The host may run as another user.
        let mut partial = tempfile::Builder::new()
            .permissions(Permissions::from_mode(0o666))
            .tempfile_in(plugins_dir)?;
        partial.write_all(&wasm)?;
        partial.persist(&file)?;
        Ok(())
    };
    write().with_context(|| format!("cannot write {}", file.display()))?;
    Ok((file, Version::of(&wasm)))
}
