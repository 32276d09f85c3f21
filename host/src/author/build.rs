//! Runs a project's toolchain. One that is missing gets the command that installs it.

use std::{
    env, fs,
    io::{self, ErrorKind},
    path::{Path, PathBuf},
    process::Stdio,
};

use anyhow::{Context, Result, anyhow, ensure};
use serde::Deserialize;
use tokio::process::Command;

use super::project::{Language, Project};

const TARGET: &str = "wasm32-unknown-unknown";

/// One of cargo's messages.
#[derive(Deserialize)]
struct Artifact {
    manifest_path: PathBuf,
    filenames: Vec<PathBuf>,
}

impl Project {
    /// Returns the plugin's bytes. What the tools have to say goes to standard error.
    pub async fn build(&self) -> Result<Vec<u8>> {
        let scratch = tempfile::tempdir()?;
        let built = scratch.path().join("plugin.wasm");
        let path = match self.language {
            Language::Rust => self.build_rust().await?,
            Language::Python => {
                self.build_python(&built).await?;
                built
            }
            Language::Js => {
                self.build_js(&built).await?;
                built
            }
        };
        fs::read(&path).with_context(|| format!("cannot read {}", path.display()))
    }

    async fn build_python(&self, output: &Path) -> Result<()> {
        let mut command = self.tool(".venv/bin", "componentize-py");
        command.args(["--quiet", "--wit-path", "wit", "--world", "plugin"]);
        command.args(["componentize", "andon.component"]);
        command.arg("--output").arg(output).stdout(io::stderr());
        // The packages of the project's virtual environment are built in, whether or not it is
        // active.
        let venv = self.folder.join(".venv");
        if venv.exists() {
            command.env("VIRTUAL_ENV", venv);
        }
        run(command, "pip install componentize-py==0.25.1").await?;
        Ok(())
    }

    async fn build_js(&self, output: &Path) -> Result<()> {
        let mut command = self.tool("node_modules/.bin", "jco");
        command.args(["componentize", "component.js"]);
        command.args(["--bundle", "--bundle-config", "andon/bundle.js"]);
        command.args(["--wit", "wit", "--world-name", "plugin"]);
        command.args(["--disable", "http", "fetch-event"]);
        command.arg("--out").arg(output);
        run(command, "npm install").await?;
        Ok(())
    }

    /// The project's own copy, or else the one on the path.
    fn tool(&self, folder: &str, name: &str) -> Command {
        let own = self.folder.join(folder).join(name);
        self.command(if own.exists() {
            own.as_path()
        } else {
            Path::new(name)
        })
    }

    fn command(&self, program: &Path) -> Command {
        let mut command = Command::new(program);
        command
            .current_dir(&self.folder)
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .kill_on_drop(true);
        command
    }

    async fn build_rust(&self) -> Result<PathBuf> {
        const GET_RUST: &str = "curl --proto '=https' -sSf https://sh.rustup.rs | sh";
        let mut rustc = self.command(env::var_os("RUSTC").unwrap_or("rustc".into()).as_ref());
        rustc.args(["--print", "target-libdir", "--target", TARGET]);
        ensure!(
            Path::new(run(rustc, GET_RUST).await?.trim_end()).exists(),
            "this Rust cannot build for WebAssembly; install the target with: rustup target add {TARGET}"
        );

        let mut cargo = self.command("cargo".as_ref());
        cargo.args([
            "build",
            "--release",
            "--target",
            TARGET,
            "--message-format",
            "json-render-diagnostics",
        ]);
        let messages = run(cargo, GET_RUST).await?;
        let artifacts = messages
            .lines()
            .filter_map(|line| serde_json::from_str::<Artifact>(line).ok());
        let own =
            artifacts.filter(|artifact| artifact.manifest_path.parent() == Some(&self.folder));
        let mut files = own.flat_map(|artifact| artifact.filenames);
        files
            .find(|file| file.extension().is_some_and(|extension| extension == "wasm"))
            .context("cargo built no .wasm file: put crate-type = [\"cdylib\"] under [lib] in Cargo.toml")
    }
}

/// Returns what it printed.
async fn run(mut command: Command, install: &str) -> Result<String> {
    let program = Path::new(command.as_std().get_program());
    let name = program
        .file_name()
        .unwrap_or_default()
        .display()
        .to_string();
    let child = command.spawn().map_err(|error| match error.kind() {
        ErrorKind::NotFound => anyhow!("{name} is not installed; install it with: {install}"),
        _ => anyhow!("cannot run {name}: {error}"),
    })?;
    let output = child.wait_with_output().await?;
    ensure!(output.status.success(), "{name} failed");
    Ok(String::from_utf8_lossy(&output.stdout).into())
}
