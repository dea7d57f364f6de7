//! Durations with calendar and fixed-length components.

use std::fmt;
use std::str::FromStr;

use crate::decimal;
use crate::error::ConfigError;
use crate::quote::quote_text;

/// A second, in microseconds.
pub const SECOND: i64 = 1_000_000;
/// A minute, in microseconds.
pub const MINUTE: i64 = 60 * SECOND;
/// An hour, in microseconds.
pub const HOUR: i64 = 60 * MINUTE;
/// 24 hours, in microseconds.
pub const DAY: i64 = 24 * HOUR;

/// The maximum duration, 1000 years. Adding several of these to an instant cannot overflow.
const MAX_MICROS: i128 = 1000 * 366 * DAY as i128;

/// A length of time. Months and days are separate components, because their length depends on the
/// calendar and the time zone.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Duration {
    /// Calendar months; a year is twelve.
    pub months: i64,
    /// Calendar days; a week is seven.
    pub days: i64,
    /// Elapsed microseconds.
    pub micros: i64,
}

impl Duration {
    /// Creates a duration of `months` calendar months.
    pub const fn from_months(months: i64) -> Self {
        Self {
            months,
            days: 0,
            micros: 0,
        }
    }

    /// Creates a duration of `days` calendar days.
    pub const fn from_days(days: i64) -> Self {
        Self {
            months: 0,
            days,
            micros: 0,
        }
    }

    /// Creates a duration of `micros` microseconds.
    pub const fn from_micros(micros: i64) -> Self {
        Self {
            months: 0,
            days: 0,
            micros,
        }
    }

    /// Returns whether every component is zero.
    pub fn is_zero(self) -> bool {
        self == Self::default()
    }

    /// Multiplies every component by `factor`.
    pub fn multiply_by(self, factor: i64) -> Self {
        Self {
            months: self.months * factor,
            days: self.days * factor,
            micros: self.micros * factor,
        }
    }

    /// Returns the length in microseconds, with 24-hour days.
    ///
    /// # Errors
    /// Fails if the duration has months, which have no fixed length.
    pub fn to_fixed_micros(self) -> Result<i64, ConfigError> {
        match self.months {
            0 => Ok(self.days * DAY + self.micros),
            _ => Err(ConfigError::new("months and years have no fixed length")
                .with_hint("give this one in days, as in `30d`")),
        }
    }

    /// Returns the length in microseconds, with 24-hour days and months of average length.
    pub fn to_approximate_micros(self) -> i64 {
        self.months * 2_629_746 * SECOND + self.days * DAY + self.micros
    }

    /// Parses `text` as a fixed-length duration, in microseconds.
    ///
    /// # Errors
    /// Fails if `text` is not a duration, or has months or years.
    pub fn parse_fixed(text: &str) -> Result<i64, ConfigError> {
        text.parse::<Self>()?.to_fixed_micros()
    }

    /// Parses `text` as a positive fixed-length duration, in microseconds.
    ///
    /// # Errors
    /// Fails if [`parse_fixed`](Self::parse_fixed) fails, or if the duration is zero.
    pub fn parse_length(text: &str) -> Result<i64, ConfigError> {
        match Self::parse_fixed(text)? {
            micros @ 1.. => Ok(micros),
            _ => Err(create_zero_length_error()),
        }
    }

    /// Returns the duration of the unit `name`, such as `hours`.
    pub(crate) fn from_unit_name(name: &str) -> Option<Self> {
        // An uppercase `M` is a month in some notations and a minute in others.
        if name == "M" {
            return None;
        }
        Some(match name.to_lowercase().as_str() {
            "us" | "µs" | "microsecond" | "microseconds" => Self::from_micros(1),
            "ms" | "millisecond" | "milliseconds" => Self::from_micros(1000),
            "s" | "sec" | "secs" | "second" | "seconds" => Self::from_micros(SECOND),
            "m" | "min" | "mins" | "minute" | "minutes" => Self::from_micros(MINUTE),
            "h" | "hr" | "hrs" | "hour" | "hours" => Self::from_micros(HOUR),
            "d" | "day" | "days" => Self::from_days(1),
            "w" | "week" | "weeks" => Self::from_days(7),
            "mo" | "month" | "months" => Self::from_months(1),
            "quarter" | "quarters" => Self::from_months(3),
            "y" | "year" | "years" => Self::from_months(12),
            _ => return None,
        })
    }
}

pub(super) fn create_zero_length_error() -> ConfigError {
    ConfigError::new("the length is zero").with_hint("give a length such as `1m`")
}

/// Formats the nonzero components, as in `1mo 2d 90m`. State layouts store this text.
impl fmt::Display for Duration {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (unit_micros, unit_name) = [(HOUR, "h"), (MINUTE, "m"), (SECOND, "s"), (1000, "ms")]
            .into_iter()
            .find(|(unit_micros, _)| self.micros % unit_micros == 0)
            .unwrap_or((1, "us"));
        let mut components = Vec::new();
        for (count, name) in [
            (self.months, "mo"),
            (self.days, "d"),
            (self.micros / unit_micros, unit_name),
        ] {
            if count != 0 {
                components.push(format!("{count}{name}"));
            }
        }
        formatter.write_str(&components.join(" "))
    }
}

/// Splits `text` after its longest prefix of characters that satisfy `predicate`.
fn split_prefix(text: &str, predicate: impl Fn(char) -> bool) -> (&str, &str) {
    text.split_at(
        text.find(|character| !predicate(character))
            .unwrap_or(text.len()),
    )
}

impl FromStr for Duration {
    type Err = ConfigError;

    fn from_str(text: &str) -> Result<Self, ConfigError> {
        let create_error = |cause: &str| {
            ConfigError::new(format!("{} is not a duration: {cause}", quote_text(text)))
                .with_hint("write it like `90s`, `1h 15m`, `250us`, `2 weeks` or `1 year 6 months`")
        };
        let mut rest = text.trim();
        if rest == "0" {
            return Ok(Self::default());
        }
        let mut months = 0_i128;
        let mut days = 0_i128;
        let mut micros = 0_i128;
        loop {
            let (number, tail) =
                split_prefix(rest, |character| matches!(character, '0'..='9' | '.'));
            let (unit_name, tail) = split_prefix(tail.trim_start(), char::is_alphabetic);
            let millionths = match decimal::parse(number.as_bytes(), 6) {
                // The cap prevents an overflow below, and still exceeds the limit in every unit.
                Ok(parsed) if parsed.exact => parsed.digits.min(MAX_MICROS * 2_000_000),
                _ => return Err(create_error("each part starts with a positive number")),
            };
            let unit = Self::from_unit_name(unit_name).ok_or_else(|| match unit_name {
                "" => create_error(&format!("`{number}` has no unit")),
                _ => create_error(&format!("`{unit_name}` is not a unit")),
            })?;
            let multiply_exactly = |unit_size: i64| {
                let product = millionths * i128::from(unit_size);
                if product % 1_000_000 != 0 {
                    let cause = format!("`{number} {unit_name}` needs a smaller unit");
                    return Err(create_error(&cause));
                }
                Ok(product / 1_000_000)
            };
            months += multiply_exactly(unit.months)?;
            days += multiply_exactly(unit.days)?;
            micros += multiply_exactly(unit.micros)?;
            if (months * 30 + days) * i128::from(DAY) + micros > MAX_MICROS {
                return Err(create_error("the limit is 1000 years"));
            }
            rest = tail.trim_start_matches([' ', ',']);
            if rest.is_empty() {
                return Ok(Self {
                    months: months as i64,
                    days: days as i64,
                    micros: micros as i64,
                });
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn common_notations_parse() {
        assert_eq!("1h 15m".parse(), Ok(Duration::from_micros(75 * MINUTE)));
        assert_eq!("1.5 Hours".parse(), Ok(Duration::from_micros(90 * MINUTE)));
        assert_eq!("250us".parse(), Ok(Duration::from_micros(250)));
        assert_eq!("2 weeks".parse(), Ok(Duration::from_days(14)));
        assert_eq!("1 year 6 months".parse(), Ok(Duration::from_months(18)));
    }

    #[test]
    fn an_error_names_the_text_and_the_cause() {
        let cases = [
            ("90", "no unit"),
            ("-5s", "positive"),
            ("", "positive"),
            ("1M", "`M` is not a unit"),
            ("1.5 months", "smaller unit"),
            ("99999999999999999999999 h", "limit"),
        ];
        for (text, cause) in cases {
            let message = text.parse::<Duration>().unwrap_err().message;
            assert!(
                message.contains(cause) && message.contains(text),
                "{message}"
            );
        }
    }
}
