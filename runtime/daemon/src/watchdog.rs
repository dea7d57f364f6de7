//! Detects downtime from consecutive readings of the clocks.

use weir_core::time::SECOND;
use weir_engine::MAX_CLOCK_LAG;

use crate::settings::Settings;

/// A longer step of the watchdog clock means that the supervisor was blocked, the process or the
/// machine was suspended, or the wall clock was corrected.
const MAX_WATCHDOG_STEP: i64 = 5 * SECOND;

/// Simultaneous readings of a daemon's clocks, in microseconds.
#[derive(Clone, Copy)]
pub(crate) struct ClockReadings {
    pub time: i64,
    pub watchdog_time: i64,
}

impl ClockReadings {
    pub fn read(settings: &Settings) -> Self {
        Self {
            time: settings.read_clock(),
            watchdog_time: (settings.watchdog_clock)(),
        }
    }

    /// Returns whether there was a stall or a backward clock correction since `previous`.
    pub fn follows_downtime(self, previous: Self) -> bool {
        self.watchdog_time - previous.watchdog_time > MAX_WATCHDOG_STEP
            || previous.time - self.time > MAX_CLOCK_LAG
    }
}
