//! One `[schedules.NAME]` table, and when it ticks.

use andon_model::{
    Catalogue, EventId, MAX_NAME_BYTES, Name, OneOrMany,
    clock::now_ms,
    units::{event_id, json_of, text_of},
};
use anyhow::{Context, Result};
use jiff::{Timestamp, tz::TimeZone};
use serde::Deserialize;

use super::cron::Expression;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Written {
    cron: String,
    zone: Option<String>,
    event: toml::Value,
    key: Option<toml::Value>,
    data: Option<toml::Value>,
    tenants: Option<OneOrMany>,
}

#[derive(Clone, PartialEq)]
pub struct Schedule {
    cron: Expression,
    zone: TimeZone,
    /// The expression and the zone, as written.
    pub when: String,
    pub event: EventId,
    pub key: Option<Name>,
    pub data: String,
    pub tenants: Vec<Name>,
}

impl Schedule {
    pub(super) fn new(written: Written, catalogue: &Catalogue) -> Result<Self> {
        let Written {
            cron,
            zone,
            event,
            key,
            data,
            tenants,
        } = written;
        let zone_name = zone.as_deref().unwrap_or("UTC");
        let schedule = Self {
            cron: Expression::parse(&cron).context("cron is not a cron expression")?,
            zone: TimeZone::get(zone_name)
                .ok()
                .context("zone is not a time zone such as \"Asia/Shanghai\"")?,
            when: format!("{cron} {zone_name}"),
            event: event_id(&event, catalogue).context("event")?,
            key: key
                .map(|key| text_of(&key).into())
                .filter(|key: &Name| !key.is_empty()),
            data: data.as_ref().map(json_of).unwrap_or_default().to_string(),
            tenants: tenants.map_or(vec![Name::default()], |tenants| {
                tenants.0.into_iter().map(Name::from).collect()
            }),
        };
        let too_long = schedule
            .tenants
            .iter()
            .chain(&schedule.key)
            .any(|name| name.len() > MAX_NAME_BYTES);
        anyhow::ensure!(
            !too_long,
            "a key or a tenant is longer than {MAX_NAME_BYTES} bytes"
        );
        schedule.next_after(now_ms()).context("cron never ticks")?;
        Ok(schedule)
    }

    pub fn next_after(&self, time_ms: i64) -> Option<i64> {
        let next = self.cron.after(&self.local(time_ms)?)?;
        Some(next.timestamp().as_millisecond())
    }

    /// The last tick that is after `after_ms`, and not after `now_ms`.
    pub fn latest(&self, after_ms: i64, now_ms: i64) -> Option<i64> {
        let first = self.next_after(after_ms).filter(|first| *first <= now_ms)?;
        let last = self.cron.at_or_before(&self.local(now_ms)?);
        Some(last.map_or(first, |last| last.timestamp().as_millisecond().max(first)))
    }

    /// The ticks after `time_ms`, in the schedule's own zone.
    pub fn ticks_after(&self, time_ms: i64) -> impl Iterator<Item = jiff::ZonedDateTime> {
        let first = self.local(time_ms).and_then(|time| self.cron.after(&time));
        std::iter::successors(first, |tick| self.cron.after(tick))
    }

    fn local(&self, time_ms: i64) -> Option<jiff::ZonedDateTime> {
        Some(
            Timestamp::from_second(time_ms.div_euclid(1000))
                .ok()?
                .to_zoned_datetime(self.zone.clone()),
        )
    }
}

#[cfg(test)]
mod tests {
    use andon_model::{parse_time, rfc3339};

    use super::*;

    fn ticks(cron: &str, zone: &str, from: &str, until: &str) -> Vec<String> {
        let written =
            toml::from_str(&format!("cron = {cron:?}\nzone = {zone:?}\nevent = 1")).unwrap();
        let schedule = Schedule::new(written, &Catalogue::default()).unwrap();
        let mut last = parse_time(from).unwrap();
        let mut ticks = Vec::new();
        for now_ms in (last..parse_time(until).unwrap()).step_by(7 * 60_000 + 1) {
            if let Some(tick) = schedule.latest(last, now_ms) {
                ticks.push(rfc3339(tick)[5..16].to_owned());
                last = tick;
            }
        }
        ticks
    }

    #[test]
    fn a_daily_tick_is_in_its_zone_and_comes_once_when_summer_time_begins_and_ends() {
        let berlin = |from, until| ticks("30 2 * * *", "Europe/Berlin", from, until);
        assert_eq!(
            berlin("2027-03-27T00:00Z", "2027-03-30T00:00Z"),
            ["03-27T01:30", "03-28T01:00", "03-29T00:30"]
        );
        assert_eq!(
            berlin("2027-10-30T00:00Z", "2027-11-02T00:00Z"),
            ["10-30T00:30", "10-31T00:30", "11-01T01:30"]
        );
    }

    #[test]
    fn springs_spelling_is_understood() {
        let ticks = ticks(
            "0 0/30 8 ? * MON-FRI",
            "Asia/Shanghai",
            "2027-01-02T00:00Z",
            "2027-01-05T00:00Z",
        );
        assert_eq!(ticks, ["01-04T00:00", "01-04T00:30"]);
    }
}
