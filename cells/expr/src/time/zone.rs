//! Time zones: the conversion between instants and wall times.

use std::str::FromStr;

use jiff::Timestamp;
use jiff::fmt::strtime::BrokenDownTime;
use jiff::tz::{AmbiguousOffset, Offset, TimeZone};

use super::duration::{DAY, Duration, SECOND};
use super::gregorian::{add_months, to_civil_time};
use super::iso::parse_offset_seconds;
use crate::error::{ConfigError, find_closest_name};
use crate::quote::quote_text;

/// An IANA time zone or a fixed UTC offset. The default is UTC.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Zone {
    rules: TimeZone,
    /// The UTC offset in microseconds, if the zone has no transitions.
    fixed_offset: Option<i64>,
}

/// The instants at which the clocks of a zone show one wall time. They are equal unless the wall
/// time is repeated, as it is when daylight saving time ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ResolvedTime {
    /// The first occurrence.
    pub earlier: i64,
    /// The last occurrence.
    pub later: i64,
}

impl Default for Zone {
    fn default() -> Self {
        Self::new(TimeZone::UTC)
    }
}

impl FromStr for Zone {
    type Err = ConfigError;

    fn from_str(name: &str) -> Result<Self, ConfigError> {
        let name = name.trim();
        if let Some(seconds) = parse_offset_seconds(name)
            && let Ok(offset) = Offset::from_seconds(seconds)
        {
            return Ok(Self::new(TimeZone::fixed(offset)));
        }
        TimeZone::get(name)
            .map(Self::new)
            .map_err(|_| create_unknown_zone_error(name))
    }
}

/// Suggests a zone with a similar name, or else the zone of the city `name`.
fn create_unknown_zone_error(name: &str) -> ConfigError {
    let zone_names: Vec<String> = jiff::tz::db()
        .available()
        .map(|name| name.to_string())
        .collect();
    let mut candidates = zone_names.iter().map(String::as_str);
    let city_suffix = format!("/{}", name.replace(' ', "_").to_lowercase());
    let suggestion = find_closest_name(name, candidates.clone())
        .or_else(|| candidates.find(|zone| zone.to_lowercase().ends_with(&city_suffix)));
    let error = ConfigError::new(format!("unknown time zone {}", quote_text(name)));
    match suggestion {
        Some(zone) => error.with_suggestion(zone),
        None => error
            .with_hint("give an IANA name such as `Europe/Paris`, or an offset such as `+05:30`"),
    }
}

/// Truncates `instant` to the second, and clamps it to the range that `jiff` supports.
fn to_jiff_second(instant: i64) -> Timestamp {
    let second = instant
        .div_euclid(SECOND)
        .clamp(Timestamp::MIN.as_second(), Timestamp::MAX.as_second());
    Timestamp::from_second(second).unwrap_or_default()
}

fn to_micros(offset: Offset) -> i64 {
    i64::from(offset.seconds()) * SECOND
}

impl Zone {
    fn new(rules: TimeZone) -> Self {
        Self {
            fixed_offset: rules.to_fixed_offset().ok().map(to_micros),
            rules,
        }
    }

    /// Returns a zone that has the same offset as this one at each of `instants`. If no transition
    /// lies among `instants`, the result is a fixed offset, which needs no lookups.
    pub(crate) fn specialize_for(&self, instants: &[i64]) -> Self {
        if self.fixed_offset.is_none()
            && let (Some(&first), Some(&last)) = (instants.iter().min(), instants.iter().max())
            && self
                .find_next_transition(first)
                .is_none_or(|transition| transition > last)
        {
            return Self::new(TimeZone::fixed(self.rules.to_offset(to_jiff_second(first))));
        }
        self.clone()
    }

    /// Returns the UTC offset at `instant`, in microseconds.
    #[inline]
    pub fn offset_at(&self, instant: i64) -> i64 {
        self.fixed_offset
            .unwrap_or_else(|| to_micros(self.rules.to_offset(to_jiff_second(instant))))
    }

    /// Returns the wall time at `instant`.
    #[inline]
    pub fn to_wall_time(&self, instant: i64) -> i64 {
        instant + self.offset_at(instant)
    }

    /// Returns the instants at which the clocks show `wall_time`. A wall time that a transition
    /// skips is moved forward by the length of the gap.
    #[inline]
    pub fn resolve_wall_time(&self, wall_time: i64) -> ResolvedTime {
        let resolve = |earlier_offset: i64, later_offset: i64| ResolvedTime {
            earlier: wall_time - earlier_offset,
            later: wall_time - later_offset,
        };
        if let Some(offset) = self.fixed_offset {
            return resolve(offset, offset);
        }
        match self
            .rules
            .to_ambiguous_timestamp(to_civil_time(wall_time))
            .offset()
        {
            AmbiguousOffset::Unambiguous { offset }
            | AmbiguousOffset::Gap { before: offset, .. } => {
                resolve(to_micros(offset), to_micros(offset))
            }
            AmbiguousOffset::Fold { before, after } => resolve(to_micros(before), to_micros(after)),
        }
    }

    /// Adds the months and days of `duration` to `instant` on the calendar, and then its
    /// microseconds as elapsed time.
    #[inline]
    pub fn add_duration(&self, instant: i64, duration: Duration) -> i64 {
        if duration.months == 0 && duration.days == 0 {
            return instant + duration.micros;
        }
        let wall_time =
            add_months(self.to_wall_time(instant), duration.months) + duration.days * DAY;
        self.resolve_wall_time(wall_time).earlier + duration.micros
    }

    /// Returns the last transition at or before `instant`.
    pub(super) fn find_previous_transition(&self, instant: i64) -> Option<i64> {
        let transition = self
            .rules
            .preceding(to_jiff_second(instant + SECOND))
            .next()?;
        Some(transition.timestamp().as_microsecond())
    }

    /// Returns the first transition after `instant`.
    pub(super) fn find_next_transition(&self, instant: i64) -> Option<i64> {
        let transition = self.rules.following(to_jiff_second(instant)).next()?;
        Some(transition.timestamp().as_microsecond())
    }

    /// Converts `instant`, truncated to the second, to a `jiff` value in this zone.
    pub fn to_zoned(&self, instant: i64) -> jiff::ZonedDateTime {
        to_jiff_second(instant).to_zoned_datetime(self.rules.clone())
    }

    /// Returns the IANA name, or else the offset in seconds, as in `+3600 s`. State layouts store
    /// this text.
    pub fn name(&self) -> String {
        match self.rules.iana_name() {
            Some(name) => name.to_owned(),
            None => format!("{:+} s", self.offset_at(0) / SECOND),
        }
    }

    /// Appends `instant` to `output`, formatted in this zone by the `strftime` `pattern`.
    pub(crate) fn format_instant(
        &self,
        instant: i64,
        pattern: &str,
        output: &mut String,
    ) -> Result<(), jiff::Error> {
        let zoned = Timestamp::from_microsecond(instant)?.to_zoned_datetime(self.rules.clone());
        BrokenDownTime::from(&zoned).format(pattern, output)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::time::HOUR;

    proptest! {
        #![proptest_config(crate::create_seeded_config(256))]

        #[test]
        fn a_specialized_zone_has_the_same_offsets(
            micros_into_2026 in 0..400 * DAY,
            hours in prop::collection::vec(0..2000_i64, 0..5),
        ) {
            let zone: Zone = "Europe/Paris".parse().unwrap();
            let transition = zone.find_next_transition(56 * 365 * DAY + micros_into_2026).unwrap();
            for start in [transition - 1000 * HOUR, transition - 1, transition] {
                let mut instants: Vec<_> = hours.iter().map(|hour| start + hour * HOUR).collect();
                instants.push(start);
                let specialized = zone.specialize_for(&instants);
                for instant in instants {
                    prop_assert_eq!(specialized.to_wall_time(instant), zone.to_wall_time(instant));
                }
            }
        }
    }
}
