//! Timestamps that are written as numbers.

use schemars::JsonSchema;
use serde::Deserialize;

use super::duration::{DAY, SECOND};
use super::gregorian::checked_instant;
use crate::decimal;

/// The unit of a number in a timestamp field.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum EpochUnit {
    /// Seconds since 1970.
    S,
    /// Milliseconds since 1970.
    Ms,
    /// Microseconds since 1970.
    Us,
    /// Nanoseconds since 1970.
    Ns,
    /// A spreadsheet's day number in the 1900 date system, with the time of day as its fraction.
    Excel,
}

impl EpochUnit {
    /// Converts `count` units to an instant. Returns `None` outside the years 0 to 9999.
    #[inline]
    pub fn to_instant(self, count: i64) -> Option<i64> {
        checked_instant(match self {
            Self::S => count.checked_mul(SECOND)?,
            Self::Ms => count.checked_mul(1000)?,
            Self::Us => count,
            Self::Ns => count.div_euclid(1000),
            Self::Excel => convert_excel_day(count)?,
        })
    }

    /// Returns the scale at which numbers are parsed. For every unit except `Excel`, the digits at
    /// that scale are nanoseconds.
    pub(super) fn parse_scale(self) -> u8 {
        match self {
            Self::S => 9,
            Self::Ms => 6,
            Self::Us => 3,
            Self::Ns => 0,
            Self::Excel => 15,
        }
    }
}

/// Returns the wall time at which a spreadsheet's day starts. Day 1 is 1900-01-01, and day 60 is
/// the nonexistent 1900-02-29.
fn convert_excel_day(day_number: i64) -> Option<i64> {
    const UNIX_EPOCH_DAY_NUMBER: i64 = 25_569;
    match day_number {
        ..=0 | 60 => None,
        1..=59 => Some((day_number + 1 - UNIX_EPOCH_DAY_NUMBER) * DAY),
        61.. => checked_instant((day_number - UNIX_EPOCH_DAY_NUMBER).checked_mul(DAY)?),
    }
}

/// Returns the wall time of a fractional day number, given as `digits` at the parse scale. The
/// result is rounded to the millisecond, which is a spreadsheet's resolution.
pub(super) fn convert_excel_number(digits: i128) -> Option<i64> {
    let one_day = decimal::power_of_ten(EpochUnit::Excel.parse_scale());
    let midnight = convert_excel_day(i64::try_from(digits / one_day).ok()?)?;
    let milliseconds = (digits % one_day * i128::from(DAY / 1000) + one_day / 2) / one_day;
    Some(midnight + milliseconds as i64 * 1000)
}
