//! What a handler knows about its event, and all that it can do.

use std::{fmt::Display, time::Duration};

use serde::{Serialize, de::DeserializeOwned};

use crate::{
    Alert, AlertReport, EventId, Level, LogLevel, OrReject, Outgoing, Result, data::decode, defer, imports,
    misfit::Misfit, wit::andon::plugin::types::Event,
};

/// State, timers, emits and alerts belong to the event's tenant and key, and are kept only if the handler succeeds.
pub struct Context {
    event: Event,
}

/// The event.
impl Context {
    pub(crate) fn new(event: Event) -> Self {
        Self { event }
    }

    pub fn event_id(&self) -> EventId {
        EventId(self.event.event_id)
    }

    /// The same on every delivery of this event: use it as an idempotency key.
    pub fn uid(&self) -> &str {
        &self.event.uid
    }

    /// Empty where the producer named none.
    pub fn tenant(&self) -> &str {
        &self.event.tenant
    }

    pub fn key(&self) -> Option<&str> {
        self.event.key.as_deref()
    }

    /// The producer's time, or else arrival, in milliseconds since the Unix epoch.
    pub fn time_ms(&self) -> i64 {
        self.event.time_ms
    }

    /// 1 on the first call.
    pub fn attempt(&self) -> u32 {
        self.event.attempt
    }

    /// One of the envelope's other fields.
    pub fn meta(&self, name: &str) -> Option<&str> {
        self.event.meta.iter().find(|(have, _)| have == name).map(|(_, value)| value.as_str())
    }

    /// The event's JSON, byte for byte.
    pub fn raw_data(&self) -> &[u8] {
        &self.event.data
    }

    pub(crate) fn data<T: DeserializeOwned>(&self) -> Result<T> {
        decode(&self.event.data).or_reject("the data does not fit")
    }
}

/// State. Using it on an event without a key rejects the event.
impl Context {
    pub fn get<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let value = imports::state::get(name).map(|json| decode(&json)).transpose();
        Ok(value.map_err(|error| format!("the state {name:?} does not fit: {}", error.without_value()))?)
    }

    pub fn set(&mut self, name: &str, value: &impl Serialize) -> Result {
        imports::state::set(name, &serde_json::to_vec(value)?);
        Ok(())
    }

    /// Changes a value, starting from its default, and returns it.
    pub fn update<T: Default + Serialize + DeserializeOwned>(
        &mut self,
        name: &str,
        change: impl FnOnce(&mut T),
    ) -> Result<T> {
        let mut value = self.get(name)?.unwrap_or_default();
        change(&mut value);
        self.set(name, &value).map(|()| value)
    }

    pub fn delete(&mut self, name: &str) {
        imports::state::delete(name);
    }
}

/// Timers and new events.
impl Context {
    /// Calls the handler for `Timer(name)` with `data`, after `delay`. Replaces a timer of that name.
    pub fn set_timer(&mut self, name: &str, delay: Duration, data: &impl Serialize) -> Result {
        imports::timers::set(name, millis(delay), &serde_json::to_vec(data)?);
        Ok(())
    }

    /// Also stops a timer that is due but not yet handled.
    pub fn cancel_timer(&mut self, name: &str) {
        imports::timers::cancel(name);
    }

    /// Emits an event with this event's key.
    pub fn emit(&mut self, id: EventId, data: &impl Serialize) -> Result {
        self.send(Outgoing { key: self.event.key.clone(), ..Outgoing::new(id, data)? });
        Ok(())
    }

    /// Emits an event with a key, meta or a delay of its own.
    pub fn send(&mut self, event: Outgoing) {
        imports::bus::emit(&event.into());
    }
}

/// Alerts.
impl Context {
    /// Said once.
    pub fn notice(&mut self, name: &str, text: impl Display) {
        self.raise(Alert::new(Level::Notice, name, text));
    }

    /// Open until cleared.
    pub fn warning(&mut self, name: &str, text: impl Display) {
        self.raise(Alert::new(Level::Warning, name, text));
    }

    /// Open until cleared.
    pub fn alarm(&mut self, name: &str, text: impl Display) {
        self.raise(Alert::new(Level::Alarm, name, text));
    }

    /// Opens or updates the alert of that name.
    pub fn raise(&mut self, alert: Alert) {
        imports::alerts::raise(&alert.into());
    }

    /// Does nothing if no such alert is open.
    pub fn clear(&mut self, name: &str) {
        imports::alerts::clear(name, None);
    }

    /// Clears an alert in a person's name.
    pub fn clear_by(&mut self, name: &str, person: &str) {
        imports::alerts::clear(name, Some(person));
    }

    pub fn is_open(&self, name: &str) -> bool {
        imports::alerts::is_open(name)
    }

    /// For channels: this key's `timer` will tell people of the alert. How that ends is then shown with the alert.
    pub fn carry(&mut self, alert: &AlertReport, timer: &str) {
        imports::alerts::carry(&alert.uid, timer);
    }
}

/// The host.
impl Context {
    /// A value from this plugin's settings, which the event's tenant may override.
    ///
    /// An error names the setting and the type that was expected, and never the value.
    pub fn setting<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        setting(name)
    }

    pub fn log(&self, level: LogLevel, message: impl Display) {
        imports::host::log(level, &message.to_string());
    }

    pub fn now_ms(&self) -> i64 {
        imports::host::now_ms()
    }

    pub fn random(&self) -> u64 {
        imports::host::random()
    }

    /// Defers the event unless `interval` has passed since any call of this plugin last got past this `name`.
    pub fn pace(&mut self, name: &str, interval: Duration) -> Result {
        match imports::host::pace(name, millis(interval).try_into().unwrap_or(u32::MAX)) {
            0 => Ok(()),
            wait_ms => defer(Duration::from_millis(wait_ms.into())),
        }
    }
}

/// A setting outside a handler, such as to choose what [`handlers!`](crate::handlers) subscribes to.
pub fn setting<T: DeserializeOwned>(name: &str) -> Result<Option<T>> {
    let value = imports::host::setting(name).map(|text| decode_setting(&text)).transpose();
    Ok(value.map_err(|error| format!("the setting {name:?} does not fit: {}", error.without_value()))?)
}

/// A string comes as it is, and anything else as JSON.
fn decode_setting<T: DeserializeOwned>(text: &str) -> std::result::Result<T, Misfit> {
    serde_json::from_value(text.into()).or_else(|as_string| match decode(text.as_bytes()) {
        Err(Misfit::NotJson(_)) => Err(Misfit::wrong_shape(&as_string, "")),
        as_json => as_json,
    })
}

pub(crate) fn millis(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}
