//! An empty folder, and a shell in it with every language's toolchain and an `andon` on its path.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Stdio,
};

use tempfile::TempDir;
use tokio::process::Command;

use crate::{Output, provided, read_source};

pub struct Desk {
    folder: TempDir,
    path: String,
}

impl Default for Desk {
    fn default() -> Self {
        Self::with_andon_in(provided("ANDON_TEST_BIN").parent().unwrap())
    }
}

impl Desk {
    pub fn with_andon_in(bin: &Path) -> Self {
        let (node, python) = (provided("ANDON_TEST_NODE"), provided("ANDON_TEST_PYTHON"));
        let tools = [
            bin.to_owned(),
            provided("ANDON_TEST_RUST").join("bin"),
            python.parent().unwrap().to_owned(),
            node.join("bin"),
            node.join("tools/node_modules/.bin"),
            provided("ANDON_TEST_PROMTOOL"),
        ];
        let path = tools
            .iter()
            .rev()
            .fold(env::var("PATH").unwrap(), |path, tool| {
                format!("{}:{path}", tool.display())
            });
        Self {
            folder: TempDir::with_prefix("andon-desk-").unwrap(),
            path,
        }
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn shell(&self, script: &str) -> Command {
        let mut command = Command::new("bash");
        command
            .args(["-ec", script])
            .current_dir(&self.folder)
            .stdin(Stdio::null())
            .kill_on_drop(true);
        // One target folder for every run, so that the SDK's dependencies are built once.
        command.env("PATH", &self.path).env(
            "CARGO_TARGET_DIR",
            provided("ANDON_TEST_PLUGINS").with_file_name("desk"),
        );
        command.env(
            "NODE_PATH",
            provided("ANDON_TEST_NODE").join("tools/node_modules"),
        );
        command
            .env("REPOSITORY", crate::repository())
            .env_remove("RUSTC")
            .env_remove("CARGO");
        command
    }

    pub async fn run(&self, script: &str) -> Output {
        self.shell(script).output().await.unwrap().into()
    }

    /// Builds the plugin in `tests/tours`, as its author would.
    pub async fn tour(language: &str) -> Vec<u8> {
        let (desk, file) = (
            Self::default(),
            if language == "js" {
                "plugin.js"
            } else {
                "plugin.py"
            },
        );
        desk.run(&format!("andon new tour --lang {language}"))
            .await
            .ok();
        fs::write(
            desk.path("tour").join(file),
            read_source(&format!("tests/tours/{file}")),
        )
        .unwrap();
        desk.run("andon build tour").await.ok();
        fs::read(desk.path("plugins/tour.wasm")).unwrap()
    }
}
