//! Arithmetic on the proleptic Gregorian calendar, without time zones.

use jiff::civil::{self, DateTime};

use super::duration::{DAY, SECOND};

/// The number of days from 0000-01-01 to 1970-01-01.
const DAYS_BEFORE_EPOCH: i64 = 719_528;
/// The start of the year 0.
pub(super) const MIN_INSTANT: i64 = -DAYS_BEFORE_EPOCH * DAY;
/// The start of the year 10000.
const END_INSTANT: i64 = 2_932_897 * DAY;

/// Returns `micros` if that instant is within the years 0 to 9999.
#[inline]
pub fn checked_instant(micros: i64) -> Option<i64> {
    (MIN_INSTANT..END_INSTANT)
        .contains(&micros)
        .then_some(micros)
}

/// A calendar date. `month` and `day` count from 1.
#[derive(Clone, Copy)]
pub(crate) struct Date {
    pub year: u32,
    pub month: u32,
    pub day: u32,
}

impl Date {
    /// Returns the date that is `days` after 1970-01-01.
    #[inline]
    pub fn from_epoch_days(days: i64) -> Self {
        // The calculation counts quarter days from 1 March of the year -400. Starting the year in
        // March puts each leap day last.
        let quarter_days = 4 * (days + 719_468 + 146_097) as u32 + 3;
        let century = quarter_days / 146_097;
        let quarter_day_of_century = (quarter_days % 146_097) | 3;
        let year = 100 * century + quarter_day_of_century / 1461;
        let day_of_year = quarter_day_of_century % 1461 / 4;
        let months_since_march = (5 * day_of_year + 2) / 153;
        let day = day_of_year - (153 * months_since_march + 2) / 5 + 1;
        if months_since_march < 10 {
            Self {
                year: year - 400,
                month: months_since_march + 3,
                day,
            }
        } else {
            Self {
                year: year - 399,
                month: months_since_march - 9,
                day,
            }
        }
    }

    /// Returns the wall time at which the date starts, or `None` if the date does not exist.
    #[inline(always)]
    pub fn to_wall_time(self) -> Option<i64> {
        const CUMULATIVE_DAYS: [u32; 13] =
            [0, 31, 59, 90, 120, 151, 181, 212, 243, 273, 304, 334, 365];
        let Self { year, month, day } = self;
        let is_leap_year =
            year.is_multiple_of(4) && (!year.is_multiple_of(100) || year.is_multiple_of(400));
        let count_days_through = |month: u32| {
            Some(CUMULATIVE_DAYS.get(month as usize)? + u32::from(is_leap_year && month >= 2))
        };
        let day_of_year = count_days_through(month.checked_sub(1)?)? + day.checked_sub(1)?;
        let days_before_year =
            year * 365 + year.div_ceil(4) - year.div_ceil(100) + year.div_ceil(400);
        (day_of_year < count_days_through(month)?)
            .then_some((i64::from(days_before_year + day_of_year) - DAYS_BEFORE_EPOCH) * DAY)
    }
}

/// Adds `months` to `wall_time`. A day that the resulting month lacks becomes its last day.
pub(crate) fn add_months(wall_time: i64, months: i64) -> i64 {
    // The calendar repeats every 400 years.
    const CYCLE_MICROS: i64 = 146_097 * DAY;
    const CYCLE_MONTHS: i64 = 400 * 12;
    if months == 0 {
        return wall_time;
    }
    let date = Date::from_epoch_days(wall_time.rem_euclid(CYCLE_MICROS) / DAY);
    let month_index = i64::from(date.year * 12 + date.month - 1) + months;
    let cycle_count = wall_time.div_euclid(CYCLE_MICROS) + month_index.div_euclid(CYCLE_MONTHS);
    let month_of_cycle = month_index.rem_euclid(CYCLE_MONTHS) as u32;
    let year = month_of_cycle / 12;
    let month = month_of_cycle % 12 + 1;
    let midnight = (1..=date.day)
        .rev()
        .find_map(|day| Date { year, month, day }.to_wall_time());
    cycle_count * CYCLE_MICROS + midnight.unwrap_or_default() + wall_time.rem_euclid(DAY)
}

/// Converts `wall_time` to a `jiff` value, truncated to the second and clamped to the years that
/// `jiff` supports.
pub(crate) fn to_civil_time(wall_time: i64) -> DateTime {
    let days = wall_time.div_euclid(DAY).clamp(-4_371_587, 2_932_896);
    let seconds = wall_time.rem_euclid(DAY) / SECOND;
    let date = civil::Date::constant(1970, 1, 1)
        .saturating_add(jiff::SignedDuration::from_hours(24 * days));
    date.at(
        (seconds / 3600) as i8,
        (seconds / 60 % 60) as i8,
        (seconds % 60) as i8,
        0,
    )
}

/// Converts a `jiff` value to a wall time.
pub(super) fn from_civil_time(time: DateTime) -> i64 {
    let elapsed = time.duration_since(DateTime::constant(1970, 1, 1, 0, 0, 0, 0));
    elapsed.as_secs() * SECOND + i64::from(elapsed.subsec_nanos().div_euclid(1000))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::create_seeded_config(256))]

        #[test]
        fn add_months_agrees_with_jiff(
            seconds in -80_000_000_000..200_000_000_000_i64,
            months in -9000..9000_i64,
        ) {
            let span = jiff::Span::new().months(months);
            let expected = to_civil_time(seconds * SECOND).checked_add(span).unwrap();
            prop_assert_eq!(add_months(seconds * SECOND, months), from_civil_time(expected));
        }
    }
}
