//! Takes deliveries out of the broker's stream, and passes every other frame on to lapin.
//!
//! Reading only what Andon uses is several times cheaper than lapin's parsing. It also survives the
//! bytes that are not UTF-8 which producers put into ids and header names: lapin drops the
//! connection over those, on every delivery, so one such message would block its queue for ever.
//!
//! The fuzz target includes this file by its path, so it uses no other module of this crate, and
//! nothing of lapin but its `types`.

use andon_model::event::{Body, Name, catch_panic};
use anyhow::{Context, Result, ensure};
use lapin::types::{AMQPValue, FieldTable, parsing::parse_field_table};
use xxhash_rust::xxh3::xxh3_128;

// The types of frame.
const METHOD_FRAME: u8 = 1;
const HEADER_FRAME: u8 = 2;
const BODY_FRAME: u8 = 3;
const HEARTBEAT_FRAME: u8 = 8;

/// A frame begins with its type, its channel and its payload's size, and ends with one fixed byte.
const FRAME_START_BYTES: usize = 7;
const FRAME_END: u8 = 0xCE;
const MAX_FRAME_BYTES: usize = 64 << 20;

pub(crate) const HEARTBEAT: [u8; 8] = [HEARTBEAT_FRAME, 0, 0, 0, 0, 0, 0, FRAME_END];
/// The ids of the class `basic` and of its method `deliver`.
const BASIC_DELIVER: [u8; 4] = [0, 60, 0, 60];

// A message's properties, numbered in the order in which they are sent.
const CONTENT_TYPE: u8 = 0;
const CONTENT_ENCODING: u8 = 1;
const HEADERS: u8 = 2;
const DELIVERY_MODE: u8 = 3;
const PRIORITY: u8 = 4;
const MESSAGE_ID: u8 = 8;

#[derive(Default)]
pub(crate) struct Delivery {
    pub channel: u16,
    pub tag: u64,
    pub body: Body,
}

/// A delivery whose frames are still coming.
#[derive(Default)]
struct Partial {
    delivery: Delivery,
    body_size: usize,
    body_so_far: Vec<u8>,
}

#[derive(Default)]
pub(crate) struct Splitter {
    /// At most one for each channel.
    partial: Vec<Partial>,
    pub deliveries: Vec<Delivery>,
    pub other_frames: Vec<u8>,
}

impl Splitter {
    /// Returns how many bytes were whole frames.
    pub fn split(&mut self, bytes: &[u8]) -> Result<usize> {
        let mut rest = bytes;
        while let Some(start) = rest.first_chunk::<FRAME_START_BYTES>() {
            let [kind, channel_high, channel_low, size @ ..] = *start;
            let channel = u16::from_be_bytes([channel_high, channel_low]);
            let size = u32::from_be_bytes(size) as usize;
            ensure!(
                size <= MAX_FRAME_BYTES && kind <= HEARTBEAT_FRAME,
                "the server does not speak AMQP 0-9-1; is it amqps, or another port?"
            );
            let Some(frame) = rest.split_off(..FRAME_START_BYTES + size + 1) else {
                break;
            };
            self.read_frame(kind, channel, frame)
                .context("the broker sent a frame that is cut short")?;
        }
        Ok(bytes.len() - rest.len())
    }

    /// `None` if the payload is cut short.
    fn read_frame(&mut self, kind: u8, channel: u16, frame: &[u8]) -> Option<()> {
        let payload = &frame[FRAME_START_BYTES..frame.len() - 1];
        let index = self
            .partial
            .iter()
            .position(|partial| partial.delivery.channel == channel);
        match (kind, index) {
            (METHOD_FRAME, _) if payload.starts_with(&BASIC_DELIVER) => {
                let delivery = read_deliver_method(channel, &payload[BASIC_DELIVER.len()..])?;
                self.partial.push(Partial {
                    delivery,
                    ..Partial::default()
                });
            }
            (HEADER_FRAME, Some(index)) => {
                self.partial[index].read_content_header(payload)?;
                self.finish_if_complete(index);
            }
            (BODY_FRAME, Some(index)) => {
                self.partial[index].body_so_far.extend_from_slice(payload);
                self.finish_if_complete(index);
            }
            // This includes the content of a returned publish, which no `basic.deliver` precedes.
            _ => self.other_frames.extend_from_slice(frame),
        }
        Some(())
    }

    fn finish_if_complete(&mut self, index: usize) {
        let partial = &self.partial[index];
        if partial.body_so_far.len() >= partial.body_size {
            let Partial {
                mut delivery,
                body_so_far,
                ..
            } = self.partial.swap_remove(index);
            delivery.body.bytes = body_so_far.into();
            self.deliveries.push(delivery);
        }
    }
}

fn read_deliver_method(channel: u16, mut arguments: &[u8]) -> Option<Delivery> {
    let _consumer_tag = take_short_string(&mut arguments)?;
    let tag = u64::from_be_bytes(take_array(&mut arguments)?);
    let _is_redelivered = arguments.split_off_first()?;
    let exchange = Name::from_utf8_lossy(take_short_string(&mut arguments)?);
    let routing_key = Name::from_utf8_lossy(take_short_string(&mut arguments)?);
    let body = Body {
        exchange,
        routing_key,
        ..Body::default()
    };
    Some(Delivery { channel, tag, body })
}

impl Partial {
    fn read_content_header(&mut self, mut payload: &[u8]) -> Option<()> {
        let _class_and_weight = payload.split_off(..4)?;
        self.body_size = u64::from_be_bytes(take_array(&mut payload)?)
            .try_into()
            .ok()?;
        let flags = u16::from_be_bytes(take_array(&mut payload)?);
        self.body_so_far
            .reserve_exact(self.body_size.min(MAX_FRAME_BYTES));

        // The properties follow in order, each if its flag is set. The message id is the last that
        // is used.
        let body = &mut self.delivery.body;
        let is_present = |property: &u8| flags & (0x8000 >> property) != 0;
        for property in (CONTENT_TYPE..=MESSAGE_ID).filter(is_present) {
            match property {
                CONTENT_TYPE => body.content_type = Some(take_text(&mut payload)?),
                CONTENT_ENCODING => body.content_encoding = Some(take_text(&mut payload)?),
                HEADERS => {
                    let size = u32::from_be_bytes(*payload.first_chunk()?) as usize;
                    let table = payload.split_off(..4 + size)?;
                    // The table is the producer's, so it must not be able to end the host or the
                    // connection.
                    if let Ok(Ok((_, table))) = catch_panic(|| parse_field_table(table)) {
                        read_headers(body, &table);
                    }
                }
                DELIVERY_MODE | PRIORITY => _ = payload.split_off_first()?,
                MESSAGE_ID => body.message_id = Some(take_text(&mut payload)?),
                // The correlation id, the reply-to address and the expiration.
                _ => _ = take_short_string(&mut payload)?,
            }
        }
        Some(())
    }
}

/// Keeps the headers that are text or whole numbers.
fn read_headers(body: &mut Body, table: &FieldTable) {
    let headers = table
        .into_iter()
        .filter_map(|(name, value)| Some((name.as_str().into(), scalar(value)?)));
    body.headers.extend(headers);

    // A message that the broker has dead-lettered is read as where it was first published.
    if body.exchange.is_empty()
        && let Some((exchange, routing_key)) = first_published_to(table)
    {
        body.exchange = exchange.into();
        body.routing_key = routing_key.into();
    }
}

/// The exchange and the routing key in the oldest entry of `x-death`, which is its last.
fn first_published_to(headers: &FieldTable) -> Option<(String, String)> {
    let deaths = headers.inner().get("x-death")?.as_array()?;
    let first_death = deaths.as_slice().last()?.as_field_table()?.inner();
    let exchange = scalar(first_death.get("exchange")?)?;
    let routing_keys = first_death.get("routing-keys")?.as_array()?;
    let routing_key = scalar(routing_keys.as_slice().first()?)?;
    Some((exchange, routing_key))
}

fn scalar(value: &AMQPValue) -> Option<String> {
    Some(match value {
        AMQPValue::LongString(string) => text(string.as_bytes()),
        AMQPValue::ShortString(string) => string.to_string(),
        AMQPValue::ByteArray(bytes) => text(bytes.as_slice()),
        AMQPValue::ShortShortInt(number) => number.to_string(),
        AMQPValue::ShortShortUInt(number) => number.to_string(),
        AMQPValue::ShortInt(number) => number.to_string(),
        AMQPValue::ShortUInt(number) => number.to_string(),
        AMQPValue::LongInt(number) => number.to_string(),
        AMQPValue::LongUInt(number) => number.to_string(),
        AMQPValue::LongLongInt(number) => number.to_string(),
        AMQPValue::Timestamp(seconds) => seconds.to_string(),
        _ => return None,
    })
}

fn take_array<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    bytes.split_off(..N)?.try_into().ok()
}

fn take_text(bytes: &mut &[u8]) -> Option<String> {
    take_short_string(bytes).map(text)
}

fn take_short_string<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = usize::from(*bytes.split_off_first()?);
    bytes.split_off(..length)
}

/// Bytes that are not UTF-8 become their hash. A message id may be the event's uid, so different
/// bytes must stay different, which a lossy conversion would not ensure.
fn text(bytes: &[u8]) -> String {
    str::from_utf8(bytes).map_or_else(|_| format!("{:032x}", xxh3_128(bytes)), str::to_owned)
}
