//! Publishes a round of messages on one channel, and works out what became of each.

use std::collections::BTreeMap;

use andon_model::{Event, Name};
use anyhow::Result;
use foldhash::HashSet;
use futures_util::future::join_all;
use lapin::{
    BasicProperties, Channel, Confirmation,
    message::BasicReturnMessage,
    options::BasicPublishOptions,
    types::{AMQPValue, ShortString},
};

use crate::{DEPTH_HEADER, topology::short_string};

const PERSISTENT: u8 = 2;

pub(crate) struct Message<'a> {
    pub event: &'a Event,
    pub exchange: ShortString,
    pub routing_key: ShortString,
    /// Whether the broker must return it if no queue takes it.
    pub mandatory: bool,
    pub body: String,
    pub headers: Vec<(Name, String)>,
}

pub(crate) enum Outcome {
    Confirmed,
    /// No queue took it.
    Returned,
    /// The broker did not take it, as when a queue is full.
    Refused,
    /// It is larger than this many bytes, which is the most that the broker takes.
    TooLarge(usize),
    /// The channel closed over a message that was too large, before this one was confirmed.
    Interrupted,
}

/// Returns an outcome for each message. The channel is closed afterwards if any was too large.
pub(crate) async fn publish_all(
    channel: &Channel,
    messages: &[Message<'_>],
) -> Result<Vec<Outcome>> {
    let publishes = messages.iter().map(async |message| {
        let options = BasicPublishOptions {
            mandatory: message.mandatory,
            immediate: false,
        };
        let exchange = message.exchange.clone();
        let key = message.routing_key.clone();
        let confirm = channel
            .basic_publish(
                exchange,
                key,
                options,
                message.body.as_bytes(),
                message.properties(),
            )
            .await?;
        confirm.await
    });
    let answers = join_all(publishes).await;

    let errors = || answers.iter().filter_map(|answer| answer.as_ref().err());
    let size_limit = errors().find_map(size_limit_in);
    if size_limit.is_none()
        && let Some(error) = errors().next()
    {
        return Err(error.clone().into());
    }

    // lapin attaches a return to whichever confirm comes next, so each is matched to its message by
    // its contents.
    let returned: HashSet<_> = answers
        .iter()
        .flatten()
        .filter_map(attached_return)
        .map(Identity::of_return)
        .collect();
    let is_returned =
        |message: &Message| !returned.is_empty() && returned.contains(&message.identity());
    let outcome = |(message, answer): (&Message, &lapin::Result<Confirmation>)| match answer {
        Ok(_) if is_returned(message) => Outcome::Returned,
        Ok(confirmation) if confirmation.is_ack() => Outcome::Confirmed,
        Ok(_) => Outcome::Refused,
        Err(_) => match size_limit {
            Some(limit) if message.body.len() > limit => Outcome::TooLarge(limit),
            _ => Outcome::Interrupted,
        },
    };
    Ok(messages.iter().zip(&answers).map(outcome).collect())
}

/// RabbitMQ tells its limit only in the text with which it closes the channel, such as
/// "PRECONDITION_FAILED - message size 2000 is larger than configured max size 1000".
fn size_limit_in(error: &lapin::Error) -> Option<usize> {
    let text = error.to_string();
    let (_, after) = text
        .split_once("max size ")
        .filter(|(before, _)| before.contains("message size"))?;
    after
        .split(|c: char| !c.is_ascii_digit())
        .next()?
        .parse()
        .ok()
}

fn attached_return(confirmation: &Confirmation) -> Option<&BasicReturnMessage> {
    match confirmation {
        Confirmation::Ack(returned) | Confirmation::Nack(returned) => returned.as_ref(),
        Confirmation::NotRequested => None,
    }
}

/// What a returned message is recognised by.
#[derive(PartialEq, Eq, Hash)]
struct Identity<'a> {
    routing_key: &'a str,
    /// It tells apart bare bodies that a headers exchange routes differently.
    message_id: Option<&'a str>,
    body: &'a [u8],
}

impl<'a> Identity<'a> {
    fn of_return(returned: &'a BasicReturnMessage) -> Self {
        let message = &returned.delivery;
        Self {
            routing_key: message.routing_key.as_str(),
            message_id: message
                .properties
                .message_id()
                .as_ref()
                .map(ShortString::as_str),
            body: &message.data,
        }
    }
}

impl Message<'_> {
    fn identity(&self) -> Identity<'_> {
        let uid = self.event.uid.as_str();
        Identity {
            routing_key: self.routing_key.as_str(),
            message_id: short_string(uid).is_ok().then_some(uid),
            body: self.body.as_bytes(),
        }
    }

    fn properties(&self) -> BasicProperties {
        let event = self.event;
        let mut properties = BasicProperties::default()
            .with_content_type("application/json".into())
            .with_delivery_mode(PERSISTENT);
        if let Ok(uid) = short_string(&event.uid) {
            properties = properties.with_message_id(uid);
        }
        let headers = self.header_table();
        if !headers.is_empty() {
            properties = properties.with_headers(headers.into());
        }
        properties
    }

    /// A header whose name AMQP does not allow is left out.
    fn header_table(&self) -> BTreeMap<ShortString, AMQPValue> {
        let event = self.event;
        let trace_headers = event
            .trace_parent()
            .into_iter()
            .flat_map(|parent| parent.headers(event))
            .map(|(name, text)| (name.into(), text));
        let mut table = BTreeMap::new();
        for (name, text) in self.headers.iter().cloned().chain(trace_headers) {
            if let Ok(name) = short_string(&name) {
                table.insert(name, AMQPValue::LongString(text.into()));
            }
        }
        if event.cascade.depth > 0 {
            table.insert(DEPTH_HEADER.into(), i32::from(event.cascade.depth).into());
        }
        table
    }
}
