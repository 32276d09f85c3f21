//! Publishes a round of messages on one channel, and works out what became of each.

use std::collections::BTreeMap;

use anyhow::Result;
use foldhash::HashSet;
use futures_util::future::join_all;
use lapin::{
    BasicProperties, Channel, Confirmation,
    message::BasicReturnMessage,
    options::BasicPublishOptions,
    types::{AMQPValue, ShortString},
};

use super::{DEPTH_HEADER, topology::short};
use crate::event::{Event, Name};

const PERSISTENT: u8 = 2;

pub(super) struct Message<'a> {
    pub event: &'a Event,
    pub exchange: ShortString,
    pub routing_key: ShortString,
    /// Whether the broker must return it if no queue takes it.
    pub mandatory: bool,
    pub body: String,
    pub headers: Vec<(Name, String)>,
}

pub(super) enum Outcome {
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
pub(super) async fn publish_all(
    channel: &Channel,
    messages: &[Message<'_>],
) -> Result<Vec<Outcome>> {
    let publishes = messages.iter().map(async |message| {
        let options = BasicPublishOptions {
            mandatory: message.mandatory,
            immediate: false,
        };
        let (exchange, key) = (message.exchange.clone(), message.routing_key.clone());
        channel
            .basic_publish(
                exchange,
                key,
                options,
                message.body.as_bytes(),
                message.properties(),
            )
            .await?
            .await
    });
    let answers = join_all(publishes).await;

    let errors = || answers.iter().filter_map(|answer| answer.as_ref().err());
    let size_limit = errors().find_map(size_limit_in);
    if let Some(error) = errors().next().filter(|_| size_limit.is_none()) {
        return Err(error.clone().into());
    }

    // lapin attaches a return to whichever confirm comes next, so each is matched to its message by its contents.
    let returned: HashSet<_> = answers
        .iter()
        .flatten()
        .filter_map(attached_return)
        .map(identity_of_return)
        .collect();
    let outcome = |(message, answer): (&Message, &lapin::Result<Confirmation>)| match answer {
        Ok(_) if !returned.is_empty() && returned.contains(&message.identity()) => {
            Outcome::Returned
        }
        Ok(confirmation) if confirmation.is_ack() => Outcome::Confirmed,
        Ok(_) => Outcome::Refused,
        Err(_) => size_limit
            .filter(|limit| message.body.len() > *limit)
            .map_or(Outcome::Interrupted, Outcome::TooLarge),
    };
    Ok(messages.iter().zip(&answers).map(outcome).collect())
}

/// RabbitMQ tells its limit only in the text with which it closes the channel, such as "PRECONDITION_FAILED - message
/// size 2000 is larger than configured max size 1000".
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

/// A routing key, a message id and a body. The id tells apart bare bodies that a headers exchange routes differently.
type Identity<'a> = (&'a str, Option<&'a str>, &'a [u8]);

fn identity_of_return(returned: &BasicReturnMessage) -> Identity<'_> {
    let message = &returned.delivery;
    let id = message
        .properties
        .message_id()
        .as_ref()
        .map(ShortString::as_str);
    (message.routing_key.as_str(), id, &message.data)
}

impl Message<'_> {
    fn identity(&self) -> Identity<'_> {
        let id = short(&self.event.uid)
            .is_ok()
            .then_some(self.event.uid.as_str());
        (self.routing_key.as_str(), id, self.body.as_bytes())
    }

    fn properties(&self) -> BasicProperties {
        let event = self.event;
        let mut properties = BasicProperties::default()
            .with_content_type("application/json".into())
            .with_delivery_mode(PERSISTENT);
        if let Ok(uid) = short(&event.uid) {
            properties = properties.with_message_id(uid);
        }
        let trace = event
            .trace_parent()
            .into_iter()
            .flat_map(|parent| parent.headers(event));
        let texts = (self.headers.iter().cloned())
            .chain(trace.map(|(name, text)| (name.into(), text)))
            .filter_map(|(name, text)| {
                Some((short(&name).ok()?, AMQPValue::LongString(text.into())))
            });
        let depth = (event.cascade.depth > 0)
            .then(|| (DEPTH_HEADER.into(), i32::from(event.cascade.depth).into()));
        let table: BTreeMap<_, _> = texts.chain(depth).collect();
        if table.is_empty() {
            properties
        } else {
            properties.with_headers(table.into())
        }
    }
}
