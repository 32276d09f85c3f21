//! What the JDK's own classes mean, given what they wrote.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use bytes::Buf;
use jiff::{Timestamp, civil, tz::Offset};
use serde_json::json;

use super::{Class, Json, Object};
use crate::event::rfc3339;

/// Turning more into digits would take long.
const MAX_NUMBER_BYTES: usize = 400;

pub(super) fn json(class: &Class, object: Object) -> Result<String> {
    let lineage = || std::iter::successors(Some(class), |class| class.parent.as_deref());
    let is_jdk = |name: &&str| {
        ["java.", "javax.", "sun.", "com.sun.", "jdk."]
            .iter()
            .any(|root| name.starts_with(root))
    };
    let Some(name) = lineage().map(|class| class.name.as_str()).find(is_jdk) else {
        ensure!(
            object.block.is_empty() && object.items.is_empty(),
            "{:.200} has a format of its own",
            class.name
        );
        // A field hides one of its name in a parent class.
        let fields: BTreeMap<_, _> = object
            .fields
            .iter()
            .map(|(name, value)| (json!(name).to_string(), value))
            .collect();
        return Ok(entries(
            fields.iter().map(|(name, value)| (name.as_str(), *value)),
        ));
    };

    let Object {
        fields,
        block,
        items,
    } = &object;
    let field = |wanted| {
        fields
            .iter()
            .find(|(name, _)| name == wanted)
            .map(|(_, json)| &**json)
            .context("a field is missing")
    };
    let mut block = &block[..];
    let after_comparator = items.get(1..).unwrap_or_default();
    Ok(match name.trim_start_matches("java.") {
        "lang.Integer" | "lang.Long" | "lang.Short" | "lang.Byte" | "lang.Double"
        | "lang.Float" | "lang.Boolean" | "lang.Character" => field("value")?.to_owned(),
        "math.BigInteger" => integer(
            field("signum")? == "-1",
            &serde_json::from_str::<Vec<i8>>(field("magnitude")?)?,
        )?,
        "math.BigDecimal" => decimal(field("intVal")?, field("scale")?.parse()?)?,
        "util.UUID" => {
            let half = |name| anyhow::Ok(field(name)?.parse::<i64>()?.cast_unsigned());
            format!(
                "\"{}\"",
                uuid::Uuid::from_u64_pair(half("mostSigBits")?, half("leastSigBits")?)
            )
        }
        "util.Date" | "sql.Date" | "sql.Timestamp" => {
            let nanos: i64 = field("nanos").unwrap_or("0").parse()?;
            format!(
                "\"{}\"",
                rfc3339(block.try_get_i64()?.saturating_add(nanos / 1_000_000))
            )
        }
        "time.Ser" => format!("\"{}\"", time(block)?),
        "util.ArrayList" | "util.LinkedList" | "util.ArrayDeque" | "util.HashSet"
        | "util.LinkedHashSet" => list(items),
        "util.TreeSet" => list(after_comparator),
        "util.HashMap" | "util.LinkedHashMap" | "util.TreeMap" | "util.Hashtable" => map(items),
        "util.CollSer" if field("tag")? == "3" => map(items),
        "util.CollSer" => list(items),
        "util.Arrays$ArrayList" => field("a")?.to_owned(),
        "util.Collections$EmptyList" | "util.Collections$EmptySet" => "[]".to_owned(),
        "util.Collections$EmptyMap" => "{}".to_owned(),
        "util.Collections$SingletonList" | "util.Collections$SingletonSet" => {
            format!("[{}]", field("element")?)
        }
        wrapper if wrapper.starts_with("util.Collections$Unmodifiable") => {
            field("c").or_else(|_| field("m"))?.to_owned()
        }
        _ => bail!("it holds a {name:.200}, which is not plain data"),
    })
}

fn list(items: &[Json]) -> String {
    format!("[{}]", items.join(","))
}

fn map(items: &[Json]) -> String {
    let name = |key: &Json| {
        if key.starts_with('"') {
            key.to_string()
        } else {
            json!(**key).to_string()
        }
    };
    let pairs: Vec<_> = items
        .as_chunks()
        .0
        .iter()
        .map(|[key, value]| (name(key), value))
        .collect();
    entries(pairs.iter().map(|(name, value)| (name.as_str(), *value)))
}

fn entries<'a>(pairs: impl Iterator<Item = (&'a str, &'a Json)>) -> String {
    format!(
        "{{{}}}",
        pairs
            .map(|(name, value)| format!("{name}:{value}"))
            .collect::<Vec<_>>()
            .join(",")
    )
}

fn integer(negative: bool, magnitude: &[i8]) -> Result<String> {
    ensure!(
        magnitude.len() <= MAX_NUMBER_BYTES,
        "a number is longer than {MAX_NUMBER_BYTES} bytes"
    );
    // Long multiplication on groups of 16 digits, the lowest first. A stream can refer to one
    // magnitude thousands of times, which digit by digit would take seconds.
    const GROUP: u64 = 10_u64.pow(16);
    let mut groups = vec![0];
    for byte in magnitude {
        let mut carry = u64::from(byte.cast_unsigned());
        for group in &mut groups {
            let product = *group * 256 + carry;
            *group = product % GROUP;
            carry = product / GROUP;
        }
        if carry > 0 {
            groups.push(carry);
        }
    }
    let sign = if negative { "-" } else { "" };
    let highest = groups.pop().unwrap_or_default();
    let lower: String = groups
        .iter()
        .rev()
        .map(|group| format!("{group:016}"))
        .collect();
    Ok(format!("{sign}{highest}{lower}"))
}

fn decimal(unscaled: &str, scale: i32) -> Result<String> {
    let (sign, digits) = unscaled.split_at(usize::from(unscaled.starts_with('-')));
    ensure!(
        digits.bytes().all(|byte| byte.is_ascii_digit()),
        "a BigDecimal has no digits"
    );
    Ok(match usize::try_from(scale) {
        Ok(0) => unscaled.to_owned(),
        Ok(scale @ ..=100) => {
            let digits = format!("{digits:0>width$}", width = scale + 1);
            let (whole, fraction) = digits.split_at(digits.len() - scale);
            format!("{sign}{whole}.{fraction}")
        }
        _ => format!("{unscaled}e{}", -i64::from(scale)),
    })
}

fn read_date(block: &mut &[u8]) -> Result<civil::Date> {
    let year = block.try_get_i32()?.try_into()?;
    let month = block.try_get_i8()?;
    let day = block.try_get_i8()?;
    Ok(civil::Date::new(year, month, day)?)
}

/// Reads the hour, minute, second and nanosecond. Java leaves out trailing parts that are zero, and
/// marks the last one that it writes by flipping its bits.
fn read_time(block: &mut &[u8]) -> Result<civil::Time> {
    let mut parts = [0; 3];
    for index in 0..3 {
        parts[index] = block.try_get_i8()?;
        if parts[index] < 0 {
            parts[index] = !parts[index];
            return Ok(civil::Time::new(parts[0], parts[1], parts[2], 0)?);
        }
    }
    let nanosecond = block.try_get_i32()?;
    Ok(civil::Time::new(parts[0], parts[1], parts[2], nanosecond)?)
}

/// Spells a `java.time` value in ISO 8601.
fn time(mut block: &[u8]) -> Result<String> {
    // The type codes of `java.time.Ser`.
    const INSTANT: u8 = 2;
    const LOCAL_DATE: u8 = 3;
    const LOCAL_TIME: u8 = 4;
    const LOCAL_DATE_TIME: u8 = 5;
    const ZONED_DATE_TIME: u8 = 6;
    const OFFSET_DATE_TIME: u8 = 10;

    let block = &mut block;
    Ok(match block.try_get_u8()? {
        INSTANT => Timestamp::new(block.try_get_i64()?, block.try_get_i32()?)?.to_string(),
        LOCAL_DATE => read_date(block)?.to_string(),
        LOCAL_TIME => read_time(block)?.to_string(),
        LOCAL_DATE_TIME => read_date(block)?.to_datetime(read_time(block)?).to_string(),
        ZONED_DATE_TIME | OFFSET_DATE_TIME => {
            let local = read_date(block)?.to_datetime(read_time(block)?);
            let offset = Offset::from_seconds(match block.try_get_i8()? {
                127 => block.try_get_i32()?,
                quarters => 900 * i32::from(quarters),
            })?;
            offset
                .to_timestamp(local)?
                .display_with_offset(offset)
                .to_string()
        }
        _ => bail!("it holds a java.time value that is not a date or a time"),
    })
}

#[test]
fn a_big_integer_keeps_every_digit() {
    let powers_of_ten = (0..=38).map(|exponent| 10_u128.pow(exponent));
    for number in powers_of_ten
        .flat_map(|power| [power - 1, power, power + 1])
        .chain([u128::MAX])
    {
        let magnitude = number.to_be_bytes().map(u8::cast_signed);
        assert_eq!(integer(false, &magnitude).unwrap(), number.to_string());
    }
    assert_eq!(integer(false, &[]).unwrap(), "0");
    assert_eq!(integer(true, &[1, 0]).unwrap(), "-256");
}
