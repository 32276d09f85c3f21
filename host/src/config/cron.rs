//! Cron expressions. Six fields mean what Spring's `CronExpression` means, and five what Unix cron
//! does.
//!
//! croner finds the ticks. This file covers the places where its own dialect differs from those
//! two.

use anyhow::{Context, Result, anyhow};
use croner::{
    Cron,
    errors::CronError,
    parser::{CronParser, FixedTimeRule},
};
use jiff::{SignedDuration, ZonedDateTime};

/// Spring numbers these from 1.
const WEEKDAYS: [&str; 7] = ["MON", "TUE", "WED", "THU", "FRI", "SAT", "SUN"];
/// The positions of the two day fields in an expression that begins with seconds.
const DAY_OF_MONTH: usize = 3;
const DAY_OF_WEEK: usize = 5;
/// Every combination of a date and a weekday comes round within 40 years.
const MAX_SKIPPED_DAYS: usize = 40 * 366;

#[derive(Clone, PartialEq)]
pub(super) struct Expression {
    cron: Cron,
    /// If this is set, `cron` allows every day of the month, and this chooses among them.
    days: Option<DayFilter>,
}

/// A day-of-month field that holds Spring's `L-3`, which croner does not have.
#[derive(Clone, PartialEq)]
struct DayFilter {
    days_before_last: Vec<i8>,
    /// Matches at any time on the days that the rest of the field lists.
    other_days: Option<Cron>,
}

/// How the day of the month and the day of the week combine, when neither is `*`.
#[derive(Clone, Copy, PartialEq)]
enum DayRule {
    Both,
    Either,
}

impl Expression {
    /// An error quotes no part of `text`.
    pub(super) fn parse(text: &str) -> Result<Self> {
        let text = text.to_uppercase();
        let fields: Vec<&str> = text.split_whitespace().collect();
        match fields[..] {
            [_, _, day_of_month, _, day_of_week] => {
                // Unix cron looks only at the first character, so `*/2` counts as a star too.
                let has_star =
                    day_of_month.starts_with(['*', '?']) || day_of_week.starts_with(['*', '?']);
                let rule = if has_star {
                    DayRule::Both
                } else {
                    DayRule::Either
                };
                Ok(Self {
                    cron: compile(&text, rule)?,
                    days: None,
                })
            }
            // A seventh field is the year.
            [_, _, _, _, _, _] | [_, _, _, _, _, _, _] => Self::parse_spring(&fields),
            // A macro such as `@daily`, which both dialects read alike, or else a mistake.
            _ => Ok(Self {
                cron: compile(&text, DayRule::Both)?,
                days: None,
            }),
        }
    }

    fn parse_spring(fields: &[&str]) -> Result<Self> {
        let weekdays = spring_weekdays(fields[DAY_OF_WEEK]);
        let days = DayFilter::parse(fields[DAY_OF_MONTH])?;

        let mut fields = fields.to_vec();
        fields[DAY_OF_WEEK] = &weekdays;
        if days.is_some() {
            fields[DAY_OF_MONTH] = "*";
        }
        Ok(Self {
            cron: compile(&fields.join(" "), DayRule::Both)?,
            days,
        })
    }

    /// The first tick after `time`.
    pub(super) fn after(&self, time: &ZonedDateTime) -> Option<ZonedDateTime> {
        let mut tick = self.cron.find_next_occurrence(time, false).ok()?;
        for _ in 0..MAX_SKIPPED_DAYS {
            if self.allows_day_of(&tick) {
                return Some(tick);
            }
            let next_day = tick.tomorrow().ok()?.start_of_day().ok()?;
            tick = self.cron.find_next_occurrence(&next_day, true).ok()?;
        }
        None
    }

    /// The last tick that is not after `time`.
    pub(super) fn at_or_before(&self, time: &ZonedDateTime) -> Option<ZonedDateTime> {
        let mut tick = self.cron.find_previous_occurrence(time, true).ok()?;
        for _ in 0..MAX_SKIPPED_DAYS {
            if self.allows_day_of(&tick) {
                return Some(tick);
            }
            let end_of_previous_day = tick
                .start_of_day()
                .ok()?
                .checked_sub(SignedDuration::from_secs(1))
                .ok()?;
            tick = self
                .cron
                .find_previous_occurrence(&end_of_previous_day, true)
                .ok()?;
        }
        None
    }

    fn allows_day_of(&self, time: &ZonedDateTime) -> bool {
        self.days.as_ref().is_none_or(|days| days.matches(time))
    }
}

impl DayFilter {
    /// `None` if croner can read the field by itself.
    fn parse(field: &str) -> Result<Option<Self>> {
        let mut days_before_last = Vec::new();
        let mut other_items = Vec::new();
        for item in field.split(',') {
            match item.strip_prefix("L-") {
                Some(digits) => {
                    let days = digits.parse().ok().filter(|days| (1..=30).contains(days));
                    days_before_last.push(days.context("L- takes a number of days from 1 to 30")?);
                }
                None => other_items.push(item),
            }
        }
        if days_before_last.is_empty() {
            return Ok(None);
        }
        let other_days = if other_items.is_empty() {
            None
        } else {
            Some(compile(
                &format!("* * * {} * *", other_items.join(",")),
                DayRule::Both,
            )?)
        };
        Ok(Some(Self {
            days_before_last,
            other_days,
        }))
    }

    fn matches(&self, time: &ZonedDateTime) -> bool {
        self.days_before_last
            .contains(&(time.days_in_month() - time.day()))
            || self
                .other_days
                .as_ref()
                .is_some_and(|days| days.is_time_matching(time) == Ok(true))
    }
}

/// Rewrites a day-of-week field with explicit numeric ranges. Spring's week runs from Monday (1) to
/// Sunday (7), and croner's from Sunday (0), so they would count the steps of `*/2` from different
/// days.
fn spring_weekdays(field: &str) -> String {
    let mut field = field.to_owned();
    for (number, name) in (1..).zip(WEEKDAYS) {
        field = field.replace(name, &number.to_string());
    }
    let items = field.split(',').map(|item| {
        // Sunday is 0 where it begins a range.
        if let Some(rest) = item.strip_prefix("7-") {
            return format!("0-{rest}");
        }
        match item.split_once('/') {
            Some(("*" | "?" | "", step)) => format!("1-7/{step}"),
            Some((first, step)) if !first.contains('-') => format!("{first}-7/{step}"),
            _ => item.to_owned(),
        }
    });
    items.collect::<Vec<_>>().join(",")
}

fn compile(text: &str, rule: DayRule) -> Result<Cron> {
    let parser = CronParser::builder()
        .dom_and_dow(rule == DayRule::Both)
        // Spring writes `0/5`.
        .sloppy_ranges(true)
        // A job at `2,14` should not be lost to the hour that summer time skips.
        .fixed_time_rule(FixedTimeRule::NoWildcard)
        .build();
    parser.parse(text).map_err(|error| match error {
        // croner's own message for this quotes the field.
        CronError::IllegalCharacters(_) => {
            anyhow!("a field has a character or a name that it does not take")
        }
        other => anyhow!("{other}"),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The first four days with a tick from Friday 2027-01-01 on. Also checks that a backward
    /// search finds the same.
    fn days(text: &str) -> String {
        let expression = Expression::parse(text).unwrap();
        let start: ZonedDateTime = "2026-12-31T23:59:59[Europe/Berlin]".parse().unwrap();
        let ticks = std::iter::successors(expression.after(&start), |tick| expression.after(tick));
        let ticks: Vec<_> = ticks.take(4).collect();
        for pair in ticks.windows(2) {
            let just_before = pair[1].checked_sub(SignedDuration::from_secs(1)).unwrap();
            assert_eq!(
                expression.at_or_before(&just_before).as_ref(),
                Some(&pair[0]),
                "{text}"
            );
        }
        ticks
            .iter()
            .map(|tick| tick.strftime("%m-%d").to_string())
            .collect::<Vec<_>>()
            .join(" ")
    }

    #[test]
    fn six_fields_are_springs() {
        for (text, expected) in [
            ("0 0 8 1-7 * SAT", "01-02 02-06 03-06 04-03"),
            ("0 0 8 ? * 1", "01-04 01-11 01-18 01-25"),
            ("0 0 8 ? * 0", "01-03 01-10 01-17 01-24"),
            ("0 0 8 ? * 7", "01-03 01-10 01-17 01-24"),
            ("0 0 8 * * */2", "01-01 01-03 01-04 01-06"),
            ("0 0 8 * * FRI/2", "01-01 01-03 01-08 01-10"),
            ("0 0 8 * * 7-1", "01-03 01-04 01-10 01-11"),
            ("0 0 8 * * sat-sun", "01-02 01-03 01-09 01-10"),
            ("0 0 8 L * *", "01-31 02-28 03-31 04-30"),
            ("0 0 0 L-3 * *", "01-28 02-25 03-28 04-27"),
            ("0 0 8 1W,L-1 * *", "01-01 01-30 02-01 02-27"),
            ("0 0 8 L-1 * FRI", "07-30 09-29 03-30 06-29"),
            ("0 0 8 LW * *", "01-29 02-26 03-31 04-30"),
            ("0 0 8 2W * ?", "01-01 02-02 03-02 04-02"),
            ("0 0 8 ? * THUL", "01-28 02-25 03-25 04-29"),
            ("0 0 8 ? * SUN#2", "01-10 02-14 03-14 04-11"),
            ("0 0 8 1-7 * SAT 2027", "01-02 02-06 03-06 04-03"),
            ("@weekly", "01-03 01-10 01-17 01-24"),
            ("0 0 8 L-30 2 *", ""),
        ] {
            assert_eq!(days(text), expected, "{text}");
        }
    }

    #[test]
    fn five_fields_are_unix_crons() {
        for (text, expected) in [
            ("0 8 5,6 * SAT", "01-02 01-05 01-06 01-09"),
            ("0 8 */2 * SAT", "01-09 01-23 02-13 02-27"),
            ("0 8 * * */2", "01-02 01-03 01-05 01-07"),
        ] {
            assert_eq!(days(text), expected, "{text}");
        }
    }
}
