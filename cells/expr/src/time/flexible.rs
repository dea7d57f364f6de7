//! Parses timestamps in the notations of people and spreadsheets, if they are unambiguous.

use std::sync::LazyLock;

use regex::Regex;

use super::duration::SECOND;
use super::gregorian::Date;
use super::iso::{DateCache, ParsedTime, parse_iso, parse_offset_seconds};
use crate::decimal;
use crate::error::ParseError;
use crate::error::ParseErrorKind::{Ambiguous, OutOfRange, Syntax};

const MONTH_NAMES: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];

/// Matches lowercase text. The capture groups are the fields of [`Components`], in order.
static TIMESTAMP_PATTERN: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let weekday = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,?\ +)?";
    let separated_date = concat!(
        r"(\d{1,4}|[a-z]{3,9})([-/.\ ])\ *",
        r"(\d{1,2}|[a-z]{3,9})(?:st|nd|rd|th)?[-/.,\ ]\ *",
        r"(\d{1,4})",
    );
    let compact_date = r"(\d{8})";
    let time = concat!(
        r"(?:t|,?\ +)(\d{1,2}:\d\d(?::\d\d)?|\d{6})(?:[.,:](\d+))?",
        r"\ *(am|pm)?\ *([-+:\dzutcgm]+)?",
    );
    Regex::new(&format!(
        "(?-u)^{weekday}(?:{separated_date}|{compact_date})(?:{time})?$"
    ))
    .ok()
});

/// The parts of a timestamp's text. An absent part is empty.
struct Components<'a> {
    first: &'a str,
    separator: &'a str,
    second: &'a str,
    third: &'a str,
    /// A date without separators, as in `20260504`.
    compact_date: &'a str,
    time_of_day: &'a str,
    fraction: &'a str,
    /// `am` or `pm`.
    meridiem: &'a str,
    utc_offset: &'a str,
}

/// Parses `text` without a configured format.
pub(super) fn parse_flexible(text: &[u8]) -> Result<ParsedTime, ParseError> {
    if let Some(parsed) = parse_truncated_iso(text) {
        return Ok(parsed);
    }
    if let Ok(number) = decimal::parse(text, 0) {
        let hint = match number.digits {
            // As seconds, these numbers would all be in the first two days of 1970.
            10_000..100_000 => "set `unit` to \"excel\" if it is a spreadsheet's day number",
            _ => {
                "set `unit` to \"s\", \"ms\", \"us\", \"ns\" or \"excel\", or `format` to how it \
                 is written"
            }
        };
        return Err(ParseError::new(Ambiguous, text, "is a number").with_hint(hint));
    }

    let normalized = String::from_utf8_lossy(text)
        .to_lowercase()
        .replace(['\u{a0}', '\u{202f}'], " ");
    let components =
        Components::split_text(&normalized).ok_or_else(|| create_syntax_error(text))?;
    let midnight = components.parse_date(text)?.to_wall_time().ok_or_else(|| {
        ParseError::new(OutOfRange, text, "is not a timestamp: there is no such day")
    })?;
    let time_of_day = components.parse_time_of_day().ok_or_else(|| {
        ParseError::new(
            OutOfRange,
            text,
            "is not a timestamp: there is no such time of day",
        )
    })?;
    let utc_offset = match components.utc_offset {
        "" => None,
        offset => {
            let seconds = parse_offset_seconds(offset).ok_or_else(|| create_syntax_error(text))?;
            Some(i64::from(seconds) * SECOND)
        }
    };
    Ok(ParsedTime {
        wall_time: midnight + time_of_day,
        utc_offset,
    })
}

/// Parses `2026-05-04` and `2026-05-04 10:00` without the cost of the regular expression.
fn parse_truncated_iso(text: &[u8]) -> Option<ParsedTime> {
    let [_, _, _, _, b'-', _, _, b'-', _, _, time @ ..] = text else {
        return None;
    };
    let suffix: &[u8] = match time.len() {
        0 => b" 00:00:00",
        6 => b":00",
        _ => return None,
    };
    parse_iso(&[text, suffix].concat(), &mut DateCache::default())
}

fn create_syntax_error(text: &[u8]) -> ParseError {
    ParseError::new(Syntax, text, "is not a timestamp")
        .with_hint("write it like 2026-05-04T10:00:00Z, or set `format`")
}

/// Returns the number, from 1, of the first month whose name starts with `prefix`.
fn find_month(prefix: &str) -> Option<u32> {
    let index = MONTH_NAMES
        .iter()
        .position(|name| name.starts_with(prefix))?;
    Some(index as u32 + 1)
}

fn parse_date_fields(year: &str, month: &str, day: &str) -> Option<Date> {
    Some(Date {
        year: year.parse().ok()?,
        month: month.parse().ok().or_else(|| find_month(month))?,
        day: day.parse().ok()?,
    })
}

impl<'a> Components<'a> {
    fn split_text(text: &'a str) -> Option<Self> {
        let captures = TIMESTAMP_PATTERN.as_ref()?.captures(text)?;
        let get_group = |index: usize| captures.get(index).map_or("", |group| group.as_str());
        Some(Self {
            first: get_group(1),
            separator: get_group(2),
            second: get_group(3),
            third: get_group(4),
            compact_date: get_group(5),
            time_of_day: get_group(6),
            fraction: get_group(7),
            meridiem: get_group(8),
            utc_offset: get_group(9),
        })
    }

    /// Determines the order of year, month and day. `text` is the input to quote in an error.
    fn parse_date(&self, text: &[u8]) -> Result<Date, ParseError> {
        let Self {
            first,
            second,
            third,
            compact_date,
            ..
        } = *self;
        let date = if !compact_date.is_empty() {
            parse_date_fields(&compact_date[..4], &compact_date[4..6], &compact_date[6..])
        } else if first.len() == 4 && find_month(first).is_none() {
            parse_date_fields(first, second, third)
        } else if third.len() != 4 {
            let error = ParseError::new(Ambiguous, text, "has no year of four digits");
            return Err(error.with_hint("set `format`"));
        } else {
            match (first.parse::<u32>(), second.parse::<u32>()) {
                (Err(_), _) | (_, Ok(13..)) => parse_date_fields(third, first, second),
                // A date with dots always has the day first.
                (Ok(first @ ..=12), Ok(second)) if first != second && self.separator != "." => {
                    let error =
                        ParseError::new(Ambiguous, text, "may have the day or the month first");
                    return Err(error.with_hint("set `format`, as in \"%d/%m/%Y\""));
                }
                _ => parse_date_fields(third, second, first),
            }
        };
        date.ok_or_else(|| create_syntax_error(text))
    }

    /// Returns the microseconds since midnight, or `None` if the time of day is invalid.
    fn parse_time_of_day(&self) -> Option<i64> {
        let text = self.time_of_day;
        let parts: Vec<&str> = if text.len() == 6 && !text.contains(':') {
            vec![&text[..2], &text[2..4], &text[4..]]
        } else {
            text.split(':').collect()
        };
        let parse_part = |index: usize| {
            parts
                .get(index)
                .and_then(|part| part.parse::<i64>().ok())
                .unwrap_or(0)
        };
        let hour = match (self.meridiem, parse_part(0)) {
            ("", hour @ 0..24) => hour,
            ("am", hour @ 1..=12) => hour % 12,
            ("pm", hour @ 1..=12) => hour % 12 + 12,
            _ => return None,
        };
        let minute = parse_part(1);
        let second = parse_part(2);
        let micros: i64 = format!("{:0<6}", self.fraction)[..6].parse().ok()?;
        let is_valid =
            minute < 60 && second <= 60 && (self.fraction.is_empty() || parts.len() == 3);
        // A leap second counts as the last second of its minute.
        is_valid.then_some((hour * 3600 + minute * 60 + second.min(59)) * SECOND + micros)
    }
}
