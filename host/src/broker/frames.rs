//! Takes deliveries out of the broker's stream, and passes every other frame on to lapin.
//!
//! Reading only what Andon uses is several times cheaper than lapin's parsing. It also survives the
//! bytes that are not UTF-8 which producers put into ids and header names: lapin drops the connection
//! over those, on every delivery, so one such message would block its queue for ever.

use anyhow::{Context, Result, ensure};
use lapin::types::{AMQPValue, FieldTable, parsing::parse_field_table};
use xxhash_rust::xxh3::xxh3_128;

use crate::event::{Body, Name, catch_panic};

const METHOD: u8 = 1;
const CONTENT_HEADER: u8 = 2;
const BODY: u8 = 3;
pub(super) const HEARTBEAT: [u8; 8] = [8, 0, 0, 0, 0, 0, 0, 0xCE];
const MAX_FRAME_BYTES: usize = 64 << 20;
const BASIC_DELIVER: [u8; 4] = [0, 60, 0, 60];

#[derive(Default)]
pub(super) struct Delivery {
    pub channel: u16,
    pub tag: u64,
    pub body: Body,
}

/// A delivery whose frames are still coming.
#[derive(Default)]
struct Partial {
    delivery: Delivery,
    size: usize,
    bytes: Vec<u8>,
}

#[derive(Default)]
pub(super) struct Splitter {
    /// At most one for each channel.
    partial: Vec<Partial>,
    pub deliveries: Vec<Delivery>,
    pub other_frames: Vec<u8>,
}

impl Splitter {
    /// Returns how many bytes were whole frames.
    pub(super) fn split(&mut self, bytes: &[u8]) -> Result<usize> {
        let mut rest = bytes;
        while let Some(&[kind, high, low, ref size @ ..]) = rest.first_chunk::<7>() {
            let size = u32::from_be_bytes(*size) as usize;
            ensure!(
                size <= MAX_FRAME_BYTES && kind <= HEARTBEAT[0],
                "the server does not speak AMQP 0-9-1; is it amqps, or another port?"
            );
            let Some(frame) = rest.split_off(..size + 8) else {
                break;
            };
            self.frame(kind, u16::from_be_bytes([high, low]), frame)
                .context("the broker sent a frame that is cut short")?;
        }
        Ok(bytes.len() - rest.len())
    }

    fn frame(&mut self, kind: u8, channel: u16, frame: &[u8]) -> Option<()> {
        let mut payload = &frame[7..frame.len() - 1];
        match (
            kind,
            self.partial
                .iter()
                .position(|partial| partial.delivery.channel == channel),
        ) {
            (METHOD, _) if payload.starts_with(&BASIC_DELIVER) => {
                payload.split_off(..BASIC_DELIVER.len())?;
                let (_consumer, tag) = (
                    short(&mut payload)?,
                    u64::from_be_bytes(*payload.first_chunk()?),
                );
                let _tag_and_redelivered = payload.split_off(..9)?;
                let (exchange, routing_key) = (short(&mut payload)?, short(&mut payload)?);
                let (exchange, routing_key) = (
                    Name::from_utf8_lossy(exchange),
                    Name::from_utf8_lossy(routing_key),
                );
                let body = Body {
                    exchange,
                    routing_key,
                    ..Body::default()
                };
                self.partial.push(Partial {
                    delivery: Delivery { channel, tag, body },
                    ..Partial::default()
                });
            }
            (CONTENT_HEADER | BODY, Some(index)) => {
                let partial = &mut self.partial[index];
                match kind {
                    BODY => partial.bytes.extend_from_slice(payload),
                    _ => partial.read_header(payload)?,
                }
                if partial.bytes.len() >= partial.size {
                    let Partial {
                        mut delivery,
                        bytes,
                        ..
                    } = self.partial.swap_remove(index);
                    delivery.body.bytes = bytes.into();
                    self.deliveries.push(delivery);
                }
            }
            _ => self.other_frames.extend_from_slice(frame),
        }
        Some(())
    }
}

impl Partial {
    fn read_header(&mut self, payload: &[u8]) -> Option<()> {
        let (&[_class, _, _weight, _, ref size @ .., high, low], mut rest) =
            payload.split_first_chunk::<14>()?;
        self.size = u64::from_be_bytes(*size).try_into().ok()?;
        self.bytes.reserve_exact(self.size.min(MAX_FRAME_BYTES));

        // The properties follow in order, each if its flag is set. The message id is the last that is used.
        let (body, flags) = (&mut self.delivery.body, u16::from_be_bytes([high, low]));
        for property in (0..=8).filter(|property| flags & 0x8000 >> property != 0) {
            match property {
                0 => body.content_type = Some(text(short(&mut rest)?)),
                1 => body.content_encoding = Some(text(short(&mut rest)?)),
                2 => {
                    let table =
                        rest.split_off(..4 + u32::from_be_bytes(*rest.first_chunk()?) as usize)?;
                    // The table is the producer's, so it must not be able to end the host or the connection.
                    if let Ok(Ok((_, table))) = catch_panic(|| parse_field_table(table)) {
                        read_headers(body, &table);
                    }
                }
                3 | 4 => _ = rest.split_off_first()?,
                5..=7 => _ = short(&mut rest)?,
                _ => body.message_id = Some(text(short(&mut rest)?)),
            }
        }
        Some(())
    }
}

/// Keeps the headers that are text or whole numbers.
fn read_headers(body: &mut Body, table: &FieldTable) {
    body.headers.extend(
        table
            .into_iter()
            .filter_map(|(name, value)| Some((name.as_str().into(), scalar(value)?))),
    );

    // A message that the broker has dead-lettered is read as where it was first published.
    let first_death = table
        .inner()
        .get("x-death")
        .and_then(AMQPValue::as_array)
        .and_then(|all| all.as_slice().last());
    if let Some(death) = first_death
        .and_then(AMQPValue::as_field_table)
        .map(FieldTable::inner)
        && body.exchange.is_empty()
        && let Some(exchange) = death.get("exchange").and_then(scalar)
        && let Some(key) = death
            .get("routing-keys")
            .and_then(|keys| scalar(keys.as_array()?.as_slice().first()?))
    {
        (body.exchange, body.routing_key) = (exchange.into(), key.into());
    }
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

fn short<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = usize::from(*bytes.split_off_first()?);
    bytes.split_off(..length)
}

/// A message id may be the event's uid, so different bytes must stay different.
fn text(bytes: &[u8]) -> String {
    str::from_utf8(bytes).map_or_else(|_| format!("{:032x}", xxh3_128(bytes)), str::to_owned)
}
