//! The settings of a timestamp field, and parsing according to them.

use jiff::fmt::strtime::BrokenDownTime;
use schemars::JsonSchema;
use serde::Deserialize;

use super::duration::{DAY, SECOND};
use super::epoch_unit::{EpochUnit, convert_excel_number};
use super::flexible::parse_flexible;
use super::gregorian::{checked_instant, from_civil_time};
use super::iso::{DateCache, ParsedTime, parse_iso};
use super::zone::Zone;
use crate::decimal;
use crate::error::ParseErrorKind::{Ambiguous, OutOfRange, Syntax};
use crate::error::{ConfigError, ParseError};

/// Which occurrence is meant by a local time that occurs twice, when daylight saving time ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum RepeatedHour {
    /// The occurrence in daylight saving time.
    First,
    /// The occurrence after the clocks went back.
    Second,
}

/// How the timestamps of one field are written.
#[derive(Clone, Debug, Default)]
pub struct TimeFormat {
    /// The unit of timestamps that are numbers.
    pub unit: Option<EpochUnit>,
    /// A `strptime` pattern. Without one, every unambiguous notation is accepted.
    pub pattern: Option<String>,
    /// The zone of timestamps without an offset. `None` is UTC.
    pub zone: Option<Zone>,
    /// How to resolve a wall time that occurs twice in `zone`. With `None`, it is an error.
    pub repeated_hour: Option<RepeatedHour>,
}

impl TimeFormat {
    /// Validates a `strptime` pattern.
    ///
    /// # Errors
    /// Fails if `pattern` repeats a directive, is ambiguous, or cannot parse its own output.
    pub fn check_pattern(pattern: &str) -> Result<(), ConfigError> {
        let directives = pattern.replace("%%", "");
        let count_directive = |directive: &str| directives.matches(directive).count();
        for directive in ["%m", "%M", "%d", "%H", "%S"] {
            if count_directive(directive) > 1 {
                return Err(
                    ConfigError::new(format!("the format has `{directive}` twice"))
                        .with_hint("`%m` is the month, and `%M` the minute"),
                );
            }
        }
        if count_directive("%I") > count_directive("%p") + count_directive("%P") {
            return Err(ConfigError::new("`%I` counts only to 12")
                .with_hint("add `%p` for AM and PM, or use `%H`"));
        }
        if count_directive("%Z") > 0 {
            return Err(ConfigError::new(
                "`%Z` cannot be parsed, because zone abbreviations are ambiguous",
            )
            .with_hint("write the abbreviation as literal text, and set `timezone`"));
        }

        let create_error = |cause: &dyn std::fmt::Display| {
            ConfigError::new(format!(
                "the format `{pattern}` cannot read timestamps: {cause}"
            ))
            .with_hint("it needs a year, a month and a day, as in `%d.%m.%Y %H:%M`")
        };
        let mut sample = String::new();
        Zone::default()
            .format_instant(20_000 * DAY, pattern, &mut sample)
            .map_err(|error| create_error(&error))?;
        let format = Self {
            pattern: Some(pattern.to_owned()),
            ..Self::default()
        };
        format
            .parse(sample.as_bytes())
            .map_err(|error| create_error(&error))?;
        Ok(())
    }

    /// Parses `text` as an instant, truncated to the microsecond.
    ///
    /// # Errors
    /// Fails if `text` does not match the format, is ambiguous, or is outside the years 0 to 9999.
    pub fn parse(&self, text: &[u8]) -> Result<i64, ParseError> {
        if let Some(unit) = self.unit
            && let Ok(number) = decimal::parse(text, unit.parse_scale())
        {
            return self.convert_number(text, unit, number.digits);
        }
        let parsed = if let Some(pattern) = &self.pattern {
            parse_with_pattern(text, pattern)?
        } else if let Some(parsed) = parse_iso(text, &mut DateCache::default()) {
            parsed
        } else {
            parse_flexible(text)?
        };
        let instant = match parsed.utc_offset {
            Some(offset) => parsed.wall_time - offset,
            None => self.apply_zone(text, parsed.wall_time)?,
        };
        check_range(text, instant)
    }

    /// Returns `unit`, if [`EpochUnit::to_instant`] is sufficient to convert an integer. That is
    /// not the case for a spreadsheet's day number in a `zone`, which also needs the zone's offset.
    pub fn get_absolute_unit(&self) -> Option<EpochUnit> {
        self.unit
            .filter(|&unit| unit != EpochUnit::Excel || self.zone.is_none())
    }

    /// Converts `digits`, parsed from `text` at the scale of `unit`, to an instant.
    fn convert_number(
        &self,
        text: &[u8],
        unit: EpochUnit,
        digits: i128,
    ) -> Result<i64, ParseError> {
        const HINT: &str = "check `unit`";
        let instant = if unit == EpochUnit::Excel {
            let wall_time = convert_excel_number(digits).ok_or_else(|| {
                ParseError::new(OutOfRange, text, "is not a spreadsheet's day number")
                    .with_hint(HINT)
            })?;
            self.apply_zone(text, wall_time)?
        } else {
            i64::try_from(digits.div_euclid(1000)).unwrap_or(i64::MAX)
        };
        check_range(text, instant).map_err(|error| error.with_hint(HINT))
    }

    /// Converts `wall_time`, parsed from `text`, to an instant.
    fn apply_zone(&self, text: &[u8], wall_time: i64) -> Result<i64, ParseError> {
        let Some(zone) = &self.zone else {
            return Ok(wall_time);
        };
        let resolved = zone.resolve_wall_time(wall_time);
        match self.repeated_hour {
            Some(RepeatedHour::First) => Ok(resolved.earlier),
            Some(RepeatedHour::Second) => Ok(resolved.later),
            None if resolved.earlier == resolved.later => Ok(resolved.earlier),
            None => Err(
                ParseError::new(Ambiguous, text, "occurs twice, as the clocks go back")
                    .with_hint("set `repeated_hour` to \"first\" or \"second\""),
            ),
        }
    }
}

fn check_range(text: &[u8], instant: i64) -> Result<i64, ParseError> {
    checked_instant(instant)
        .ok_or_else(|| ParseError::new(OutOfRange, text, "is outside the years 0 to 9999"))
}

fn parse_with_pattern(text: &[u8], pattern: &str) -> Result<ParsedTime, ParseError> {
    let create_error = |cause: &dyn std::fmt::Display| {
        let predicate = format!("does not fit the format `{pattern}` ({cause})");
        ParseError::new(Syntax, text, predicate)
    };
    let fields = BrokenDownTime::parse(pattern, text).map_err(|error| create_error(&error))?;
    if let Some(instant) = fields.timestamp() {
        return Ok(ParsedTime {
            wall_time: instant.as_microsecond(),
            utc_offset: Some(0),
        });
    }
    let time = fields.to_datetime().map_err(|error| create_error(&error))?;
    // `%Y` would parse the year of `04.05.26` as 26.
    if time.year() < 100 {
        return Err(create_error(&"a year of two digits needs `%y`"));
    }
    Ok(ParsedTime {
        wall_time: from_civil_time(time),
        utc_offset: fields
            .offset()
            .map(|offset| i64::from(offset.seconds()) * SECOND),
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::time::writer::write_timestamp;
    use crate::value::Value;

    /// Parses `text`, and formats the instant in UTC.
    fn parse_to_utc(format: &TimeFormat, text: &str) -> String {
        Value::Time(format.parse(text.as_bytes()).unwrap()).to_string()
    }

    fn create_unit_format(unit: EpochUnit) -> TimeFormat {
        TimeFormat {
            unit: Some(unit),
            ..TimeFormat::default()
        }
    }

    fn create_paris_format() -> TimeFormat {
        TimeFormat {
            zone: Some("Europe/Paris".parse().unwrap()),
            ..TimeFormat::default()
        }
    }

    #[test]
    fn unambiguous_notations_parse_to_the_same_instant() {
        for text in [
            "2026-05-24T14:05:00Z",
            "2026-05-24 14:05",
            "2026-05-24t14:05:00.000000001z",
            "2026-05-24 19:35:00 +05:30",
            "2026-05-24T12:05:00-0200",
            "2026-05-24 16:05:00+02",
            "2026/5/24 2:05:00 PM",
            "20260524T140500Z",
            "24.05.2026 14:05",
            "24/05/2026 14:05:00 UTC",
            "5/24/2026, 2:05 pm",
            "24-May-2026 14:05",
            "May 24, 2026 14:05",
            "Sun, 24 May 2026 14:05:00 GMT",
        ] {
            let actual = parse_to_utc(&TimeFormat::default(), text);
            assert_eq!(actual, "2026-05-24T14:05:00Z", "{text}");
        }
    }

    #[test]
    fn an_error_has_a_kind_and_names_the_text_and_the_cause() {
        for (text, expected_kind, expected_cause) in [
            ("03/04/2026", Ambiguous, "`format`"),
            ("24.05.26", Ambiguous, "`format`"),
            ("1780000020", Ambiguous, "`unit`"),
            ("2026-10-25 02:30", Ambiguous, "`repeated_hour`"),
            ("2026-02-29T00:00:00Z", OutOfRange, "no such day"),
            ("2026-05-04T25:00:00Z", OutOfRange, "no such time"),
            ("2026-05-04 10:00 EST", Syntax, "`format`"),
        ] {
            let error = create_paris_format().parse(text.as_bytes()).unwrap_err();
            assert_eq!(error.kind, expected_kind, "{error}");
            assert!(error.message.contains(text), "{error}");
            assert!(error.to_string().contains(expected_cause), "{error}");
        }
    }

    #[test]
    fn repeated_hour_selects_an_occurrence() {
        for (repeated_hour, expected) in [
            (RepeatedHour::First, "2026-10-25T00:30:00Z"),
            (RepeatedHour::Second, "2026-10-25T01:30:00Z"),
        ] {
            let format = TimeFormat {
                repeated_hour: Some(repeated_hour),
                ..create_paris_format()
            };
            assert_eq!(parse_to_utc(&format, "2026-10-25 02:30"), expected);
        }
    }

    #[test]
    fn numbers_are_parsed_in_the_configured_unit() {
        let seconds = create_unit_format(EpochUnit::S);
        let nanoseconds = create_unit_format(EpochUnit::Ns);
        assert_eq!(parse_to_utc(&seconds, "-0.25"), "1969-12-31T23:59:59.750Z");
        assert_eq!(
            parse_to_utc(&nanoseconds, "1780000020000001999"),
            "2026-05-28T20:27:00.000001Z"
        );
        let error = seconds.parse(b"1780000020000").unwrap_err();
        assert_eq!(error.hint, Some("check `unit`"));
    }

    #[test]
    fn excel_day_numbers_are_wall_times() {
        let excel = create_unit_format(EpochUnit::Excel);
        assert_eq!(
            parse_to_utc(&excel, "46146.3333333333"),
            "2026-05-04T08:00:00Z"
        );
        assert_eq!(parse_to_utc(&excel, "59"), "1900-02-28T00:00:00Z");
        assert_eq!(parse_to_utc(&excel, "61"), "1900-03-01T00:00:00Z");
        for invalid in ["60", "0.5", "-1", "1780000020"] {
            let error = excel.parse(invalid.as_bytes()).unwrap_err();
            assert_eq!(error.hint, Some("check `unit`"), "{invalid}");
        }
        let paris = TimeFormat {
            unit: excel.unit,
            ..create_paris_format()
        };
        assert_eq!(parse_to_utc(&paris, "46146.5"), "2026-05-04T10:00:00Z");
    }

    #[test]
    fn an_instant_whose_local_year_is_out_of_range_is_written_in_utc() {
        for (text, zone) in [
            ("9999-12-31T23:59:59Z", "Europe/Paris"),
            ("0000-01-01T03:00:00Z", "-05:00"),
        ] {
            let instant = TimeFormat::default().parse(text.as_bytes()).unwrap();
            let mut output = Vec::new();
            write_timestamp(&mut output, instant, Some(&zone.parse().unwrap()));
            assert_eq!(String::from_utf8(output).unwrap(), text);
        }
    }

    proptest! {
        #![proptest_config(crate::create_seeded_config(256))]

        #[test]
        fn a_written_timestamp_round_trips_through_every_parser(
            instant in -700_000 * DAY..2_900_000 * DAY,
        ) {
            let mut text = Vec::new();
            write_timestamp(&mut text, instant, Some(&"America/St_Johns".parse().unwrap()));
            let reference: jiff::Timestamp = std::str::from_utf8(&text).unwrap().parse().unwrap();
            prop_assert_eq!(reference.as_microsecond(), instant);
            // The second iteration hits the date cache.
            let mut cache = DateCache::default();
            for _ in 0..2 {
                prop_assert_eq!(parse_iso(&text, &mut cache), parse_flexible(&text).ok());
            }
            prop_assert_eq!(TimeFormat::default().parse(&text), Ok(instant));
        }
    }
}
