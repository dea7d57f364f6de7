//! Parses `within`: the range of bucket starts that a join or a state query reads.

use std::ops::Range;

use weir_core::Value;
use weir_core::text::quote_text;
use weir_core::time::{CalendarUnit, RepeatedHour, TimeFormat, TimeGrid, Zone};

/// The minimum value of each component of a pattern.
const MIN_TIMESTAMP: &str = "0000-01-01 00:00:00";
/// A pattern in which every component after the year is a wildcard.
const ALL_WILDCARDS: &str = "0000-**-** **:**:**";
const DATE_LENGTH: usize = "0000-01-01".len();

/// Why the values of `within` do not describe a range. The values in the fields are quoted for
/// display.
#[derive(Clone, Debug, thiserror::Error)]
pub enum WithinError {
    #[error("`within` is null")]
    Null,
    #[error("`within` starts at {start}, which is not before its end, {end}")]
    EmptyRange { start: String, end: String },
    #[error("`within` has {bound}, but only a single value may have `**`")]
    WildcardInBound { bound: String },
    #[error(
        "`within` {pattern} is not a pattern: `**` replaces the last components of a timestamp, \
         as in `2026-05-** **:**:**`"
    )]
    InvalidPattern { pattern: String },
    #[error(
        "`within` {cause}; write a timestamp like 2026-05-04T10:00:00Z, or a single pattern like \
         `2026-05-** **:**:**`"
    )]
    InvalidTimestamp { cause: String },
}

/// Returns the range from `first` up to `second`. If `second` is null, returns the range that the
/// pattern or timestamp `first` covers. Text without an offset is interpreted in `zone`.
///
/// # Errors
///
/// Fails if `first` is null, if a value cannot be parsed, or if the range is empty.
pub fn parse_range(
    first: Value<'_>,
    second: Value<'_>,
    zone: &Zone,
) -> Result<Range<i64>, WithinError> {
    match (first, second) {
        (Value::Null, _) => Err(WithinError::Null),
        (Value::Text(text), Value::Null) => parse_single_value(text.trim(), zone),
        (_, Value::Null) => Ok(get_bucket_range(CalendarUnit::Second, first.as_int(), zone)),
        _ => {
            let range = parse_bound(first, zone)?..parse_bound(second, zone)?;
            if range.is_empty() {
                return Err(WithinError::EmptyRange {
                    start: first.to_string(),
                    end: second.to_string(),
                });
            }
            Ok(range)
        }
    }
}

fn parse_bound(bound: Value<'_>, zone: &Zone) -> Result<i64, WithinError> {
    match bound {
        Value::Text(text) => parse_timestamp(text, zone),
        _ => Ok(bound.as_int()),
    }
}

fn parse_timestamp(text: &str, zone: &Zone) -> Result<i64, WithinError> {
    if text.contains('*') {
        return Err(WithinError::WildcardInBound {
            bound: quote_text(text).to_string(),
        });
    }
    let format = TimeFormat {
        zone: Some(zone.clone()),
        repeated_hour: Some(RepeatedHour::First),
        ..TimeFormat::default()
    };
    format
        .parse(text.trim().as_bytes())
        .map_err(|error| WithinError::InvalidTimestamp {
            cause: error.message,
        })
}

/// Returns the calendar `unit` that contains `instant`.
fn get_bucket_range(unit: CalendarUnit, instant: i64, zone: &Zone) -> Range<i64> {
    TimeGrid::from_unit(unit, zone.clone()).bucket_bounds(instant)
}

/// Parses a date, a pattern or a timestamp, and returns the range that the value covers.
fn parse_single_value(text: &str, zone: &Zone) -> Result<Range<i64>, WithinError> {
    if text.len() == DATE_LENGTH && text.as_bytes()[4] == b'-' {
        return parse_pattern(text, &format!("{text} **:**:**"), zone);
    }
    if text.contains('*') {
        return parse_pattern(text, text, zone);
    }
    // A timestamp covers one unit of its last component.
    let unit = match text.split_once(':') {
        Some((_, minutes)) if minutes.as_bytes().get(2) != Some(&b':') => CalendarUnit::Minute,
        None if text.bytes().filter(u8::is_ascii_digit).count() <= 8 => CalendarUnit::Day,
        _ => CalendarUnit::Second,
    };
    Ok(get_bucket_range(unit, parse_timestamp(text, zone)?, zone))
}

/// Returns the range that a `pattern` such as `2017-06-** **:**:**` or `2017-06-01T04:**:**Z`
/// covers. Errors quote `original_text`, from which `pattern` was derived.
fn parse_pattern(
    original_text: &str,
    pattern: &str,
    default_zone: &Zone,
) -> Result<Range<i64>, WithinError> {
    let invalid_pattern = || WithinError::InvalidPattern {
        pattern: quote_text(original_text).to_string(),
    };
    let (local_time, offset) = pattern
        .split_at_checked(MIN_TIMESTAMP.len())
        .ok_or_else(invalid_pattern)?;
    let wildcard_index = local_time.find('*').ok_or_else(invalid_pattern)?;
    // The pattern covers one unit of the component before the first wildcard.
    let unit = match wildcard_index {
        5 => CalendarUnit::Year,
        8 => CalendarUnit::Month,
        11 => CalendarUnit::Day,
        14 => CalendarUnit::Hour,
        17 => CalendarUnit::Minute,
        _ => return Err(invalid_pattern()),
    };
    let (prefix, wildcards) = local_time.split_at(wildcard_index);
    if wildcards.replace('T', " ") != ALL_WILDCARDS[wildcard_index..] {
        return Err(invalid_pattern());
    }
    let zone = match offset.trim() {
        "" => default_zone.clone(),
        offset => offset.parse().map_err(|_| invalid_pattern())?,
    };
    let start_text = format!("{prefix}{}", &MIN_TIMESTAMP[wildcard_index..]);
    match parse_timestamp(&start_text, &zone) {
        Ok(start) => Ok(get_bucket_range(unit, start, &zone)),
        Err(WithinError::InvalidTimestamp { cause }) => Err(WithinError::InvalidTimestamp {
            cause: format!("{}: {cause}", quote_text(original_text)),
        }),
        Err(error) => Err(error),
    }
}
