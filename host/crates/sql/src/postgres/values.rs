//! Converts values to and from PostgreSQL's wire forms.
//!
//! Parameters go as text, so that the server reads each as the type that its place calls for.

use std::{error::Error, fmt::Write};

use bytes::{Buf, BytesMut};
use tokio_postgres::types::{Format, FromSql, IsNull, Kind, ToSql, Type, to_sql_checked};

use crate::Value;

type Converted<T> = Result<T, Box<dyn Error + Sync + Send>>;

impl ToSql for Value {
    fn to_sql(&self, _: &Type, out: &mut BytesMut) -> Converted<IsNull> {
        match self {
            Self::Null => return Ok(IsNull::Yes),
            Self::Boolean(flag) => write!(out, "{}", u8::from(*flag))?,
            Self::Integer(number) => write!(out, "{number}")?,
            Self::Float(number) => write!(out, "{number}")?,
            Self::Decimal(text) | Self::Text(text) | Self::Json(text) => {
                out.extend_from_slice(text.as_bytes())
            }
            Self::Bytes(bytes) => out.extend_from_slice(bytes),
        }
        Ok(IsNull::No)
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    fn encode_format(&self, kind: &Type) -> Format {
        if *kind == Type::BYTEA {
            Format::Binary
        } else {
            Format::Text
        }
    }

    to_sql_checked!();
}

impl FromSql<'_> for Value {
    fn from_sql(kind: &Type, raw: &[u8]) -> Converted<Self> {
        let text = |raw| str::from_utf8(raw).map(str::to_owned);
        Ok(match *kind {
            Type::BOOL => Self::Boolean(bool::from_sql(kind, raw)?),
            Type::INT2 => Self::Integer(i16::from_sql(kind, raw)?.into()),
            Type::INT4 => Self::Integer(i32::from_sql(kind, raw)?.into()),
            Type::INT8 => Self::Integer(i64::from_sql(kind, raw)?),
            Type::FLOAT4 => Self::Float(f32::from_sql(kind, raw)?.to_string().parse()?),
            Type::FLOAT8 => Self::Float(f64::from_sql(kind, raw)?),
            Type::NUMERIC => numeric(raw)?,
            Type::BYTEA => Self::Bytes(raw.to_vec()),
            Type::JSON => Self::Json(text(raw)?),
            Type::JSONB => Self::Json(text(raw.get(1..).unwrap_or_default())?),
            Type::UUID => Self::Text(uuid::Uuid::from_sql(kind, raw)?.to_string()),
            Type::DATE => Self::Text(jiff::civil::Date::from_sql(kind, raw)?.to_string()),
            Type::TIME => Self::Text(jiff::civil::Time::from_sql(kind, raw)?.to_string()),
            Type::TIMESTAMP => Self::Text(jiff::civil::DateTime::from_sql(kind, raw)?.to_string()),
            Type::TIMESTAMPTZ => Self::Text(jiff::Timestamp::from_sql(kind, raw)?.to_string()),
            Type::VOID => Self::Null,
            _ if <&str as FromSql>::accepts(kind) || matches!(kind.kind(), Kind::Enum(_)) => {
                Self::Text(text(raw)?)
            }
            _ => {
                return Err(
                    format!("Andon cannot read a {kind}: cast it to text, or use to_json").into(),
                );
            }
        })
    }

    fn from_sql_null(_: &Type) -> Converted<Self> {
        Ok(Self::Null)
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}

/// Reads a NUMERIC, whose digits are in groups of four. The usual decimal types hold too few of
/// them, or drop the scale.
fn numeric(mut raw: &[u8]) -> Converted<Value> {
    let _group_count = raw.try_get_u16()?;
    // The power of 10,000 that the first group stands for.
    let weight = i32::from(raw.try_get_i16()?);
    let sign = raw.try_get_u16()?;
    let scale = raw.try_get_u16()?;
    let mut digits = match sign {
        0 => String::new(),
        0x4000 => "-".to_owned(),
        0xD000 => return Ok(Value::Float(f64::INFINITY)),
        0xF000 => return Ok(Value::Float(f64::NEG_INFINITY)),
        _ => return Ok(Value::Float(f64::NAN)),
    };
    // Groups of zeros at either end are not sent.
    let group = |power: i32| {
        let index = usize::try_from(weight - power).ok();
        index
            .and_then(|index| raw.as_chunks().0.get(index))
            .map_or(0, |bytes| u16::from_be_bytes(*bytes))
    };
    write!(digits, "{}", group(weight.max(0)))?;
    for power in (0..weight).rev() {
        write!(digits, "{:04}", group(power))?;
    }
    if scale > 0 {
        let end = digits.len() + 1 + usize::from(scale);
        digits.push('.');
        for power in 1..=i32::from(scale.div_ceil(4)) {
            write!(digits, "{:04}", group(-power))?;
        }
        digits.truncate(end);
    }
    Ok(Value::Decimal(digits))
}
