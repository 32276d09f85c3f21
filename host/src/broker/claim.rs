//! Keeps hosts with different stores off one queue, since a key's state and uids would be split between them.
//!
//! A host that consumes a queue also consumes an empty marker queue beside it, which the broker deletes with its last
//! consumer. The marker is declared with the store's id as an argument. So the hosts of one store can all declare it,
//! and the broker refuses any other.
//!
//! The marker is gone while its owner restarts. So a host that has been refused once remembers that, and stays away
//! until an operator tells it to take over.

use anyhow::{Result, bail};
use lapin::{
    Connection, Consumer, ErrorKind,
    options::{BasicConsumeOptions, QueueDeclareOptions, QueueDeleteOptions},
    protocol::{AMQPErrorKind, AMQPSoftError},
    types::{AMQPValue, FieldTable},
};

use super::{Broker, link::promptly, topology::short};
use crate::store::{Cell, Change};

/// No longer than that of a queue's dead-letter queue, whose name is checked to fit.
const MARKER_SUFFIX: &str = ".lock";

/// Keeps the marker in being. It is empty if the broker does not let this user have one.
pub(super) struct Claim {
    _consumer: Option<Consumer>,
}

enum Declared {
    Own,
    Foreign,
    /// Such as for lack of permission, or since its node is down. That is no reason to leave events unhandled.
    Unknown,
}

impl Broker {
    pub(super) async fn claim(&self, connection: &Connection, queue: &str) -> Result<Claim> {
        let cell = Cell::host("refused queue", queue);
        let was_refused = self.pipeline.store.remembered::<bool>(cell.clone()).await? == Some(true);
        let may_ask = !was_refused || self.take_over;
        let marker = Marker {
            connection,
            name: format!("{queue}{MARKER_SUFFIX}"),
            store_id: self.pipeline.store.id(),
        };
        let claim = if may_ask {
            promptly(marker.claim()).await?
        } else {
            None
        };

        if was_refused != claim.is_none() {
            self.pipeline
                .submit(vec![Change::remember(cell, &claim.is_none())?].into())
                .await?;
        }
        let Some(claim) = claim else {
            bail!(
                "a host with another store has been reading it, and a key's state would be split between the two. Let \
                 the hosts share a store in PostgreSQL. If the other is gone for good, use `andon run --take-over` once"
            );
        };
        Ok(claim)
    }
}

struct Marker<'a> {
    connection: &'a Connection,
    name: String,
    store_id: u64,
}

impl Marker<'_> {
    /// `None` if a host with another store holds it.
    async fn claim(&self) -> Result<Option<Claim>> {
        let mut declared = self.declare().await?;
        if matches!(declared, Declared::Foreign) {
            // One that has no consumer was left behind by a restart of the broker.
            let unused = QueueDeleteOptions {
                if_unused: true,
                ..QueueDeleteOptions::default()
            };
            if self
                .connection
                .create_channel()
                .await?
                .queue_delete(short(&self.name)?, unused)
                .await
                .is_ok()
            {
                declared = self.declare().await?;
            }
        }
        match declared {
            Declared::Foreign => return Ok(None),
            Declared::Unknown => return Ok(Some(Claim { _consumer: None })),
            Declared::Own => {}
        }
        let channel = self.connection.create_channel().await?;
        let options = BasicConsumeOptions {
            no_ack: true,
            ..BasicConsumeOptions::default()
        };
        let consumer = channel
            .basic_consume(
                short(&self.name)?,
                "".into(),
                options,
                FieldTable::default(),
            )
            .await
            .ok();
        // Another host may have replaced the marker just before it had a consumer.
        let is_foreign = matches!(self.declare().await?, Declared::Foreign);
        Ok((!is_foreign).then_some(Claim {
            _consumer: consumer,
        }))
    }

    async fn declare(&self) -> Result<Declared> {
        let mut arguments = FieldTable::default();
        arguments.insert(
            "x-queue-type".into(),
            AMQPValue::LongString("classic".into()),
        );
        // The broker compares only the arguments that it knows, so the id poses as a length limit.
        arguments.insert(
            "x-max-length".into(),
            (self.store_id >> 1).cast_signed().into(),
        );
        let options = QueueDeclareOptions {
            auto_delete: true,
            ..QueueDeclareOptions::durable()
        };
        let Err(error) = self
            .connection
            .create_channel()
            .await?
            .queue_declare(short(&self.name)?, options, arguments)
            .await
        else {
            return Ok(Declared::Own);
        };
        let ErrorKind::ProtocolError(refusal) = error.kind() else {
            return Err(error.into());
        };
        match refusal.kind() {
            AMQPErrorKind::Soft(AMQPSoftError::PRECONDITIONFAILED)
                if error.to_string().contains("x-max-length") =>
            {
                Ok(Declared::Foreign)
            }
            AMQPErrorKind::Soft(_) => Ok(Declared::Unknown),
            AMQPErrorKind::Hard(_) => Err(error.into()),
        }
    }
}
