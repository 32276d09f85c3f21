//! Schemas that utoipa cannot derive, mostly because the type belongs to a crate that knows
//! nothing of HTTP.

use andon_model::{Cause, PluginCommand};
use serde::{
    Deserializer,
    de::{DeserializeOwned, Error as _, Visitor, value::Error},
    forward_to_deserialize_any,
};
use utoipa::{
    PartialSchema, ToSchema,
    openapi::{ObjectBuilder, RefOr, Schema, Type, schema::SchemaType},
};

/// A string that names one of an enum's variants. The names come from the enum's own
/// `Deserialize`, so a new variant is in the document at once.
pub(super) fn variants_of<T: DeserializeOwned>() -> ObjectBuilder {
    let mut names: &[&str] = &[];
    // It always fails, since the recorder has no value to give.
    let _ = T::deserialize(VariantRecorder(&mut names));
    ObjectBuilder::new()
        .schema_type(Type::String)
        .enum_values(Some(names.iter().copied()))
}

/// Notes which variants an enum offers to read.
struct VariantRecorder<'a>(&'a mut &'static [&'static str]);

impl<'de> Deserializer<'de> for VariantRecorder<'_> {
    type Error = Error;

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _name: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        *self.0 = variants;
        self.deserialize_any(visitor)
    }

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Error> {
        Err(Error::custom("there is no value to read"))
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit
        unit_struct newtype_struct seq tuple tuple_struct map struct identifier ignored_any
    }
}

/// Stands for [`Cause`] in the document.
pub struct CauseSchema;

impl PartialSchema for CauseSchema {
    fn schema() -> RefOr<Schema> {
        variants_of::<Cause>().into()
    }
}

impl ToSchema for CauseSchema {
    fn name() -> std::borrow::Cow<'static, str> {
        "Cause".into()
    }
}

/// Stands for [`PluginCommand`] in the document.
pub struct PluginCommandSchema;

impl PartialSchema for PluginCommandSchema {
    fn schema() -> RefOr<Schema> {
        variants_of::<PluginCommand>().into()
    }
}

impl ToSchema for PluginCommandSchema {}

pub(super) fn integer_or_string() -> ObjectBuilder {
    ObjectBuilder::new().schema_type(SchemaType::from_iter([Type::Integer, Type::String]))
}

pub(super) fn string_integer_or_null() -> ObjectBuilder {
    let types = [Type::String, Type::Integer, Type::Null];
    ObjectBuilder::new().schema_type(SchemaType::from_iter(types))
}

/// Stands for a `String` that holds an RFC 3339 time, where `format` cannot reach it.
#[derive(ToSchema)]
#[schema(value_type = String, format = DateTime, description = "An RFC 3339 time.")]
pub struct TimeSchema(#[expect(dead_code, reason = "only its schema is used")] String);
