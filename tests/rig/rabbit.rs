//! A real RabbitMQ on free loopback ports.

use std::{
    borrow::Borrow,
    fs,
    path::PathBuf,
    sync::{Arc, LazyLock},
};

use crate::{Server, free_port};

const START: &str = r#"epmd -port "$ERL_EPMD_PORT" -address 127.0.0.1 & rabbitmq-server"#;

pub struct Rabbit {
    server: Server,
    name: &'static str,
    script: &'static str,
    pub port: u16,
    pub tls_port: u16,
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
        let epmd_port = free_port();
        Self::node("rabbit", epmd_port, START, &[epmd_port], "")
    }

    /// Three nodes, and the name server that they find each other through.
    pub fn cluster() -> (Vec<Self>, Server) {
        let (names, epmd_port) = (["one", "two", "three"], free_port());
        let epmd = Server::new("ANDON_TEST_RABBITMQ", &[epmd_port]);
        epmd.start(&format!("epmd -port {epmd_port} -address 127.0.0.1"));
        let peers: String = (1..)
            .zip(names)
            .map(|(n, name)| {
                format!("cluster_formation.classic_config.nodes.{n} = {name}@localhost\n")
            })
            .collect();
        let nodes = names.map(|name| Self::node(name, epmd_port, "rabbitmq-server", &[], &peers));
        for node in &nodes {
            node.run("echo together > .erlang.cookie; chmod 400 .erlang.cookie");
            node.server.spawn(node.script);
        }
        nodes.iter().for_each(|node| node.server.wait());
        nodes[0].run("rabbitmqctl await_online_nodes 3");
        (nodes.into(), epmd)
    }

    /// Which of the nodes leads this quorum queue, as far as the first knows.
    pub fn leader(nodes: &[impl Borrow<Self>], queue: &str) -> usize {
        let queues = nodes[0]
            .borrow()
            .server
            .run("rabbitmqctl list_queues name leader --timeout 30");
        let leads = |node: &Self| {
            queues
                .lines()
                .any(|row| row == format!("{queue}\t{}@localhost", node.name))
        };
        nodes
            .iter()
            .position(|node| leads(node.borrow()))
            .unwrap_or_else(|| panic!("{queue} has no leader:\n{queues}"))
    }

    fn node(
        name: &'static str,
        epmd_port: u16,
        script: &'static str,
        more_ports: &[u16],
        more_config: &str,
    ) -> Self {
        let [port, tls_port, cluster_port] = [(); 3].map(|()| free_port());
        let server = Server::new(
            "ANDON_TEST_RABBITMQ",
            &[&[port, tls_port], more_ports].concat(),
        );
        let home = server.path("").display().to_string();
        let config = format!(
            "listeners.tcp.default = 127.0.0.1:{port}
             listeners.ssl.default = 127.0.0.1:{tls_port}
             ssl_options.certfile = {home}server.pem
             ssl_options.keyfile = {home}server.key
             ssl_options.verify = verify_none
             distribution.listener.interface = 127.0.0.1
             {more_config}"
        );
        fs::write(
            server.path("rabbitmq.conf"),
            config.lines().map(str::trim).collect::<Vec<_>>().join("\n"),
        )
        .unwrap();
        fs::write(server.path("enabled_plugins"), "[].").unwrap();
        server.certify();
        let server = server
            .with("ERL_EPMD_PORT", epmd_port)
            .with("ERL_EPMD_ADDRESS", "127.0.0.1")
            .with("RABBITMQ_NODENAME", format!("{name}@localhost"))
            .with("RABBITMQ_DIST_PORT", cluster_port)
            .with(
                "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS",
                "+sbwt none +sbwtdcpu none +sbwtdio none",
            )
            .with("RABBITMQ_CONFIG_FILE", format!("{home}rabbitmq.conf"))
            .with(
                "RABBITMQ_ENABLED_PLUGINS_FILE",
                format!("{home}enabled_plugins"),
            )
            .with("RABBITMQ_MNESIA_BASE", format!("{home}data"))
            .with("RABBITMQ_LOG_BASE", format!("{home}logs"));
        Self {
            server,
            name,
            script,
            port,
            tls_port,
        }
    }

    pub fn url(&self) -> String {
        format!("amqp://127.0.0.1:{}", self.port)
    }

    pub fn ca_file(&self) -> PathBuf {
        self.server.path("ca.pem")
    }

    /// Runs a shell command, such as `rabbitmqctl`, against this broker.
    pub fn run(&self, script: &str) {
        self.server.run(script);
    }

    /// Blocks until it takes connections.
    pub fn start(&self) {
        self.server.start(self.script);
    }

    /// SIGKILL. Its data stays.
    pub fn kill(&self) {
        self.server.kill();
    }

    /// Lets the test's other tasks go on meanwhile.
    pub async fn restart(self: &Arc<Self>) {
        let rabbit = self.clone();
        let restart = move || {
            rabbit.kill();
            rabbit.start();
        };
        tokio::task::spawn_blocking(restart).await.unwrap();
    }
}
