//! A message as it came off the wire, and the text inside it.

use std::{borrow::Cow, fmt, io::Read};

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use bytesize::ByteSize;
use encoding_rs::{Encoding, UTF_8};
use flate2::read::{MultiGzDecoder, ZlibDecoder};
use serde::{Deserialize, Serialize};

use super::{Name, java};

/// Each layer of compression may take as long as the largest body does, so their number is bounded
/// too.
const MAX_ENCODINGS: usize = 8;

/// Stored by position: a changed field needs a migration.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Body {
    pub bytes: Bytes,
    pub content_type: Option<String>,
    pub content_encoding: Option<String>,
    pub message_id: Option<String>,
    /// The module queue that it came from, and where it was published. All are empty if it did not
    /// come from the broker.
    pub queue: Name,
    pub exchange: Name,
    pub routing_key: Name,
    pub headers: Vec<(Name, String)>,
}

/// A refusal for size alone.
#[derive(Debug)]
pub struct TooLarge(pub String);

impl TooLarge {
    /// `what` is also the name of its setting in `[limits]`.
    pub fn check(what: &str, bytes: usize, max_bytes: usize) -> Result<(), Self> {
        if bytes <= max_bytes {
            return Ok(());
        }
        let limit = ByteSize(max_bytes as u64);
        Err(Self(format!(
            "the {what} is larger than {limit} (limits.{what})"
        )))
    }
}

impl fmt::Display for TooLarge {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for TooLarge {}

impl Body {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers
            .iter()
            .find(|(have, _)| have == name)
            .map(|(_, value)| value.as_str())
    }

    pub(super) fn is_from_broker(&self) -> bool {
        !self.exchange.is_empty() || !self.routing_key.is_empty()
    }

    /// Decompresses and decodes as the labels say, reading no further than `max_bytes`. Also says
    /// whether it was a Java object. That is always one event, and is held to `max_event_bytes`,
    /// since reading it takes many times its size.
    pub(super) fn text(
        &self,
        max_bytes: usize,
        what: &str,
        max_event_bytes: usize,
    ) -> Result<(Cow<'_, str>, bool)> {
        let mut bytes = Cow::Borrowed(&*self.bytes);
        let mut charset = self.declared_charset()?;
        // Spring AMQP puts the charset here too: `UTF-8`, `gzip:UTF-8` or `gzip, UTF-8`.
        let labels = self
            .content_encoding
            .iter()
            .flat_map(|labels| labels.split([',', ':']));
        ensure!(
            labels.clone().count() <= MAX_ENCODINGS,
            "the content encoding has more than {MAX_ENCODINGS} parts"
        );
        for label in labels {
            match label.trim().to_ascii_lowercase().as_str() {
                "" | "identity" | "binary" => {}
                "gzip" | "x-gzip" => {
                    bytes = inflate(MultiGzDecoder::new(&*bytes), max_bytes)?.into()
                }
                "deflate" => bytes = inflate(ZlibDecoder::new(&*bytes), max_bytes)?.into(),
                other => match Encoding::for_label(other.as_bytes()) {
                    Some(named) => charset = charset.or(Some(named)),
                    None => {
                        bail!("the content encoding {other:?} is not gzip, deflate or a charset")
                    }
                },
            }
        }
        TooLarge::check(what, bytes.len(), max_bytes)?;
        if bytes.starts_with(java::MAGIC) {
            return Ok((java::to_json(&bytes, max_event_bytes)?.into(), true));
        }

        let charset = charset.unwrap_or(UTF_8);
        match bytes {
            Cow::Borrowed(bytes) => Ok((decode(charset, bytes)?, false)),
            Cow::Owned(bytes) => Ok((decode(charset, &bytes)?.into_owned().into(), false)),
        }
    }

    fn declared_charset(&self) -> Result<Option<&'static Encoding>> {
        let media = self.content_type.as_ref().filter(|text| text.contains(';'));
        let media = media.and_then(|text| text.parse::<mime::Mime>().ok());
        let Some(label) = media
            .as_ref()
            .and_then(|media| media.get_param(mime::CHARSET))
        else {
            return Ok(None);
        };
        Encoding::for_label(label.as_str().as_bytes())
            .map(Some)
            .with_context(|| format!("the charset {label} is unknown"))
    }
}

fn inflate(reader: impl Read, max_bytes: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    reader
        .take(max_bytes as u64 + 1)
        .read_to_end(&mut bytes)
        .context("the body does not decompress")?;
    Ok(bytes)
}

fn decode<'a>(charset: &'static Encoding, bytes: &'a [u8]) -> Result<Cow<'a, str>> {
    let (text, charset, malformed) = charset.decode(bytes);
    ensure!(
        !malformed,
        "the body is not valid {}: name its charset in the content type",
        charset.name()
    );
    ensure!(!text.trim().is_empty(), "the body is empty");
    Ok(text)
}
