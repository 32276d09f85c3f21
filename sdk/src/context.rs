//! What a handler knows about its event, and all that it can do.

use std::{fmt::Display, time::Duration};

use serde::{Serialize, de::DeserializeOwned};

use crate::{
    Alert, AlertReport, EventId, Level, LogLevel, OrReject, Outgoing, Result,
    decode::{decode, decode_sensitive},
    defer, imports,
    wit::andon::plugin::types::Event,
};

/// A handler's access to its event and to the host.
///
/// State, timers, emitted events and alerts belong to the event's tenant and key. Changes to them
/// are committed only if the handler succeeds.
pub struct Context {
    event: Event,
}

/// The event.
impl Context {
    pub(crate) fn new(event: Event) -> Self {
        Self { event }
    }

    /// Returns the event's module and its number within that module.
    pub fn event_id(&self) -> EventId {
        EventId(self.event.event_id)
    }

    /// Returns the event's unique ID. It is the same on every delivery, so it can serve as an
    /// idempotency key.
    pub fn uid(&self) -> &str {
        &self.event.uid
    }

    /// Returns the event's tenant, which is empty if the producer named none.
    pub fn tenant(&self) -> &str {
        &self.event.tenant
    }

    /// Returns the business object that the event is about, such as an order or a machine.
    pub fn key(&self) -> Option<&str> {
        self.event.key.as_deref()
    }

    /// Returns the time that the producer gave the event, or else the time that it arrived, in
    /// milliseconds since the Unix epoch.
    pub fn time_ms(&self) -> i64 {
        self.event.time_ms
    }

    /// Returns the number of this attempt, starting from 1.
    pub fn attempt(&self) -> u32 {
        self.event.attempt
    }

    /// Returns a field of the event's envelope that has no method here, such as `traceparent`.
    pub fn meta(&self, name: &str) -> Option<&str> {
        let (_, value) = self.event.meta.iter().find(|(field, _)| field == name)?;
        Some(value)
    }

    /// Returns the event's JSON data exactly as it was sent.
    pub fn raw_data(&self) -> &[u8] {
        &self.event.data
    }

    /// Decodes the event's data. A failure rejects the event, since a retry has the same data.
    pub(crate) fn data<T: DeserializeOwned>(&self) -> Result<T> {
        decode(&self.event.data).or_reject("the data does not fit")
    }
}

/// State: named values that last from one event to the next, for this plugin, tenant and key.
/// Using state on an event without a key rejects the event.
impl Context {
    /// Reads a value, or returns `None` if there is none of that name.
    pub fn get<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let Some(json) = imports::state::get(name) else {
            return Ok(None);
        };
        let value = decode_sensitive(&json, format_args!("the state {name:?}"))?;
        Ok(Some(value))
    }

    /// Stores a value as JSON, replacing any value of that name.
    pub fn set(&mut self, name: &str, value: &impl Serialize) -> Result {
        imports::state::set(name, &serde_json::to_vec(value)?);
        Ok(())
    }

    /// Changes a value and returns the result. A missing value starts from `T::default()`.
    pub fn update<T: Default + Serialize + DeserializeOwned>(
        &mut self,
        name: &str,
        change: impl FnOnce(&mut T),
    ) -> Result<T> {
        let mut value = self.get(name)?.unwrap_or_default();
        change(&mut value);
        self.set(name, &value)?;
        Ok(value)
    }

    /// Removes a value, if there is one of that name.
    pub fn delete(&mut self, name: &str) {
        imports::state::delete(name);
    }
}

/// Timers and new events.
impl Context {
    /// Schedules a call of the handler for `Timer(name)`, with `data`, after `delay`. If this key
    /// already has a timer of that name, it is replaced.
    pub fn set_timer(&mut self, name: &str, delay: Duration, data: &impl Serialize) -> Result {
        imports::timers::set(name, millis(delay), &serde_json::to_vec(data)?);
        Ok(())
    }

    /// Cancels a timer, even one that is already due but has not been handled yet.
    pub fn cancel_timer(&mut self, name: &str) {
        imports::timers::cancel(name);
    }

    /// Emits an event with this event's key.
    pub fn emit(&mut self, id: EventId, data: &impl Serialize) -> Result {
        let mut event = Outgoing::new(id, data)?;
        event.key = self.event.key.clone();
        self.send(event);
        Ok(())
    }

    /// Emits an event with a key, meta or a delay of its own.
    pub fn send(&mut self, event: Outgoing) {
        imports::bus::emit(&event.into());
    }
}

/// Alerts.
impl Context {
    /// Raises a notice, which is reported once and needs no clearing.
    pub fn notice(&mut self, name: &str, text: impl Display) {
        self.raise(Alert::new(Level::Notice, name, text));
    }

    /// Raises a warning, which stays open until it is cleared.
    pub fn warning(&mut self, name: &str, text: impl Display) {
        self.raise(Alert::new(Level::Warning, name, text));
    }

    /// Raises an alarm, which stays open until it is cleared.
    pub fn alarm(&mut self, name: &str, text: impl Display) {
        self.raise(Alert::new(Level::Alarm, name, text));
    }

    /// Raises an alert that may have recipients and data. An open alert of that name is updated.
    pub fn raise(&mut self, alert: Alert) {
        imports::alerts::raise(&alert.into());
    }

    /// Clears the alert of that name. Does nothing if no such alert is open.
    pub fn clear(&mut self, name: &str) {
        imports::alerts::clear(name, None);
    }

    /// Clears an alert, and records that `person` cleared it and not this plugin.
    pub fn clear_by(&mut self, name: &str, person: &str) {
        imports::alerts::clear(name, Some(person));
    }

    /// Returns whether this key has an open alert of that name.
    pub fn is_open(&self, name: &str) -> bool {
        imports::alerts::is_open(name)
    }

    /// For channels: declares that this key's timer named `timer` will deliver `alert` to people.
    /// The host then shows the outcome of that timer's calls as the alert's delivery status.
    pub fn carry(&mut self, alert: &AlertReport, timer: &str) {
        imports::alerts::carry(&alert.uid, timer);
    }
}

/// The host.
impl Context {
    /// Reads one of this plugin's settings, which the event's tenant may override.
    ///
    /// An error names the setting and the type that was expected, and never the value.
    pub fn setting<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        crate::setting(name)
    }

    /// Writes a line to the host's log. The line is kept even if the handler fails.
    pub fn log(&self, level: LogLevel, message: impl Display) {
        imports::host::log(level, &message.to_string());
    }

    /// Returns the host's time, in milliseconds since the Unix epoch.
    pub fn now_ms(&self) -> i64 {
        imports::host::now_ms()
    }

    /// Returns a random number from the host.
    pub fn random(&self) -> u64 {
        imports::host::random()
    }

    /// Keeps this plugin's uses of something `interval` apart, across all keys and tenants.
    ///
    /// For example, `cx.pace("erp", Duration::from_millis(100))?` before each request to an ERP
    /// keeps the requests 100 ms apart. An event that comes too early is deferred, and spends no
    /// attempt.
    pub fn pace(&mut self, name: &str, interval: Duration) -> Result {
        let interval_ms = millis(interval).try_into().unwrap_or(u32::MAX);
        match imports::host::pace(name, interval_ms) {
            0 => Ok(()),
            wait_ms => defer(Duration::from_millis(wait_ms.into())),
        }
    }
}

/// Converts a duration to whole milliseconds, saturating at `u64::MAX`.
pub(crate) fn millis(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}
