//! The values of SQL intervals, with PostgreSQL's notation and arithmetic. Unlike a [`Duration`]
//! in a setting, an interval may have negative components.

use std::fmt::Write;

use crate::decimal;
use crate::error::ConfigError;
use crate::quote::quote_text;
use crate::time::{DAY, Duration, HOUR, MINUTE, SECOND};

/// The length of a month wherever an interval is compared or has a fraction of a month.
pub(super) const DAYS_PER_MONTH: i64 = 30;

/// Returns the length of `interval` in microseconds.
pub(super) fn to_total_micros(interval: Duration) -> i128 {
    let days = i128::from(interval.months) * i128::from(DAYS_PER_MONTH) + i128::from(interval.days);
    days * i128::from(DAY) + i128::from(interval.micros)
}

/// Returns whether no component of `interval` exceeds 20,000 years, so that adding it to an instant
/// cannot overflow.
#[inline(always)]
pub(super) fn is_within_range(interval: Duration) -> bool {
    const MAX_YEARS: u64 = 20_000;
    interval.months.unsigned_abs() <= MAX_YEARS * 12
        && interval.days.unsigned_abs() <= MAX_YEARS * 366
        && interval.micros.unsigned_abs() <= MAX_YEARS * 366 * DAY as u64
}

/// Applies the linear function `scale` to each component. A fraction of a month becomes days, and
/// a fraction of a day becomes microseconds. Returns `None` on overflow.
pub(super) fn scale_interval(interval: Duration, scale: impl Fn(f64) -> f64) -> Option<Duration> {
    const SECONDS_PER_DAY: f64 = (DAY / SECOND) as f64;
    let round_to_millionths = |value: f64| (value * 1e6).round_ties_even() / 1e6;
    let to_int = |value: f64| (value.abs() < 9e18).then_some(value as i64);
    let months = scale(interval.months as f64);
    let days = scale(interval.days as f64);
    let carried_days = round_to_millionths(months.fract() * DAYS_PER_MONTH as f64);
    let carried_seconds =
        round_to_millionths((days.fract() + carried_days.fract()) * SECONDS_PER_DAY);
    let micros = scale(interval.micros as f64) + carried_seconds % SECONDS_PER_DAY * 1e6;
    Some(Duration {
        months: to_int(months)?,
        days: to_int(
            days.trunc() + carried_days.trunc() + (carried_seconds / SECONDS_PER_DAY).trunc(),
        )?,
        micros: to_int(micros.round_ties_even())?,
    })
}

/// Returns the length of the unit `name`, such as `hours` or `mons`.
pub(super) fn find_unit(name: &str) -> Option<Duration> {
    Duration::from_unit_name(name).or_else(|| {
        Some(match name.to_lowercase().as_str() {
            "usec" | "usecs" => Duration::from_micros(1),
            "msec" | "msecs" => Duration::from_micros(1000),
            "mon" | "mons" => Duration::from_months(1),
            "yr" | "yrs" => Duration::from_months(12),
            "decade" | "decades" => Duration::from_months(120),
            "century" | "centuries" => Duration::from_months(1200),
            _ => return None,
        })
    })
}

/// Why a text is not an interval.
#[derive(Debug, thiserror::Error)]
enum IntervalError<'a> {
    #[error("each part starts with a number")]
    MissingNumber,
    #[error("`{0}` has no unit")]
    MissingUnit(&'a str),
    #[error("`{0}` is not a unit")]
    UnknownUnit(&'a str),
    #[error("`{0}` is not a time of the form `HH:MM:SS`")]
    InvalidTime(&'a str),
    #[error("the limit is 20,000 years")]
    OutOfRange,
}

/// Parses an interval such as `1h 15m`, `-1.5 days`, `2 days 03:00:00`, `1 week ago` or `P1DT2H`.
pub(super) fn parse_interval(text: &str) -> Result<Duration, ConfigError> {
    parse_parts(text.trim()).map_err(|cause| {
        ConfigError::new(format!("{} is not a duration: {cause}", quote_text(text)))
            .with_hint("write it like `90s`, `1h 15m`, `-2 weeks`, `1 day 02:30:00` or `P1Y6M`")
    })
}

fn parse_parts(text: &str) -> Result<Duration, IntervalError<'_>> {
    if text == "0" {
        return Ok(Duration::default());
    }
    if let Some(positive) = text
        .strip_suffix(" ago")
        .filter(|rest| !rest.ends_with("ago"))
    {
        return Ok(parse_parts(positive.trim_end())?.multiply_by(-1));
    }
    let is_iso = text.starts_with('P');
    let mut is_in_iso_time = false;
    let mut rest = &text[usize::from(is_iso)..];
    let mut total = Duration::default();
    loop {
        if is_iso && let Some(time) = rest.strip_prefix('T') {
            is_in_iso_time = true;
            rest = time;
        }
        let (number, tail) = split_number(rest);
        let tail = tail.trim_start();
        let name_length = match tail.chars().next() {
            Some(letter) if is_iso => letter.len_utf8(),
            _ => tail
                .find(|character: char| !character.is_alphabetic())
                .unwrap_or(tail.len()),
        };
        let (unit_name, tail) = tail.split_at(name_length);
        let part = match unit_name {
            _ if number.is_empty() => return Err(IntervalError::MissingNumber),
            "" if number.contains(':') => {
                parse_time(number).ok_or(IntervalError::InvalidTime(number))?
            }
            "" if split_number(tail).0.contains(':') => {
                multiply_unit(Duration::from_days(1), number)?
            }
            "" => return Err(IntervalError::MissingUnit(number)),
            "M" if is_in_iso_time => multiply_unit(Duration::from_micros(MINUTE), number)?,
            "M" if is_iso => multiply_unit(Duration::from_months(1), number)?,
            _ => multiply_unit(
                find_unit(unit_name).ok_or(IntervalError::UnknownUnit(unit_name))?,
                number,
            )?,
        };
        total.months = total.months.saturating_add(part.months);
        total.days = total.days.saturating_add(part.days);
        total.micros = total.micros.saturating_add(part.micros);
        if !is_within_range(total) {
            return Err(IntervalError::OutOfRange);
        }
        rest = tail.trim_start_matches([' ', ',']);
        if rest.is_empty() {
            return Ok(total);
        }
    }
}

/// Splits `text` after its leading number or time, which may have a sign.
fn split_number(text: &str) -> (&str, &str) {
    let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
    let tail = unsigned.trim_start_matches(|character| matches!(character, '0'..='9' | '.' | ':'));
    text.split_at(text.len() - tail.len())
}

fn multiply_unit(unit: Duration, number: &str) -> Result<Duration, IntervalError<'static>> {
    if let Ok(count) = number.parse::<i64>() {
        return Ok(Duration {
            months: unit.months.saturating_mul(count),
            days: unit.days.saturating_mul(count),
            micros: unit.micros.saturating_mul(count),
        });
    }
    let count: f64 = number.parse().map_err(|_| IntervalError::MissingNumber)?;
    // A fraction of a year is a whole number of months.
    let round_months = |months: f64| {
        if unit.months >= 12 {
            months.round_ties_even()
        } else {
            months
        }
    };
    scale_interval(unit, |component| round_months(component * count))
        .ok_or(IntervalError::OutOfRange)
}

/// Parses `HH:MM` or `HH:MM:SS.ffffff`, with an optional sign.
fn parse_time(text: &str) -> Option<Duration> {
    let mut fields = text.trim_start_matches(['-', '+']).splitn(3, ':');
    let hours: u32 = fields.next()?.parse().ok()?;
    let minutes = fields
        .next()?
        .parse::<i64>()
        .ok()
        .filter(|minutes| *minutes < 60)?;
    let micros = decimal::parse(fields.next().unwrap_or("0").as_bytes(), 6)
        .ok()?
        .digits;
    let micros = i64::try_from(micros)
        .ok()
        .filter(|micros| *micros <= MINUTE)?;
    let total = i64::from(hours)
        .checked_mul(HOUR)?
        .checked_add(minutes * MINUTE + micros)?;
    Some(Duration::from_micros(if text.starts_with('-') {
        -total
    } else {
        total
    }))
}

/// Appends `interval` to `output` as PostgreSQL writes it, as in `1 year 2 mons 3 days 04:05:06`.
pub(super) fn write_interval(output: &mut String, interval: Duration) -> std::fmt::Result {
    let mut separator = "";
    let mut follows_negative = false;
    for (count, unit_name) in [
        (interval.months / 12, "year"),
        (interval.months % 12, "mon"),
        (interval.days, "day"),
    ] {
        if count != 0 {
            let sign = if follows_negative && count > 0 {
                "+"
            } else {
                ""
            };
            let plural = if count == 1 { "" } else { "s" };
            write!(output, "{separator}{sign}{count} {unit_name}{plural}")?;
            separator = " ";
            follows_negative = count < 0;
        }
    }
    if interval.micros == 0 && !separator.is_empty() {
        return Ok(());
    }
    let sign = match interval.micros {
        ..0 => "-",
        _ if follows_negative => "+",
        _ => "",
    };
    let hours = (interval.micros / HOUR).abs();
    let minutes = (interval.micros / MINUTE % 60).abs();
    let seconds = (interval.micros / SECOND % 60).abs();
    write!(
        output,
        "{separator}{sign}{hours:02}:{minutes:02}:{seconds:02}"
    )?;
    let fraction = (interval.micros % SECOND).abs();
    if fraction != 0 {
        write!(output, ".{fraction:06}")?;
        output.truncate(output.trim_end_matches('0').len());
    }
    Ok(())
}
