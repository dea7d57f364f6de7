//! The `timer` cell.

use std::sync::Arc;

use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule};
use schemars::JsonSchema;
use serde::Deserialize;
use weir_core::MessageType::{AggregationRelease, AggregationReset};
use weir_core::text::quote_text;
use weir_core::time::{Duration, TimeGrid, Zone};
use weir_core::{
    BuildContext, BuiltCell, CellKind, CellProperties, ConfigError, Contract, Fields, Role,
    Schedule,
};

pub const CONTRACT: Contract = Contract {
    receives: &[],
    sends: &[AggregationRelease, AggregationReset],
};

/// Sends release and reset commands on a schedule.
///
/// Each tick sends the commands that have a route. If `AggregationRelease` and `AggregationReset`
/// are routed to the same cell, that cell performs one atomic release with reset.
///
/// Ticks that were missed while the daemon was down are combined into one tick at startup. Under
/// `weir run`, a timer ticks only while live input, such as a pipe, is being read.
///
/// At a daylight-saving transition, a `cron` schedule with fixed times of day, such as
/// `30 2,14 * * *`, ticks once for a repeated time, and at the end of the gap for a skipped time. A
/// schedule with `*` or `/` in its time fields ticks whenever the wall clock matches.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TimerSettings {
    /// The interval between ticks, such as `10s` or `1 month`. Ticks are aligned with the
    /// boundaries of tumbling windows of that size.
    every: Option<String>,
    /// A cron expression, instead of `every`: minute, hour, day, month and weekday, such as
    /// `0 6 1 * *`. With six fields, the first is the second.
    cron: Option<String>,
    /// The time zone in which the schedule is evaluated. The default is UTC.
    timezone: Option<String>,
}

/// The schedule of the `every` setting.
struct IntervalSchedule {
    grid: TimeGrid,
}

impl IntervalSchedule {
    fn parse(interval: &str, zone: Zone) -> Result<Self, ConfigError> {
        let grid = TimeGrid::new(interval.parse()?, Duration::default(), zone)?;
        Ok(Self { grid })
    }
}

impl Schedule for IntervalSchedule {
    fn next_tick_after(&self, instant: i64) -> Option<i64> {
        Some(self.grid.bucket_bounds(instant).end)
    }
}

/// The schedule of the `cron` setting.
struct CronSchedule {
    cron: Cron,
    zone: Zone,
}

impl CronSchedule {
    fn parse(expression: &str, zone: Zone) -> Result<Self, ConfigError> {
        let create_error = |cause: &str| {
            let expression = quote_text(expression);
            ConfigError::new(format!("{expression} is not a valid schedule: {cause}"))
                .with_hint("give minute, hour, day, month and weekday, as in `0 6 1 * *`")
        };
        let cron = CronParser::builder()
            .fixed_time_rule(FixedTimeRule::NoWildcard)
            .build()
            .parse(expression)
            .map_err(|error| create_error(&error.to_string()))?;
        let schedule = Self { cron, zone };
        if schedule.next_tick_after(0).is_none() {
            return Err(create_error("no date matches, so the timer never ticks"));
        }
        Ok(schedule)
    }
}

impl Schedule for CronSchedule {
    fn next_tick_after(&self, instant: i64) -> Option<i64> {
        let local_time = self.zone.to_zoned(instant);
        let tick = self.cron.find_next_occurrence(&local_time, false).ok()?;
        Some(tick.timestamp().as_microsecond())
    }
}

impl TimerSettings {
    fn build_schedule(&self, context: &mut BuildContext<'_>) -> Option<Arc<dyn Schedule>> {
        let zone = context.resolve_zone(self.timezone.as_deref());
        match (&self.every, &self.cron) {
            (Some(interval), None) => {
                let schedule = IntervalSchedule::parse(interval, zone);
                Some(Arc::new(context.ok_or_report(&["every"], schedule)?))
            }
            (None, Some(expression)) => {
                let schedule = CronSchedule::parse(expression, zone);
                Some(Arc::new(context.ok_or_report(&["cron"], schedule)?))
            }
            _ => {
                let error = ConfigError::new("a timer needs exactly one of `every` and `cron`")
                    .with_hint("try `every = \"1h\"`");
                context.report_error(&[], error);
                None
            }
        }
    }
}

impl CellKind for TimerSettings {
    fn build(&self, context: &mut BuildContext<'_>) -> Option<BuiltCell> {
        let role = Role::Timer(self.build_schedule(context)?);
        let properties = CellProperties {
            always_resets: true,
            ..CellProperties::default()
        };
        Some(BuiltCell::new(Fields::default(), role).with_properties(properties))
    }
}

#[cfg(test)]
mod tests {
    use weir_core::Value;
    use weir_core::time::TimeFormat;

    use super::*;

    /// Returns the first four ticks of `cron` in Berlin after midnight UTC on `date`, each as the
    /// day of the month and the time in UTC.
    fn list_ticks(cron: &str, date: &str) -> String {
        let schedule = CronSchedule::parse(cron, "Europe/Berlin".parse().unwrap()).unwrap();
        let mut instant = TimeFormat::default().parse(date.as_bytes()).unwrap();
        let mut ticks = Vec::new();
        for _ in 0..4 {
            instant = schedule.next_tick_after(instant).unwrap();
            ticks.push(Value::Time(instant).to_string()[8..16].to_owned());
        }
        ticks.join(" ")
    }

    #[test]
    fn a_repeated_fixed_time_ticks_once() {
        assert_eq!(
            list_ticks("30 2,14 * * *", "2026-10-25"),
            "25T00:30 25T13:30 26T01:30 26T13:30"
        );
        assert_eq!(
            list_ticks("15,45 2-3 * * *", "2026-10-25"),
            "25T00:15 25T00:45 25T02:15 25T02:45"
        );
    }

    #[test]
    fn a_skipped_fixed_time_ticks_at_the_end_of_the_gap() {
        assert_eq!(
            list_ticks("30 2,14 * * *", "2026-03-29"),
            "29T01:00 29T12:30 30T00:30 30T12:30"
        );
        assert_eq!(
            list_ticks("0 2-4 * * *", "2026-03-29"),
            "29T01:00 29T02:00 30T00:00 30T01:00"
        );
    }

    #[test]
    fn a_wildcard_schedule_keeps_its_interval_through_both_changes() {
        assert_eq!(
            list_ticks("30 * * * *", "2026-10-25"),
            "25T00:30 25T01:30 25T02:30 25T03:30"
        );
        assert_eq!(
            list_ticks("30 * * * *", "2026-03-29"),
            "29T00:30 29T01:30 29T02:30 29T03:30"
        );
    }
}
