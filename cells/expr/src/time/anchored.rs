//! Calendar buckets that count from an instant, such as the months of one subscription.

use std::ops::Range;
use std::sync::LazyLock;

use super::duration::{DAY, HOUR, SECOND};
use super::gregorian::{Date, add_months};
use super::grid::TimeGrid;
use super::zone::Zone;

/// A slot of an [`OffsetTable`] covers 2^38 microseconds, or about three days.
const SLOT_BITS: u32 = 38;
/// The slots cover the years 1970 to 2111.
const SLOT_COUNT: usize = 1 << 14;
/// A slot has an offset only if no transition is this close to it. The margin exceeds any UTC
/// offset, so a wall time can be looked up like an instant.
const TRANSITION_MARGIN: i64 = 26 * HOUR;
const NO_OFFSET: i32 = i32::MIN;

/// The wall time at which each month starts, for the 150 years from 1970.
static MONTH_STARTS: LazyLock<Vec<i64>> =
    LazyLock::new(|| (0..150 * 12).map(|month| add_months(0, month)).collect());

/// The UTC offsets of a zone away from its transitions, for lookups in constant time.
struct OffsetTable {
    offset_seconds: Vec<i32>,
}

impl OffsetTable {
    fn new(zone: &Zone) -> Self {
        let table_end = (SLOT_COUNT as i64) << SLOT_BITS;
        let mut offset_seconds = vec![NO_OFFSET; SLOT_COUNT];
        let mut start = -TRANSITION_MARGIN;
        while start < table_end {
            let end = zone.find_next_transition(start).unwrap_or(i64::MAX);
            let first_slot = ((start + TRANSITION_MARGIN) as usize).div_ceil(1 << SLOT_BITS);
            let end_slot = ((end - TRANSITION_MARGIN).clamp(0, table_end) >> SLOT_BITS) as usize;
            if let Some(slots) = offset_seconds.get_mut(first_slot..end_slot) {
                slots.fill((zone.offset_at(start) / SECOND) as i32);
            }
            start = end;
        }
        Self { offset_seconds }
    }

    /// Returns the UTC offset in microseconds, if it is constant within [`TRANSITION_MARGIN`] of
    /// `instant`.
    #[inline]
    fn get_offset(&self, instant: i64) -> Option<i64> {
        let seconds = *self.offset_seconds.get((instant >> SLOT_BITS) as usize)?;
        (seconds != NO_OFFSET).then(|| i64::from(seconds) * SECOND)
    }
}

/// Returns the index in [`MONTH_STARTS`] of the month of `wall_time`, if it has one.
#[inline]
fn find_month(month_starts: &[i64], wall_time: i64) -> Option<usize> {
    (0..*month_starts.last()?).contains(&wall_time).then(|| {
        let date = Date::from_epoch_days(wall_time / DAY);
        ((date.year - 1970) * 12 + date.month - 1) as usize
    })
}

/// Returns the bounds of the bucket of `month_count` months that contains `wall_time`, counted from
/// the wall time `origin`. Returns `None` outside [`MONTH_STARTS`].
#[inline]
fn find_month_bounds(origin: i64, month_count: usize, wall_time: i64) -> Option<Range<i64>> {
    let month_starts = &MONTH_STARTS[..];
    let origin_month = find_month(month_starts, origin)?;
    let time_of_day = origin % DAY;
    let day_offset = origin - time_of_day - month_starts[origin_month];
    let get_boundary = |month: usize| {
        let last_day = month_starts.get(month + 1)? - DAY;
        Some(last_day.min(month_starts[month] + day_offset) + time_of_day)
    };
    let mut month = find_month(month_starts, wall_time)?;
    if month_count > 1 {
        month -= month.checked_sub(origin_month)? % month_count;
    }
    month = month.checked_sub(usize::from(get_boundary(month)? > wall_time) * month_count)?;
    Some(get_boundary(month)?..get_boundary(month + month_count)?)
}

/// The buckets of a [`TimeGrid`], realigned for each *anchor*: an instant at which bucket 0 starts.
///
/// Each boundary counts from the anchor's wall time, so months from 31 January end on 28 February
/// and 31 March. A boundary that a transition skips moves forward by the length of the gap.
pub struct AnchoredGrid {
    grid: TimeGrid,
    offsets: OffsetTable,
}

impl AnchoredGrid {
    /// Creates buckets with the step and the zone of `grid`. This tabulates the zone's offsets, so
    /// the result should be reused.
    pub fn new(grid: TimeGrid) -> Self {
        Self {
            offsets: OffsetTable::new(grid.zone()),
            grid,
        }
    }

    /// The buckets without an anchor.
    pub fn grid(&self) -> &TimeGrid {
        &self.grid
    }

    /// Returns the bucket that contains `instant`, which must not be before `anchor`.
    #[inline]
    pub fn bucket_bounds(&self, anchor: i64, instant: i64) -> Range<i64> {
        let offset = self.offsets.get_offset(anchor);
        let origin = anchor + offset.unwrap_or_else(|| self.grid.zone().offset_at(anchor));
        let bounds = self
            .estimate_bounds(origin, instant)
            .filter(|bounds| bounds.contains(&instant))
            .unwrap_or_else(|| self.grid.with_origin(origin).bucket_bounds(instant));
        // The anchor may be the second occurrence of its wall time.
        bounds.start.max(anchor)..bounds.end
    }

    /// Returns a bucket of the grid that starts at the wall time `origin`, using only table lookups
    /// where possible. Near a transition, the bucket may not be the one that contains `instant`.
    #[inline]
    fn estimate_bounds(&self, origin: i64, instant: i64) -> Option<Range<i64>> {
        let step = self.grid.step();
        if step.micros > 0 {
            let wall_time = instant + self.offsets.get_offset(instant)?;
            let start = instant - (wall_time - origin).rem_euclid(step.micros);
            return (step.micros <= DAY).then_some(start..start + step.micros);
        }
        let zone = self.grid.zone();
        let offset = self.offsets.get_offset(instant);
        let wall_time = instant + offset.unwrap_or_else(|| zone.offset_at(instant));
        let wall_bounds = if step.months > 0 {
            find_month_bounds(origin, step.months as usize, wall_time)?
        } else {
            let start = wall_time - (wall_time - origin).rem_euclid(step.days * DAY);
            start..start + step.days * DAY
        };
        let resolve = |wall_time: i64| match self.offsets.get_offset(wall_time) {
            Some(offset) => wall_time - offset,
            None => zone.resolve_wall_time(wall_time).earlier,
        };
        Some(resolve(wall_bounds.start)..resolve(wall_bounds.end))
    }
}
