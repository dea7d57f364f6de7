//! The bounds of a window, and of event time.

use std::cmp::Ordering;
use std::ops::Range;

use serde::{Deserialize, Serialize};

/// An instant before every event, and the initial watermark. It is half of `i64::MIN`, so that a
/// duration can be subtracted without overflow.
pub const MIN_TIME: i64 = i64::MIN / 2;

/// An instant after the end of every window, and the firing time once the input has ended. It is
/// half of `i64::MAX`, so that a duration can be added without overflow.
pub const MAX_TIME: i64 = i64::MAX / 2;

/// An interval that includes `start` and excludes `end`. Windows are ordered as they fire: by end,
/// then by start. Part of the stored format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TimeWindow {
    pub start: i64,
    pub end: i64,
}

impl TimeWindow {
    pub fn to_range(self) -> Range<i64> {
        self.start..self.end
    }
}

impl From<Range<i64>> for TimeWindow {
    fn from(Range { start, end }: Range<i64>) -> Self {
        Self { start, end }
    }
}

impl Ord for TimeWindow {
    fn cmp(&self, other: &Self) -> Ordering {
        self.end.cmp(&other.end).then(self.start.cmp(&other.start))
    }
}

impl PartialOrd for TimeWindow {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}
