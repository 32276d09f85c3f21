//! An outside client of the broker, with a queue prefix of its own.

use futures_util::{StreamExt, future::try_join_all};
use lapin::{
    BasicProperties, Channel, Connection, ConnectionProperties,
    options::*,
    types::{AMQPValue, FieldTable},
};
use serde_json::Value;

use crate::{DEADLINE, Rabbit, provided, repository, until};

pub struct Amqp {
    pub prefix: String,
    pub url: String,
    pub connection: Connection,
    pub channel: Channel,
}

pub struct Message {
    pub routing_key: String,
    pub body: Value,
    pub properties: BasicProperties,
}

impl Amqp {
    pub async fn shared() -> Self {
        Self::on(Rabbit::shared()).await
    }

    pub async fn on(rabbit: &Rabbit) -> Self {
        Self::connect(&rabbit.url(), &format!("t{}.", fastrand::u32(..))).await
    }

    /// Waits for the broker if it must.
    pub async fn connect(url: &str, prefix: &str) -> Self {
        let mut opened = None;
        until("the broker takes a connection", async || {
            let open = async {
                let connection = Connection::connect(url, ConnectionProperties::default()).await?;
                let channel = connection.create_channel().await?;
                channel
                    .confirm_select(ConfirmSelectOptions::default())
                    .await
                    .map(|()| (connection, channel))
            };
            opened = open.await.ok();
            opened.is_some()
        })
        .await;
        let (connection, channel) = opened.unwrap();
        Self {
            prefix: prefix.to_owned(),
            url: url.to_owned(),
            connection,
            channel,
        }
    }

    pub async fn reconnect(&self) -> Self {
        Self::connect(&self.url, &self.prefix).await
    }

    /// A `[broker]` table with these further lines, and the modules `equipment` (1) and `orders` (5).
    pub fn config(&self, url: &str, more: &str) -> String {
        let modules = "[modules.equipment]\nnumber = 1\n[modules.orders]\nnumber = 5";
        format!(
            "[broker]\nurl = {url:?}\nqueue_prefix = {:?}\n{more}\n{modules}",
            self.prefix
        )
    }

    /// The config of a service that consumes `equipment`, and so relays to `orders`.
    pub fn workshop(&self, url: &str) -> String {
        self.config(url, "consume = [\"equipment\"]")
    }

    pub fn queue(&self, name: &str) -> String {
        format!("{}{name}", self.prefix)
    }

    /// Returns whether the broker confirmed them all.
    pub async fn try_publish(
        &self,
        queue: &str,
        messages: impl IntoIterator<Item = (Vec<u8>, BasicProperties)>,
    ) -> bool {
        let options = BasicPublishOptions {
            mandatory: true,
            immediate: false,
        };
        let publishes = messages.into_iter().map(async |(body, properties)| {
            self.channel
                .basic_publish(
                    "".into(),
                    self.queue(queue).into(),
                    options,
                    &body,
                    properties.with_delivery_mode(2),
                )
                .await?
                .await
        });
        let confirms = try_join_all(publishes).await;
        confirms.is_ok_and(|confirms| {
            confirms
                .iter()
                .all(|confirm| *confirm == lapin::Confirmation::Ack(None))
        })
    }

    pub async fn publish(&self, queue: &str, events: impl IntoIterator<Item = Value>) {
        let mut messages = events
            .into_iter()
            .map(|event| (event.to_string().into(), BasicProperties::default()))
            .peekable();
        while messages.peek().is_some() {
            assert!(
                self.try_publish(queue, messages.by_ref().take(2000)).await,
                "the broker did not confirm"
            );
        }
    }

    /// Publishes through an exchange, which it declares as a topic exchange, with these headers.
    pub async fn publish_to(
        &self,
        exchange: &str,
        key: &str,
        headers: &[(&str, &str)],
        body: impl Into<Vec<u8>>,
    ) {
        self.declare_exchange(exchange).await;
        let mut table = FieldTable::default();
        headers.iter().for_each(|(name, value)| {
            _ = table.insert((*name).into(), AMQPValue::LongString((*value).into()))
        });
        let (body, properties) = (
            body.into(),
            BasicProperties::default()
                .with_delivery_mode(2)
                .with_headers(table),
        );
        let sent = self.channel.basic_publish(
            self.queue(exchange).into(),
            key.into(),
            Default::default(),
            &body,
            properties,
        );
        assert!(sent.await.unwrap().await.unwrap().is_ack());
    }

    /// Declares a queue, and binds it to an exchange.
    pub async fn listen(&self, queue: &str, exchange: &str, key: &str) {
        self.declare(queue, serde_json::json!({})).await;
        self.bind(queue, exchange, key).await;
    }

    pub async fn bind(&self, queue: &str, exchange: &str, key: &str) {
        self.declare_exchange(exchange).await;
        let (queue, exchange) = (self.queue(queue).into(), self.queue(exchange).into());
        self.channel
            .queue_bind(
                queue,
                exchange,
                key.into(),
                Default::default(),
                FieldTable::default(),
            )
            .await
            .unwrap();
    }

    pub async fn declare_exchange(&self, exchange: &str) {
        let (kind, options) = (
            lapin::ExchangeKind::Topic,
            ExchangeDeclareOptions {
                durable: true,
                ..Default::default()
            },
        );
        self.channel
            .exchange_declare(
                self.queue(exchange).into(),
                kind,
                options,
                FieldTable::default(),
            )
            .await
            .unwrap();
    }

    /// Publishes the events again, on a new connection, until the broker has confirmed them.
    pub async fn insist(&mut self, queue: &str, events: &[Value]) {
        let messages = || {
            events
                .iter()
                .map(|event| (event.to_string().into(), BasicProperties::default()))
        };
        until("the broker confirms", async || {
            let confirmed = self.try_publish(queue, messages()).await;
            if !confirmed {
                *self = self.reconnect().await;
            }
            confirmed
        })
        .await;
    }

    /// Fails if the queue exists with other arguments.
    pub async fn declare(&self, queue: &str, arguments: Value) {
        let mut table = FieldTable::default();
        for (name, value) in arguments.as_object().unwrap() {
            table.insert(
                name.as_str().into(),
                match value {
                    Value::String(text) => AMQPValue::LongString(text.as_str().into()),
                    Value::Bool(flag) => (*flag).into(),
                    number => number.as_i64().unwrap().into(),
                },
            );
        }
        self.channel
            .queue_declare(
                self.queue(queue).into(),
                QueueDeclareOptions::durable(),
                table,
            )
            .await
            .unwrap();
    }

    pub async fn delete(&self, queue: &str) {
        self.channel
            .queue_delete(self.queue(queue).into(), QueueDeleteOptions::default())
            .await
            .unwrap();
    }

    /// How many messages are ready, and how many consumers there are. `None` if there is no such queue.
    pub async fn inspect(&self, queue: &str) -> Option<(u32, u32)> {
        let passive = QueueDeclareOptions {
            passive: true,
            ..QueueDeclareOptions::default()
        };
        let channel = self.connection.create_channel().await.unwrap();
        let queue = channel
            .queue_declare(self.queue(queue).into(), passive, FieldTable::default())
            .await
            .ok()?;
        Some((queue.message_count(), queue.consumer_count()))
    }

    pub async fn until_queue(&self, queue: &str, ready: u32, consumers: u32) {
        let what = format!("{queue} has {ready} messages and {consumers} consumers");
        until(&what, async || {
            self.inspect(queue).await == Some((ready, consumers))
        })
        .await;
    }

    /// Takes this many messages from a queue.
    pub async fn take(&self, queue: &str, count: usize) -> Vec<Message> {
        // RabbitMQ 3.13 drops a connection that consumes from a queue which is still being declared.
        let has_any = async || {
            self.inspect(queue)
                .await
                .is_some_and(|(ready, _)| ready > 0 || count == 0)
        };
        until(&format!("{queue} has a message"), has_any).await;
        let channel = self.connection.create_channel().await.unwrap();
        channel
            .basic_qos(2000, BasicQosOptions::default())
            .await
            .unwrap();
        let consume = channel.basic_consume(
            self.queue(queue).into(),
            "".into(),
            BasicConsumeOptions::default(),
            FieldTable::default(),
        );
        let (mut consumer, mut messages) = (consume.await.unwrap(), Vec::new());
        while messages.len() < count {
            let delivery = tokio::time::timeout(DEADLINE, consumer.next())
                .await
                .expect("a message")
                .unwrap()
                .unwrap();
            messages.push(Message {
                body: serde_json::from_slice(&delivery.data).unwrap(),
                routing_key: delivery.routing_key.to_string(),
                properties: delivery.properties,
            });
            if messages.len() % 500 == 0 || messages.len() == count {
                channel
                    .basic_ack(delivery.delivery_tag, BasicAckOptions { multiple: true })
                    .await
                    .unwrap();
            }
        }
        channel.close(200, "done".into()).await.unwrap();
        messages
    }
}

/// Publishing from another language's client.
impl Amqp {
    pub async fn publish_with_pika(
        &self,
        options: &[&str],
        events: impl IntoIterator<Item = (&str, Value)>,
    ) {
        let lines: String = events
            .into_iter()
            .map(|(queue, event)| format!("{}\t{event}\n", self.queue(queue)))
            .collect();
        let input = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&input, lines).unwrap();
        let mut pika = tokio::process::Command::new(provided("ANDON_TEST_PYTHON"));
        pika.arg(repository().join("tests/clients/publish.py"))
            .arg(&self.url)
            .args(options)
            .stdin(input.reopen().unwrap());
        assert!(
            pika.kill_on_drop(true).status().await.unwrap().success(),
            "pika failed"
        );
    }
}
