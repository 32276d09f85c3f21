//! Mends the AMQP frames that RabbitMQ passes on and lapin cannot parse.
//!
//! Producers put bytes that are not UTF-8 into ids, header names and routing keys. Left as they are,
//! one such message would end the connection on every delivery, and block its queue for ever.

use anyhow::{Context, Result, ensure};
use bytes::{Buf, BytesMut};
use lapin::types::parsing::parse_field_table;
use xxhash_rust::xxh3::xxh3_128;

const METHOD: u8 = 1;
const CONTENT_HEADER: u8 = 2;
const FRAME_END: u8 = 0xCE;
const MAX_FRAME_BYTES: usize = 64 << 20;
const BASIC_DELIVER: [u8; 4] = [0, 60, 0, 60];

#[derive(Clone, Copy)]
enum Part {
    Text,
    Table,
    Fixed(usize),
}
use Part::{Fixed, Table, Text};

/// Method, consumer tag, delivery tag and flag, exchange, routing key.
const DELIVER: [Part; 5] = [Fixed(4), Text, Fixed(9), Text, Text];
/// The properties of a message, from the highest flag down.
const PROPERTIES: [Part; 14] =
    [Text, Text, Table, Fixed(1), Fixed(1), Text, Text, Text, Text, Fixed(8), Text, Text, Text, Text];

#[derive(Default)]
pub(super) struct Mender {
    /// Of all messages announced so far.
    pub body_bytes: u64,
    pub largest_body_bytes: u64,
}

impl Mender {
    /// Moves each whole frame from `raw` to `mended`.
    pub(super) fn pass(&mut self, raw: &mut BytesMut, mended: &mut Vec<u8>) -> Result<()> {
        while let Some((head @ [kind, _, _, size @ ..], rest)) = raw.split_first_chunk::<7>() {
            let size = u32::from_be_bytes(*size) as usize;
            ensure!(
                size <= MAX_FRAME_BYTES && *kind <= 8,
                "the server does not speak AMQP 0-9-1; is it amqps, or another port?"
            );
            let Some(payload) = rest.get(..=size).map(|frame| &frame[..size]) else { break };

            mended.extend_from_slice(head);
            let start = mended.len();
            match *kind {
                METHOD if payload.starts_with(&BASIC_DELIVER) => copy(DELIVER.into_iter(), payload, mended),
                CONTENT_HEADER => self.header(payload, mended),
                _ => {
                    mended.extend_from_slice(payload);
                    Some(())
                }
            }
            .context("the broker sent a frame that is cut short")?;
            let mended_size = (mended.len() - start) as u32;
            mended[start - 4..start].copy_from_slice(&mended_size.to_be_bytes());
            mended.push(FRAME_END);
            raw.advance(size + 8);
        }
        Ok(())
    }

    fn header(&mut self, payload: &[u8], mended: &mut Vec<u8>) -> Option<()> {
        let [_class, _, _weight, _, size @ .., high, low] = payload.first_chunk::<14>()?;
        let (size, flags) = (u64::from_be_bytes(*size), u16::from_be_bytes([*high, *low]));
        self.body_bytes += size;
        self.largest_body_bytes = self.largest_body_bytes.max(size);
        let present = (0..).zip(PROPERTIES).filter(|(place, _)| flags & 0x8000 >> place != 0).map(|(_, part)| part);
        copy([Fixed(14)].into_iter().chain(present), payload, mended)
    }
}

fn copy(parts: impl Iterator<Item = Part>, mut payload: &[u8], mended: &mut Vec<u8>) -> Option<()> {
    for part in parts {
        let length = match part {
            Text => 1 + usize::from(*payload.first()?),
            Table => 4 + u32::from_be_bytes(*payload.first_chunk()?) as usize,
            Fixed(length) => length,
        };
        let bytes = payload.split_off(..length)?;
        match part {
            // A message id may be the event's uid, so different bytes must stay different.
            Text if str::from_utf8(&bytes[1..]).is_err() => {
                mended.extend(format!("\x20{:032x}", xxh3_128(bytes)).bytes())
            }
            Table if parse_field_table(bytes).is_err() => mended.extend([0; 4]),
            _ => mended.extend_from_slice(bytes),
        }
    }
    Some(())
}
