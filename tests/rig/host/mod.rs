//! One `andon run`, in a folder of its own.

mod api;

use std::{
    fs::{self, File},
    io::Write,
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
    sync::Mutex,
};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

pub use self::api::Answer;
use crate::{Json, SqlServer, free_port, on_postgres, provided, until, wasm};

/// What a host starts with.
#[derive(Clone, Default)]
pub struct Setup {
    plugins: Vec<(String, Vec<u8>)>,
    config: String,
    shell: String,
    /// The `store` of the config, if the test chooses it.
    store: Option<String>,
}

impl Setup {
    /// Whatever `ANDON_TEST_STORE` says.
    pub fn on_sqlite(self) -> Self {
        self.on("data")
    }

    pub fn on(self, store: &str) -> Self {
        Self {
            store: Some(store.to_owned()),
            ..self
        }
    }

    /// Installs the built guest or example `file` as the plugin `name`, with the body of its `[plugins]` table.
    pub fn plugin(self, name: &str, file: &str, config: &str) -> Self {
        self.file(name, wasm::built(file))
            .config(&format!("[plugins.{name}]\n{config}"))
    }

    pub fn file(mut self, name: &str, bytes: Vec<u8>) -> Self {
        self.plugins.push((name.to_owned(), bytes));
        self
    }

    /// Top-level keys must come first.
    pub fn config(mut self, toml: &str) -> Self {
        self.config.extend([toml, "\n"]);
        self
    }

    /// Shell commands to run before the host, such as `ulimit`.
    pub fn under(self, shell: &str) -> Self {
        Self {
            shell: shell.to_owned(),
            ..self
        }
    }

    /// Writes the folder, and starts nothing.
    pub fn lay_out(self) -> Rig {
        let (folder, port) = (TempDir::with_prefix("andon-test-").unwrap(), free_port());
        let http = reqwest::Client::builder()
            .no_proxy()
            .tls_certs_only([])
            .build()
            .unwrap();
        let rig = Rig {
            folder,
            url: format!("http://127.0.0.1:{port}"),
            port,
            http,
            store: self
                .store
                .or_else(|| on_postgres().then(|| SqlServer::postgres().store_url())),
            shell: self.shell,
            process: Mutex::default(),
        };
        fs::create_dir(rig.path("plugins")).unwrap();
        rig.write_config(&self.config);
        self.plugins
            .iter()
            .for_each(|(name, bytes)| rig.install(name, bytes));
        rig
    }

    pub async fn start(self) -> Rig {
        let rig = self.lay_out();
        rig.start().await;
        rig
    }
}

pub struct Rig {
    folder: TempDir,
    pub url: String,
    pub port: u16,
    pub http: reqwest::Client,
    pub store: Option<String>,
    shell: String,
    process: Mutex<Option<Child>>,
}

/// What a command printed.
pub struct Output {
    pub success: bool,
    pub stdout: String,
    pub stderr: String,
}

impl From<std::process::Output> for Output {
    fn from(output: std::process::Output) -> Self {
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self {
            success: output.status.success(),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }
}

impl Output {
    #[track_caller]
    pub fn ok(self) -> String {
        assert!(
            self.success,
            "the command failed: {}{}",
            self.stdout, self.stderr
        );
        self.stdout
    }

    #[track_caller]
    pub fn error(self) -> String {
        assert!(!self.success, "the command succeeded: {}", self.stdout);
        self.stdout + &self.stderr
    }
}

impl Rig {
    pub fn setup() -> Setup {
        Setup::default()
    }

    /// A host with one built guest, under its own name.
    pub async fn with(guest: &str, config: &str) -> Self {
        Self::setup().plugin(guest, guest, config).start().await
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn plugin_path(&self, name: &str) -> PathBuf {
        self.path(format!("plugins/{name}.wasm"))
    }

    pub fn write_config(&self, toml: &str) {
        let store = self
            .store
            .as_ref()
            .map(|store| format!("store = {store:?}\n"))
            .unwrap_or_default();
        fs::write(
            self.path("andon.toml"),
            format!("listen = \"127.0.0.1:{}\"\n{store}{toml}", self.port),
        )
        .unwrap();
    }

    /// Edits the config, and waits until the host has applied it.
    pub async fn edit_config(&self, from: &str, to: &str) {
        let (text, applied) = (
            fs::read_to_string(self.path("andon.toml")).unwrap(),
            self.logged("is applied"),
        );
        crate::assert_has(&text, from);
        fs::write(self.path("andon.toml"), text.replace(from, to)).unwrap();
        until("the config is applied", async || {
            self.logged("is applied") > applied
        })
        .await;
    }

    /// Saves a plugin's file by rename.
    pub fn install(&self, name: &str, bytes: &[u8]) {
        fs::write(self.path("plugins/.partial"), bytes).unwrap();
        fs::rename(self.path("plugins/.partial"), self.plugin_path(name)).unwrap();
    }

    /// Installs a file, and waits until another version serves. Returns that version.
    pub async fn replace(&self, name: &str, bytes: &[u8]) -> String {
        let before = self.plugin(name).await["version"].clone();
        self.install(name, bytes);
        until("the new version serves", async || {
            self.plugin(name).await["version"] != before
        })
        .await;
        self.plugin(name).await["version"].text().to_owned()
    }

    pub fn spawn(&self) {
        let log = File::options()
            .create(true)
            .append(true)
            .open(self.path("log"))
            .unwrap();
        let mut command = Command::new("sh");
        command
            .args(["-c", &format!("{}\nexec \"$0\" run", self.shell)])
            .arg(provided("ANDON_TEST_BIN"));
        let child = command
            .current_dir(self.folder.path())
            .stdin(Stdio::null())
            .stderr(log)
            .spawn()
            .unwrap();
        assert!(
            self.process.lock().unwrap().replace(child).is_none(),
            "the host is already running"
        );
    }

    /// Returns once the plugins are loaded.
    pub async fn start(&self) {
        let starts = self.logged("ready;");
        self.spawn();
        until("the host is ready", async || {
            assert!(self.exit_status().is_none(), "the host has exited");
            self.logged("ready;") > starts
        })
        .await;
    }

    fn exit_status(&self) -> Option<ExitStatus> {
        self.process
            .lock()
            .unwrap()
            .as_mut()
            .expect("a host")
            .try_wait()
            .unwrap()
    }

    pub fn pid(&self) -> Pid {
        Pid::from_child(self.process.lock().unwrap().as_ref().expect("a host"))
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(self.pid(), signal).unwrap();
    }

    pub fn kill(&self) {
        if let Some(mut child) = self.process.lock().unwrap().take() {
            child.kill().unwrap();
            child.wait().unwrap();
        }
    }

    /// Sends SIGTERM, and expects a clean exit.
    pub async fn stop(&self) {
        self.signal(Signal::TERM);
        until("the host has exited", async || self.exit_status().is_some()).await;
        assert!(
            self.exit_status().unwrap().success(),
            "the host did not stop cleanly"
        );
        self.kill();
    }

    pub async fn crash_and_restart(&self) {
        assert!(self.exit_status().is_none(), "the host died by itself");
        self.kill();
        self.start().await;
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.path("log")).unwrap_or_default()).into()
    }

    /// How often the log has said this.
    pub fn logged(&self, text: &str) -> usize {
        self.log().matches(text).count()
    }

    pub async fn until_logged(&self, text: &str) {
        until(&format!("the log says {text:?}"), async || {
            self.logged(text) > 0
        })
        .await;
    }

    /// Resident memory now, and at its peak.
    pub fn memory_mib(&self) -> (u64, u64) {
        let status =
            fs::read_to_string(format!("/proc/{}/status", self.pid().as_raw_nonzero())).unwrap();
        let mib = |name| {
            status
                .split_whitespace()
                .skip_while(|word| *word != name)
                .nth(1)
                .unwrap()
                .parse::<u64>()
                .unwrap()
                / 1024
        };
        (mib("VmRSS:"), mib("VmHWM:"))
    }

    pub async fn cli(&self, arguments: &[&str]) -> Output {
        self.cli_with_input(arguments, b"").await
    }

    pub async fn cli_with_input(&self, arguments: &[&str], input: &[u8]) -> Output {
        let mut stdin = tempfile::NamedTempFile::new().unwrap();
        stdin.write_all(input).unwrap();
        let mut command = tokio::process::Command::new(provided("ANDON_TEST_BIN"));
        command
            .args(arguments)
            .current_dir(self.folder.path())
            .stdin(stdin.reopen().unwrap())
            .kill_on_drop(true);
        command.env("XDG_CACHE_HOME", self.path("cache"));
        tokio::time::timeout(crate::DEADLINE, command.output())
            .await
            .expect("the command ends")
            .unwrap()
            .into()
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        self.process.clear_poison();
        self.kill();
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            eprintln!(
                "--- the end of the host's log ---\n{}",
                lines[lines.len().saturating_sub(20)..].join("\n")
            );
        }
    }
}
