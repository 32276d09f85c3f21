//! What the faults are done to: one host and one broker, or three hosts on PostgreSQL and a broker of three nodes.

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use rig::*;
use tokio::task::spawn_blocking;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    KillHost,
    /// Long enough for the others to give it up.
    FreezeHost,
    CutLinks,
    Reload,
    /// Kills the node that leads the queue, and starts it again.
    KillLeader,
    KillPostgres,
}

pub struct Site {
    pub hosts: Service,
    /// One in front of each node.
    pub proxies: Vec<Proxy>,
    nodes: Vec<Arc<Rabbit>>,
    queue: String,
    postgres: Option<Arc<SqlServer>>,
    _name_server: Option<Server>,
}

impl Site {
    /// Also returns a client of its broker.
    pub async fn start(several: bool, ack_early: bool) -> (Self, Amqp) {
        let (nodes, name_server) = if several {
            let (nodes, name_server) = Rabbit::cluster();
            (nodes, Some(name_server))
        } else {
            (vec![Rabbit::started()], None)
        };
        let (amqp, proxies) = (
            Amqp::on(&nodes[0]).await,
            join_all(nodes.iter().map(|node| Proxy::to(node.port))).await,
        );
        proxies
            .iter()
            .filter(|_| ack_early)
            .for_each(Proxy::ack_early);
        let urls = Value::from_iter(proxies.iter().map(|proxy| &*proxy.url));
        let setup = Rig::setup()
            .config(&amqp.workshop("URLS").replace("\"URLS\"", &urls.to_string()))
            .plugin("steady", "puppet", "settings.do = [\"witness\"]")
            .plugin("flaky", "puppet", "retry = [\"10ms\", \"20ms\"]");
        let postgres = several.then(|| Arc::new(SqlServer::own_postgres()));
        let hosts = match &postgres {
            Some(postgres) => setup.hosts(3, &postgres.store_url()).await,
            None => Service(vec![setup.start().await]),
        };
        hosts[0].until_link("consume", "equipment", "up").await;
        let (nodes, queue) = (
            nodes.into_iter().map(Arc::new).collect(),
            amqp.queue("equipment"),
        );
        (
            Self {
                hosts,
                proxies,
                nodes,
                queue,
                postgres,
                _name_server: name_server,
            },
            amqp,
        )
    }

    pub fn deliveries(&self) -> u64 {
        self.proxies.iter().map(Proxy::deliveries).sum()
    }

    pub async fn suffer(&self, fault: Fault, number: u64, random: &mut fastrand::Rng) {
        let host = &self.hosts[random.usize(..self.hosts.len())];
        let pause = |ms| tokio::time::sleep(Duration::from_millis(ms));
        match fault {
            Fault::KillHost if self.postgres.is_some() && random.bool() => {
                host.kill();
                pause(6000).await;
                host.start().await;
            }
            Fault::KillHost => host.crash_and_restart().await,
            Fault::FreezeHost => {
                host.signal(Signal::STOP);
                pause(random.u64(4000..7000)).await;
                host.signal(Signal::CONT);
            }
            Fault::CutLinks => self.proxies.iter().for_each(Proxy::cut),
            Fault::Reload => host.install(
                ["steady", "flaky"][random.usize(..2)],
                &wasm::edition("puppet", number),
            ),
            Fault::KillLeader => {
                let (nodes, queue) = (self.nodes.clone(), self.queue.clone());
                let leader = spawn_blocking(move || {
                    if nodes.len() > 1 {
                        Rabbit::leader(&nodes, &queue)
                    } else {
                        0
                    }
                });
                self.nodes[leader.await.unwrap()].restart().await;
            }
            Fault::KillPostgres => {
                let postgres = self.postgres.clone().unwrap();
                postgres.kill();
                pause(random.u64(..6000)).await;
                spawn_blocking(move || postgres.start()).await.unwrap();
            }
        }
    }

    pub async fn until_whole(&self) {
        if self.postgres.is_some() {
            self.hosts.until_balanced().await;
        }
    }
}
