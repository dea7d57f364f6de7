//! Divides time into the calendar buckets of a zone. Windows, rollups and `date_trunc` share this.

use std::ops::Range;
use std::str::FromStr;

use super::duration::{DAY, Duration, HOUR, MINUTE, SECOND, create_zero_length_error};
use super::gregorian::{add_months, to_civil_time};
use super::zone::Zone;
use crate::error::ConfigError;
use crate::quote::escape_control_characters;

/// A unit of the calendar.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[allow(missing_docs)]
pub enum CalendarUnit {
    Second,
    Minute,
    Hour,
    Day,
    Week,
    Month,
    Year,
}

impl CalendarUnit {
    /// Every unit, from the shortest to the longest.
    pub const ALL: [Self; 7] = [
        Self::Second,
        Self::Minute,
        Self::Hour,
        Self::Day,
        Self::Week,
        Self::Month,
        Self::Year,
    ];

    /// Returns the singular name of the unit.
    pub fn name(self) -> &'static str {
        ["second", "minute", "hour", "day", "week", "month", "year"][self as usize]
    }

    /// Returns the length of the unit.
    pub fn duration(self) -> Duration {
        match self {
            Self::Second => Duration::from_micros(SECOND),
            Self::Minute => Duration::from_micros(MINUTE),
            Self::Hour => Duration::from_micros(HOUR),
            Self::Day => Duration::from_days(1),
            Self::Week => Duration::from_days(7),
            Self::Month => Duration::from_months(1),
            Self::Year => Duration::from_months(12),
        }
    }
}

impl FromStr for CalendarUnit {
    type Err = ConfigError;

    fn from_str(name: &str) -> Result<Self, ConfigError> {
        let duration = Duration::from_unit_name(name.trim());
        let unit = Self::ALL
            .into_iter()
            .find(|unit| Some(unit.duration()) == duration);
        unit.ok_or_else(|| {
            let name = escape_control_characters(name);
            ConfigError::unknown_name("unit of time", &name, Self::ALL.map(Self::name))
        })
    }
}

/// Contiguous buckets of one length, aligned to the wall time of a zone.
///
/// A bucket of a day or longer starts at the first occurrence of its starting wall time. A shorter
/// bucket starts whenever the wall time is a multiple of its length, so a repeated hour is two
/// buckets.
#[derive(Clone, Debug)]
pub struct TimeGrid {
    step: Duration,
    zone: Zone,
    /// The wall time at which bucket 0 starts.
    origin: i64,
    /// For a step in months: the microseconds from the start of the month to that of the bucket.
    offset_in_month: i64,
}

/// The origin of weeks. 1970-01-01 was a Thursday.
const FIRST_MONDAY: i64 = 4 * DAY;

impl TimeGrid {
    /// Creates buckets of length `step` in `zone`, with their boundaries moved later by `offset`.
    ///
    /// # Errors
    /// Fails if `step` is zero or mixes months with shorter units, or if `offset` has months and
    /// `step` does not.
    pub fn new(step: Duration, offset: Duration, zone: Zone) -> Result<Self, ConfigError> {
        if step.is_zero() {
            return Err(create_zero_length_error());
        }
        if step.months > 0 {
            if step != Duration::from_months(step.months) {
                return Err(
                    ConfigError::new("months cannot be mixed with shorter units")
                        .with_hint("use whole months, or days"),
                );
            }
            return Ok(Self {
                step,
                zone,
                origin: add_months(0, offset.months),
                offset_in_month: offset.days * DAY + offset.micros,
            });
        }
        let step = if step.micros == 0 {
            step
        } else {
            Duration::from_micros(step.to_fixed_micros()?)
        };
        let is_weekly = step.days > 0 && step.days % 7 == 0;
        let origin = if is_weekly { FIRST_MONDAY } else { 0 };
        Ok(Self {
            step,
            zone,
            origin: origin + offset.to_fixed_micros()?,
            offset_in_month: 0,
        })
    }

    /// Creates buckets of one `unit` in `zone`.
    pub fn from_unit(unit: CalendarUnit, zone: Zone) -> Self {
        Self {
            step: unit.duration(),
            zone,
            origin: if unit == CalendarUnit::Week {
                FIRST_MONDAY
            } else {
                0
            },
            offset_in_month: 0,
        }
    }

    /// Returns a grid with the same alignment and buckets of length `step`. If `step` divides the
    /// step of `self`, the result has every boundary of `self`.
    pub fn subdivide(&self, step: Duration) -> Self {
        Self {
            step,
            ..self.clone()
        }
    }

    /// Returns a grid with the same wall-time boundaries in another `zone`.
    pub fn with_zone(&self, zone: Zone) -> Self {
        Self {
            zone,
            ..self.clone()
        }
    }

    /// Returns a grid with the same step and zone, whose bucket 0 starts at the wall time `origin`.
    pub(super) fn with_origin(&self, origin: i64) -> Self {
        Self {
            origin,
            offset_in_month: 0,
            ..self.clone()
        }
    }

    pub(super) fn zone(&self) -> &Zone {
        &self.zone
    }

    /// Returns the length of a bucket, in which exactly one component is nonzero.
    pub fn step(&self) -> Duration {
        self.step
    }

    /// Returns the bucket that contains `instant`.
    pub fn bucket_bounds(&self, instant: i64) -> Range<i64> {
        if self.step.micros > 0 {
            return self.find_fixed_bucket_start(instant)..self.find_fixed_bucket_end(instant);
        }
        let wall_time = self.zone.to_wall_time(instant) - self.offset_in_month;
        let mut index = match self.step.months {
            0 => (wall_time - self.origin).div_euclid(self.step.days * DAY),
            months => (to_month_index(wall_time) - to_month_index(self.origin)).div_euclid(months),
        };
        // The estimated index is off by one where a transition crosses a boundary.
        let mut start = self.get_calendar_bucket_start(index);
        let mut end = self.get_calendar_bucket_start(index + 1);
        while instant < start {
            index -= 1;
            end = start;
            start = self.get_calendar_bucket_start(index);
        }
        while instant >= end {
            index += 1;
            start = end;
            end = self.get_calendar_bucket_start(index + 1);
        }
        start..end
    }

    /// Returns the start of the bucket that contains `instant`.
    pub fn bucket_start(&self, instant: i64) -> i64 {
        if self.step.micros > 0 {
            self.find_fixed_bucket_start(instant)
        } else {
            self.bucket_bounds(instant).start
        }
    }

    /// Returns the number of steps from `anchor` to `instant`, rounded down. A day is 24 hours
    /// here, and months count from `anchor` in UTC: 31 January, 28 February, 31 March.
    pub fn count_steps(&self, anchor: i64, instant: i64) -> i64 {
        if self.step.months == 0 {
            return (instant - anchor).div_euclid(self.step.days * DAY + self.step.micros);
        }
        let step_count =
            (to_month_index(instant) - to_month_index(anchor)).div_euclid(self.step.months);
        step_count - i64::from(self.add_steps(anchor, step_count) > instant)
    }

    /// Returns the instant `step_count` steps after `anchor`, as [`Self::count_steps`] counts them.
    pub fn add_steps(&self, anchor: i64, step_count: i64) -> i64 {
        let length = self.step.multiply_by(step_count);
        add_months(anchor, length.months) + length.days * DAY + length.micros
    }

    /// Returns the start of the bucket of each of `instants`. Recent buckets are cached, so most
    /// instants need no calendar arithmetic.
    pub fn bucket_starts(&self, instants: &[i64]) -> Vec<i64> {
        const CACHE_SIZE: usize = 256;
        let mut current = 0..0;
        let mut cache = [const { 0..0 }; CACHE_SIZE];
        // The cache is direct-mapped. Each slot covers at most a quarter of a step.
        let min_step_micros = self.step.months * 28 * DAY + self.step.days * DAY + self.step.micros;
        let slot_shift = min_step_micros.ilog2().max(2) - 2;
        let starts = instants.iter().map(|&instant| {
            if !current.contains(&instant) {
                let cached = &mut cache[(instant >> slot_shift) as usize % CACHE_SIZE];
                if !cached.contains(&instant) {
                    *cached = self.bucket_bounds(instant);
                }
                current = cached.clone();
            }
            current.start
        });
        starts.collect()
    }

    /// Returns the start of bucket `index`, for a step in months or days.
    fn get_calendar_bucket_start(&self, index: i64) -> i64 {
        let wall_time = self.add_steps(self.origin, index) + self.offset_in_month;
        self.zone.resolve_wall_time(wall_time).earlier
    }

    /// Returns the last boundary at or before `instant`, if the zone had always had the UTC offset
    /// that it has at `instant`.
    fn floor_at_current_offset(&self, instant: i64) -> i64 {
        instant - (self.zone.to_wall_time(instant) - self.origin).rem_euclid(self.step.micros)
    }

    /// Returns whether a bucket starts at `transition`: the wall time jumps to or over a boundary.
    fn is_boundary_transition(&self, transition: i64) -> bool {
        let skipped_micros = self.zone.offset_at(transition) - self.zone.offset_at(transition - 1);
        transition - self.floor_at_current_offset(transition) <= skipped_micros.max(0)
    }

    /// Returns the start of the bucket that contains `instant`, for a step in microseconds.
    fn find_fixed_bucket_start(&self, mut instant: i64) -> i64 {
        loop {
            let start = self.floor_at_current_offset(instant);
            let transition = self.zone.find_previous_transition(instant);
            match transition.filter(|&transition| transition > start) {
                None => return start,
                Some(transition) if self.is_boundary_transition(transition) => return transition,
                Some(transition) => instant = transition - 1,
            }
        }
    }

    /// Returns the end of the bucket that contains `instant`, for a step in microseconds.
    fn find_fixed_bucket_end(&self, mut instant: i64) -> i64 {
        loop {
            let end = self.floor_at_current_offset(instant) + self.step.micros;
            let transition = self.zone.find_next_transition(instant);
            match transition.filter(|&transition| transition <= end) {
                None => return end,
                Some(transition) if self.is_boundary_transition(transition) => return transition,
                Some(transition) => instant = transition,
            }
        }
    }
}

/// Returns an index of the month of `wall_time` that increases by one each month.
fn to_month_index(wall_time: i64) -> i64 {
    let time = to_civil_time(wall_time);
    i64::from(time.year()) * 12 + i64::from(time.month())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::time::format::TimeFormat;

    fn create_grid(step: &str, offset: &str, zone: &str) -> TimeGrid {
        TimeGrid::new(
            step.parse().unwrap(),
            offset.parse().unwrap(),
            zone.parse().unwrap(),
        )
        .unwrap()
    }

    /// All times are in UTC.
    #[track_caller]
    fn assert_bucket(grid: &TimeGrid, instant: &str, expected: Range<&str>) {
        let parse = |text: &str| TimeFormat::default().parse(text.as_bytes()).unwrap();
        assert_eq!(
            grid.bucket_bounds(parse(instant)),
            parse(expected.start)..parse(expected.end)
        );
    }

    #[test]
    fn buckets_follow_wall_time_across_transitions() {
        assert_bucket(
            &create_grid("1d", "0", "Europe/Paris"),
            "2026-10-25 12:00",
            "2026-10-24 22:00".."2026-10-25 23:00",
        );
        assert_bucket(
            &create_grid("1h", "0", "Europe/Paris"),
            "2026-10-25 01:20",
            "2026-10-25 01:00".."2026-10-25 02:00",
        );
        assert_bucket(
            &create_grid("6h", "0", "Europe/Paris"),
            "2026-03-29 02:00",
            "2026-03-28 23:00".."2026-03-29 04:00",
        );
        assert_bucket(
            &create_grid("2h", "0", "Europe/Paris"),
            "2026-03-29 01:30",
            "2026-03-29 01:00".."2026-03-29 02:00",
        );
        assert_bucket(
            &create_grid("1d", "0", "America/Sao_Paulo"),
            "2018-11-04 12:00",
            "2018-11-04 03:00".."2018-11-05 02:00",
        );
    }

    #[test]
    fn hours_are_aligned_to_a_fractional_utc_offset() {
        assert_bucket(
            &create_grid("1h", "0", "Asia/Kolkata"),
            "2026-05-04 10:00",
            "2026-05-04 09:30".."2026-05-04 10:30",
        );
    }

    #[test]
    fn weeks_start_on_monday() {
        assert_bucket(
            &create_grid("1w", "0", "UTC"),
            "2026-05-03 23:00",
            "2026-04-27 00:00".."2026-05-04 00:00",
        );
    }

    #[test]
    fn an_offset_moves_the_boundaries() {
        assert_bucket(
            &create_grid("1d", "6h", "UTC"),
            "2026-05-04 05:00",
            "2026-05-03 06:00".."2026-05-04 06:00",
        );
        assert_bucket(
            &create_grid("1 month", "14d", "UTC"),
            "2026-03-02 00:00",
            "2026-02-15 00:00".."2026-03-15 00:00",
        );
        assert_bucket(
            &create_grid("1 year", "3 months", "UTC"),
            "1969-02-02 00:00",
            "1968-04-01 00:00".."1969-04-01 00:00",
        );
    }

    proptest! {
        #![proptest_config(crate::create_seeded_config(2000))]

        #[test]
        fn buckets_are_contiguous_and_nested_around_transitions(
            zone in prop::sample::select(vec![
                "Europe/Paris", "Australia/Lord_Howe", "America/Havana", "America/St_Johns",
                "Pacific/Apia", "America/Sao_Paulo", "Asia/Kathmandu", "Africa/Monrovia",
                "Pacific/Chatham",
            ]),
            search_start in -1000 * DAY..22_000 * DAY,
            distance in -2 * HOUR..2 * HOUR,
        ) {
            let zone: Zone = zone.parse().unwrap();
            let transition = zone.find_next_transition(search_start).unwrap_or(search_start);
            let instant = transition + distance;
            let mut finer_bucket = instant..instant + 1;
            for unit in CalendarUnit::ALL {
                let grid = TimeGrid::from_unit(unit, zone.clone());
                let Range { start, end } = grid.bucket_bounds(instant);
                prop_assert_eq!(grid.bucket_bounds(start), start..end);
                prop_assert_eq!(grid.bucket_bounds(end - 1), start..end);
                prop_assert_eq!(grid.bucket_bounds(start - 1).end, start);
                prop_assert_eq!(grid.bucket_bounds(end).start, end);
                let is_nested = start <= finer_bucket.start && finer_bucket.end <= end;
                prop_assert!(is_nested, "{unit:?} at {instant}");
                // Weeks do not nest in months.
                if unit != CalendarUnit::Week {
                    finer_bucket = start..end;
                }
            }
        }
    }
}
