//! Mailpit, a real SMTP server, and what it has received.

use serde_json::Value;

use crate::{Answer, Json, Server, free_port};

pub struct Mailpit {
    pub server: Server,
    pub port: u16,
    api_port: u16,
}

impl Mailpit {
    pub fn stopped() -> Self {
        let [port, api_port] = [free_port(), free_port()];
        Self {
            server: Server::new("ANDON_TEST_MAILPIT", &[port, api_port]),
            port,
            api_port,
        }
    }

    pub fn start(&self, options: &str) {
        let ports = format!(
            "--smtp 127.0.0.1:{} --listen 127.0.0.1:{}",
            self.port, self.api_port
        );
        self.server.start(&format!(
            "mailpit --disable-version-check --smtp-disable-rdns --database mail.db {ports} {options}"
        ));
    }

    /// Newest first.
    pub async fn inbox(&self) -> Vec<Value> {
        let request = reqwest::Client::builder()
            .no_proxy()
            .tls_certs_only([])
            .build()
            .unwrap();
        let request = request.get(format!(
            "http://127.0.0.1:{}/api/v1/messages",
            self.api_port
        ));
        Answer::to(request).await.expect(200)["messages"]
            .list()
            .to_vec()
    }
}
