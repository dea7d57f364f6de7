//! Computes the bounds of tumbling and sliding windows.

use weir_core::ConfigError;
use weir_core::time::{Duration, TimeGrid};

use super::bounds::TimeWindow;

/// The maximum number of windows that contain one record.
const MAX_WINDOWS_PER_RECORD: i64 = 1_000_000;

/// Maps instants to windows of a fixed size.
#[derive(Clone)]
pub struct WindowAssigner {
    /// The panes: the longest intervals such that every window consists of whole panes.
    pane_grid: TimeGrid,
    /// The window starts.
    start_grid: TimeGrid,
    /// A sliding window ends at the pane boundary that is nearest to its start plus this duration.
    approximate_size: i64,
    is_sliding: bool,
}

fn greatest_common_divisor(a: i64, b: i64) -> i64 {
    if b == 0 {
        a
    } else {
        greatest_common_divisor(b, a % b)
    }
}

impl WindowAssigner {
    /// Creates an assigner for windows of `size` that start at each boundary of `start_grid`, whose
    /// step is the slide.
    ///
    /// # Errors
    ///
    /// Fails if only one of the size and the slide is in months, if the slide is longer than the
    /// size, or if a record would be in more than [`MAX_WINDOWS_PER_RECORD`] windows.
    pub fn new(size: Duration, start_grid: TimeGrid) -> Result<Self, ConfigError> {
        let slide = start_grid.step();
        let approximate_size = size.to_approximate_micros();
        let approximate_slide = slide.to_approximate_micros();
        if (size.months == 0) != (slide.months == 0) {
            return Err(
                ConfigError::new("only one of `size` and `slide` is in months")
                    .with_hint("give both in months, or neither"),
            );
        }
        if approximate_slide > approximate_size {
            return Err(ConfigError::new(
                "`slide` is longer than `size`, so some records would be in no window",
            )
            .with_hint("swap `size` and `slide`"));
        }
        if approximate_size / approximate_slide > MAX_WINDOWS_PER_RECORD {
            return Err(
                ConfigError::new("each record would be in more than a million windows")
                    .with_hint("give a longer `slide`"),
            );
        }
        let pane_size = if size.months > 0 {
            Duration::from_months(greatest_common_divisor(size.months, slide.months))
        } else if size.micros + slide.micros == 0 {
            Duration::from_days(greatest_common_divisor(size.days, slide.days))
        } else {
            Duration::from_micros(greatest_common_divisor(approximate_size, approximate_slide))
        };
        Ok(Self {
            pane_grid: start_grid.subdivide(pane_size),
            start_grid,
            approximate_size,
            is_sliding: size != slide,
        })
    }

    pub fn pane_grid(&self) -> &TimeGrid {
        &self.pane_grid
    }

    /// Returns whether the windows overlap. Otherwise they are tumbling, and each is one pane.
    pub fn is_sliding(&self) -> bool {
        self.is_sliding
    }

    /// Returns the approximate duration between the starts of consecutive windows.
    pub fn approximate_slide(&self) -> i64 {
        self.start_grid.step().to_approximate_micros()
    }

    /// Returns the first window start that is later than `instant`.
    pub fn get_next_start(&self, instant: i64) -> i64 {
        self.start_grid.bucket_bounds(instant).end
    }

    /// Returns the window that begins at `start`.
    pub fn get_window(&self, start: i64) -> TimeWindow {
        TimeWindow {
            start,
            end: self.get_end(start),
        }
    }

    /// Returns the end of the window that begins at `start`.
    pub fn get_end(&self, start: i64) -> i64 {
        let next_start = self.get_next_start(start);
        if !self.is_sliding {
            return next_start;
        }
        let approximate_end = start + self.approximate_size;
        let pane = self.pane_grid.bucket_bounds(approximate_end);
        let nearest_boundary = if approximate_end - pane.start <= pane.end - approximate_end {
            pane.start
        } else {
            pane.end
        };
        // A change of the zone's offset must not leave a gap between consecutive windows.
        nearest_boundary.max(next_start)
    }

    /// Returns the end of the earliest window that contains `instant`.
    pub fn find_earliest_end(&self, instant: i64) -> i64 {
        self.get_end(self.find_earliest_start(instant))
    }

    /// Returns the end of the latest window that contains `instant`.
    pub fn find_latest_end(&self, instant: i64) -> i64 {
        self.get_end(self.start_grid.bucket_start(instant))
    }

    /// Returns the start of the earliest window that contains `instant`.
    pub fn find_earliest_start(&self, instant: i64) -> i64 {
        if !self.is_sliding {
            return self.start_grid.bucket_start(instant);
        }
        let mut start = self
            .start_grid
            .bucket_start(instant - self.approximate_size);
        while self.get_end(start) > instant {
            start = self.start_grid.bucket_start(start - 1);
        }
        while self.get_end(start) <= instant {
            start = self.get_next_start(start);
        }
        start
    }
}
