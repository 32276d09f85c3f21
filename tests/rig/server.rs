//! A server process on loopback, in a folder of its own, which never outlives the tests.

use std::{
    env,
    fs::{self, File},
    net::TcpStream,
    os::unix::{fs::PermissionsExt, process::CommandExt},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::Mutex,
    time::{Duration, Instant},
};

use rustix::process::{Pid, Signal, kill_process_group};
use tempfile::TempDir;

use crate::{DEADLINE, provided};

/// Follows a server's script. Standard input closes however the test process ends.
const SUPERVISE: &str = r#"
    read -r _
    setsid sh -c "kill -9 -$$; sleep 1; rm -rf \"\$PWD\""
"#;

const CERTIFY: &str = r#"
    key="-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
    openssl req -x509 $key -subj /CN=test-ca -keyout ca.key -out ca.pem &&
    openssl req -x509 $key -subj /CN=localhost -keyout server.key -out server.pem -CA ca.pem -CAkey ca.key \
        -addext subjectAltName=DNS:localhost,IP:127.0.0.1 -addext basicConstraints=CA:FALSE
"#;

pub struct Server {
    folder: TempDir,
    variables: Vec<(String, String)>,
    ports: Vec<u16>,
    process: Mutex<Option<Child>>,
}

impl Server {
    /// `installed` is the variable that names the folder whose `bin` has its programs.
    pub fn new(installed: &str, ports: &[u16]) -> Self {
        let folder = TempDir::with_prefix("andon-server-").unwrap();
        // Some servers refuse to run as root, and the user that they run as must get in.
        fs::set_permissions(&folder, fs::Permissions::from_mode(0o755)).unwrap();
        let path = format!(
            "{}/bin:{}",
            provided(installed).display(),
            env::var("PATH").unwrap()
        );
        let home = folder.path().display().to_string();
        let server = Self {
            folder,
            variables: Vec::new(),
            ports: ports.to_vec(),
            process: Mutex::default(),
        };
        server
            .with("PATH", path)
            .with("HOME", home)
            .with("LC_ALL", "C.UTF-8")
    }

    pub fn with(mut self, variable: &str, value: impl ToString) -> Self {
        self.variables
            .push((variable.to_owned(), value.to_string()));
        self
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Writes `server.pem` and `server.key` for loopback, and `ca.pem`, which vouches for them.
    pub fn certify(&self) {
        self.run(CERTIFY);
    }

    fn shell(&self, script: &str) -> Command {
        let mut command = Command::new("sh");
        command
            .args(["-c", script])
            .current_dir(&self.folder)
            .envs(self.variables.clone());
        command
    }

    /// Runs a shell command in the server's folder, and returns what it printed.
    pub fn run(&self, script: &str) -> String {
        let output = self.shell(script).output().unwrap();
        assert!(
            output.status.success(),
            "{script}: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        String::from_utf8_lossy(&output.stdout).into()
    }

    /// Starts the script in the background, and waits for nothing.
    pub fn spawn(&self, script: &str) {
        let output = File::create(self.path("output")).unwrap();
        let mut command = self.shell(&format!("{script} &\n{SUPERVISE}"));
        command
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(output.try_clone().unwrap())
            .stderr(output);
        *self.process.lock().unwrap() = Some(command.spawn().unwrap());
    }

    /// Blocks until every port takes connections.
    pub fn wait(&self) {
        let began = Instant::now();
        while !self.ports.iter().all(is_open) {
            assert!(
                began.elapsed() < DEADLINE,
                "it did not start:\n{}",
                fs::read_to_string(self.path("output")).unwrap()
            );
            std::thread::sleep(Duration::from_millis(50));
        }
    }

    pub fn start(&self, script: &str) {
        self.spawn(script);
        self.wait();
    }

    /// SIGKILL. Its data stays.
    pub fn kill(&self) {
        if let Some(mut child) = self.process.lock().unwrap().take() {
            kill_process_group(Pid::from_child(&child), Signal::KILL).unwrap();
            child.wait().unwrap();
            while self.ports.iter().any(is_open) {
                std::thread::sleep(Duration::from_millis(10));
            }
        }
    }
}

fn is_open(port: &u16) -> bool {
    TcpStream::connect(("127.0.0.1", *port)).is_ok()
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
    }
}
