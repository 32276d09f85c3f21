//! Keeps hosts with different stores off one queue, since a key's state and uids would be split
//! between them.
//!
//! A host that consumes a queue also consumes an empty marker queue beside it, which the broker
//! deletes with its last consumer. The marker is declared with the store's id as an argument. So
//! the hosts of one store can all declare it, and the broker refuses any other.
//!
//! The marker is gone while its owner restarts. So a host that has been refused once remembers
//! that, and stays away until an operator tells it to take over.

use andon_model::{Change, StateKey};
use anyhow::{Result, bail};
use lapin::{
    Connection, Consumer, ErrorKind,
    options::{BasicConsumeOptions, QueueDeclareOptions, QueueDeleteOptions},
    protocol::{AMQPErrorKind, AMQPSoftError},
    types::{AMQPValue, FieldTable},
};

use crate::{context::BrokerContext, link::with_timeout, topology::short_string};

/// It must be no longer than the dead-letter queue's suffix, since only that name is checked to
/// fit.
const MARKER_SUFFIX: &str = ".lock";

/// Keeps the marker in being. It is empty if the broker does not let this user have one.
pub(crate) struct Claim {
    _consumer: Option<Consumer>,
}

/// Whose the marker turns out to be when it is declared.
enum Owner {
    ThisStore,
    AnotherStore,
    /// The broker refused for another reason, such as lack of permission, or a node that is down.
    /// That is no reason to leave events unhandled.
    Unknown,
}

impl Claim {
    /// Fails if the queue belongs to a host with another store.
    pub async fn take(
        context: &BrokerContext,
        connection: &Connection,
        queue: &str,
    ) -> Result<Self> {
        let services = &context.pipeline.services;
        let key = StateKey::host("refused queue", queue);
        let was_refused = services.remembered::<bool>(key.clone()).await? == Some(true);
        let may_ask = !was_refused || context.take_over;
        let marker = Marker {
            connection,
            name: format!("{queue}{MARKER_SUFFIX}"),
            store_id: services.store.id(),
        };
        let claim = if may_ask {
            with_timeout(marker.claim()).await?
        } else {
            None
        };

        let is_refused = claim.is_none();
        if is_refused != was_refused {
            let change = Change::remember(key, &is_refused)?;
            context.pipeline.submit(vec![change].into()).await?;
        }
        let Some(claim) = claim else {
            bail!(
                "a host with another store has been reading it, and a key's state would be split \
                 between the two. Let the hosts share a store in PostgreSQL. If the other is gone \
                 for good, use `andon run --take-over` once"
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
        let mut owner = self.declare().await?;
        if matches!(owner, Owner::AnotherStore) {
            // One that has no consumer was left behind by a restart of the broker.
            let unused = QueueDeleteOptions {
                if_unused: true,
                ..QueueDeleteOptions::default()
            };
            let deleted = self
                .connection
                .create_channel()
                .await?
                .queue_delete(short_string(&self.name)?, unused)
                .await;
            if deleted.is_ok() {
                owner = self.declare().await?;
            }
        }
        match owner {
            Owner::AnotherStore => return Ok(None),
            Owner::Unknown => return Ok(Some(Claim { _consumer: None })),
            Owner::ThisStore => {}
        }
        let channel = self.connection.create_channel().await?;
        let options = BasicConsumeOptions {
            no_ack: true,
            ..BasicConsumeOptions::default()
        };
        let consumer = channel
            .basic_consume(
                short_string(&self.name)?,
                "".into(),
                options,
                FieldTable::default(),
            )
            .await
            .ok();
        // Another host may have replaced the marker just before it had a consumer.
        let is_foreign = matches!(self.declare().await?, Owner::AnotherStore);
        Ok((!is_foreign).then_some(Claim {
            _consumer: consumer,
        }))
    }

    async fn declare(&self) -> Result<Owner> {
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
        let channel = self.connection.create_channel().await?;
        let declared = channel
            .queue_declare(short_string(&self.name)?, options, arguments)
            .await;
        let Err(error) = declared else {
            return Ok(Owner::ThisStore);
        };
        let ErrorKind::ProtocolError(refusal) = error.kind() else {
            return Err(error.into());
        };
        match refusal.kind() {
            AMQPErrorKind::Soft(AMQPSoftError::PRECONDITIONFAILED)
                if error.to_string().contains("x-max-length") =>
            {
                Ok(Owner::AnotherStore)
            }
            AMQPErrorKind::Soft(_) => Ok(Owner::Unknown),
            AMQPErrorKind::Hard(_) => Err(error.into()),
        }
    }
}
