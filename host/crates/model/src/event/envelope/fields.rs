//! An envelope's top-level fields, and the names they go by.

use std::{borrow::Cow, collections::BTreeMap, fmt};

use anyhow::{Context, Result, anyhow, ensure};
use base64::prelude::*;
use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, Visitor},
};
use serde_json::value::RawValue;

use crate::event::{check_data, describe_json_error};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Field {
    EventId,
    Uid,
    Tenant,
    Key,
    Time,
    DeliverAt,
    Data,
}

impl Field {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::EventId => "event_id",
            Self::Uid => "uid",
            Self::Tenant => "tenant",
            Self::Key => "key",
            Self::Time => "time",
            Self::DeliverAt => "deliver_at",
            Self::Data => "data",
        }
    }

    fn known_as(name: &str) -> Option<Self> {
        Some(match name {
            "event_id" | "eventId" => Self::EventId,
            "uid" | "uuid" => Self::Uid,
            "tenant" | "tenantId" | "factoryId" => Self::Tenant,
            "key" | "businessId" => Self::Key,
            "time" => Self::Time,
            "deliver_at" => Self::DeliverAt,
            "data" => Self::Data,
            _ => return None,
        })
    }
}

/// The `[envelope]` table. Where a message has a name from here, that name wins over the built-in
/// ones.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
pub struct FieldNames(BTreeMap<Field, String>);

impl FieldNames {
    /// The field that goes by `name`, and whether it is the config that says so.
    pub(super) fn field(&self, name: &str) -> Option<(Field, bool)> {
        let configured = self.0.iter().find(|(_, configured)| *configured == name);
        configured
            .map(|(field, _)| (*field, true))
            .or_else(|| Some((Field::known_as(name)?, false)))
    }

    pub(super) fn outbound(&self, field: Field) -> &str {
        self.0.get(&field).map_or(field.name(), String::as_str)
    }
}

#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

struct Entry<'a> {
    name: Cow<'a, str>,
    value: &'a RawValue,
    /// The field that the name stands for, and whether that name comes from the config.
    meaning: Option<(Field, bool)>,
}

/// The fields that are neither null nor blank, in the order written.
pub(super) struct Fields<'a>(Vec<Entry<'a>>);

impl<'a> Fields<'a> {
    pub(super) fn parse(json: &'a str, names: &FieldNames) -> Result<Self> {
        let mut parser = serde_json::Deserializer::from_str(json);
        let fields = parser
            .deserialize_map(FieldsVisitor(names))
            .and_then(|fields| parser.end().map(|()| fields));
        fields.map_err(|error| match error.is_data() {
            true => anyhow!(
                "an event is a JSON object, but this begins {:.30}",
                json.trim_start()
            ),
            false => anyhow!(describe_json_error(&error)),
        })
    }

    fn has(&self, field: Field) -> bool {
        self.0
            .iter()
            .any(|entry| entry.meaning.is_some_and(|(meant, _)| meant == field))
    }

    /// If this is a CloudEvent, gives its attributes their meanings. Returns its `data_base64`, as
    /// JSON.
    pub(super) fn adopt_cloud_event(&mut self) -> Result<Option<String>> {
        if self.has(Field::EventId) || !self.0.iter().any(|entry| entry.name == "specversion") {
            return Ok(None);
        }
        for (name, field) in [
            ("type", Field::EventId),
            ("id", Field::Uid),
            ("partitionkey", Field::Key),
            ("subject", Field::Key),
        ] {
            if !self.has(field) {
                let named = self
                    .0
                    .iter_mut()
                    .filter(|entry| entry.name == name && entry.value.get() != r#""""#);
                for entry in named {
                    entry.meaning = Some((field, false));
                }
            }
        }
        let Some(entry) = self
            .0
            .extract_if(.., |entry| entry.name == "data_base64")
            .next()
        else {
            return Ok(None);
        };
        let bytes = BASE64_STANDARD
            .decode(&*scalar(entry.value)?)
            .context("data_base64 is not Base64")?;
        // What is not JSON stays as it came: a string of Base64.
        let json = String::from_utf8(bytes)
            .ok()
            .filter(|json| check_data(json).is_ok());
        Ok(Some(json.unwrap_or_else(|| entry.value.get().to_owned())))
    }

    /// Removes a field under all its names, which must agree.
    pub(super) fn take<T: PartialEq>(
        &mut self,
        field: Field,
        read: impl Fn(&'a RawValue) -> Result<T>,
    ) -> Result<Option<T>> {
        let configured = self
            .0
            .iter()
            .any(|entry| entry.meaning == Some((field, true)));
        let mut found: Option<(Cow<str>, T)> = None;
        for Entry { name, value, .. } in self
            .0
            .extract_if(.., |entry| entry.meaning == Some((field, configured)))
        {
            let value = read(value)?;
            if let Some((first, other)) = &found {
                ensure!(
                    *other == value,
                    "{} is given twice, as {first} and {name}, and the two differ",
                    field.name()
                );
            }
            found = Some((name, value));
        }
        Ok(found.map(|(_, value)| value))
    }

    pub(super) fn into_meta(self) -> Result<Vec<(String, String)>> {
        self.0
            .into_iter()
            .map(|entry| Ok((entry.name.into_owned(), scalar(entry.value)?.into_owned())))
            .collect()
    }
}

/// A string's contents, or any other value as it was written.
pub(super) fn scalar(raw: &RawValue) -> Result<Cow<'_, str>> {
    if !raw.get().starts_with('"') {
        return Ok(raw.get().into());
    }
    let Text(text) = serde_json::from_str(raw.get())
        .ok()
        .with_context(|| format!("the string {:.60} is not valid Unicode", raw.get()))?;
    Ok(text)
}

struct FieldsVisitor<'n>(&'n FieldNames);

impl<'de> Visitor<'de> for FieldsVisitor<'_> {
    type Value = Fields<'de>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an event")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut entries = Vec::with_capacity(8);
        while let Some((Text(name), value)) = map.next_entry::<Text, &RawValue>()? {
            let meaning = self.0.field(&name);
            let blank =
                value.get() == r#""""# && meaning.is_some_and(|(field, _)| field != Field::Data);
            if value.get() != "null" && !blank {
                entries.push(Entry {
                    meaning,
                    name,
                    value,
                });
            }
        }
        Ok(Fields(entries))
    }
}
