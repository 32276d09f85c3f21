//! A real RabbitMQ on free loopback ports, which never outlives the tests.

use std::{
    env,
    fs::{self, File},
    net::TcpStream,
    os::unix::process::CommandExt,
    path::PathBuf,
    process::{Child, Command, Stdio},
    sync::{LazyLock, Mutex},
    time::{Duration, Instant},
};

use rustix::process::{Pid, Signal, kill_process_group};
use tempfile::TempDir;

use crate::{DEADLINE, free_port, provided};

/// Runs the broker until its standard input closes, as it does however the test process ends.
const SUPERVISE: &str = r#"
    epmd -port "$ERL_EPMD_PORT" -address 127.0.0.1 &
    rabbitmq-server &
    read -r _
    setsid sh -c "kill -9 -$$; sleep 1; rm -rf \"\$PWD\""
"#;

const CERTIFY: &str = r#"
    key="-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
    openssl req -x509 $key -subj /CN=test-ca -keyout ca.key -out ca.pem &&
    openssl req -x509 $key -subj /CN=localhost -keyout server.key -out server.pem -CA ca.pem -CAkey ca.key \
        -addext subjectAltName=DNS:localhost,IP:127.0.0.1 -addext basicConstraints=CA:FALSE
"#;

pub struct Rabbit {
    folder: TempDir,
    pub port: u16,
    pub tls_port: u16,
    epmd_port: u16,
    cluster_port: u16,
    process: Mutex<Option<Child>>,
}

impl Rabbit {
    /// For the tests that leave the broker itself alone.
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<Rabbit> = LazyLock::new(Rabbit::started);
        &SHARED
    }

    pub fn started() -> Self {
        let rabbit = Self::stopped();
        rabbit.start();
        rabbit
    }

    pub fn stopped() -> Self {
        let [port, tls_port, epmd_port, cluster_port] = [(); 4].map(|()| free_port());
        let folder = TempDir::with_prefix("andon-rabbit-").unwrap();
        let rabbit = Self { folder, port, tls_port, epmd_port, cluster_port, process: Mutex::default() };
        let home = rabbit.folder.path().display();
        let config = format!(
            "listeners.tcp.default = 127.0.0.1:{port}
             listeners.ssl.default = 127.0.0.1:{tls_port}
             ssl_options.certfile = {home}/server.pem
             ssl_options.keyfile = {home}/server.key
             ssl_options.verify = verify_none
             distribution.listener.interface = 127.0.0.1
            "
        );
        fs::write(
            rabbit.folder.path().join("rabbitmq.conf"),
            config.lines().map(str::trim).collect::<Vec<_>>().join("\n"),
        )
        .unwrap();
        fs::write(rabbit.folder.path().join("enabled_plugins"), "[].").unwrap();
        rabbit.run(CERTIFY);
        rabbit
    }

    pub fn url(&self) -> String {
        format!("amqp://127.0.0.1:{}", self.port)
    }

    pub fn ca_file(&self) -> PathBuf {
        self.folder.path().join("ca.pem")
    }

    fn shell(&self, script: &str) -> Command {
        let home = self.folder.path();
        let mut command = Command::new("sh");
        command
            .args(["-c", script])
            .current_dir(home)
            .env("PATH", format!("{}/bin:{}", provided("ANDON_TEST_RABBITMQ").display(), env::var("PATH").unwrap()))
            .env("HOME", home)
            .env("LC_ALL", "C.UTF-8")
            .env("ERL_EPMD_PORT", self.epmd_port.to_string())
            .env("ERL_EPMD_ADDRESS", "127.0.0.1")
            .env("RABBITMQ_NODENAME", "rabbit@localhost")
            .env("RABBITMQ_DIST_PORT", self.cluster_port.to_string())
            .env("RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS", "+sbwt none +sbwtdcpu none +sbwtdio none")
            .env("RABBITMQ_CONFIG_FILE", home.join("rabbitmq.conf"))
            .env("RABBITMQ_ENABLED_PLUGINS_FILE", home.join("enabled_plugins"))
            .env("RABBITMQ_MNESIA_BASE", home.join("data"))
            .env("RABBITMQ_LOG_BASE", home.join("logs"));
        command
    }

    /// Runs a shell command, such as `rabbitmqctl`, against this broker.
    pub fn run(&self, script: &str) {
        let output = self.shell(script).output().unwrap();
        assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
    }

    /// Blocks until it takes connections.
    pub fn start(&self) {
        let (log, began) = (self.folder.path().join("output"), Instant::now());
        let output = File::create(&log).unwrap();
        let mut command = self.shell(SUPERVISE);
        command.process_group(0).stdin(Stdio::piped()).stdout(output.try_clone().unwrap()).stderr(output);
        *self.process.lock().unwrap() = Some(command.spawn().unwrap());
        while [self.port, self.tls_port].iter().any(|port| TcpStream::connect(("127.0.0.1", *port)).is_err()) {
            assert!(began.elapsed() < DEADLINE, "RabbitMQ did not start:\n{}", fs::read_to_string(&log).unwrap());
            std::thread::sleep(Duration::from_millis(100));
        }
    }

    /// SIGKILL. Its data stays.
    pub fn kill(&self) {
        if let Some(mut child) = self.process.lock().unwrap().take() {
            kill_process_group(Pid::from_child(&child), Signal::KILL).unwrap();
            child.wait().unwrap();
            while [self.port, self.epmd_port].iter().any(|port| TcpStream::connect(("127.0.0.1", *port)).is_ok()) {
                std::thread::sleep(Duration::from_millis(10));
            }
        }
    }

    /// Lets the test's other tasks go on meanwhile.
    pub async fn restart(self: &std::sync::Arc<Self>) {
        let rabbit = self.clone();
        let restart = move || {
            rabbit.kill();
            rabbit.start();
        };
        tokio::task::spawn_blocking(restart).await.unwrap();
    }
}

impl Drop for Rabbit {
    fn drop(&mut self) {
        self.kill();
    }
}
