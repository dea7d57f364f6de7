//! The pipeline's part in the suspension of an idle system.

use super::{IDLE_EXPIRY_INTERVAL, Pipeline};
use crate::watchdog::ClockReadings;

impl Pipeline {
    /// Returns the clock time of the next timer or expiry of keys, or `i64::MAX`.
    pub fn get_next_due_time(&self) -> i64 {
        let timer = self.engine.next_timer().filter(|_| !self.is_paused);
        let timer_time = timer.map_or(i64::MAX, |(due_time, _)| due_time);
        let gauges = self.context.metrics.lock();
        let mut cells = self.schema.cells.iter();
        if cells.any(|cell| cell.expires_keys && !gauges.is_cell_empty(&cell.name)) {
            return timer_time.min(self.clock.last_tick_time + IDLE_EXPIRY_INTERVAL);
        }
        timer_time
    }

    /// Advances the time to `last_check`, up to which the suspended system had no downtime.
    pub fn resume_at(&mut self, last_check: ClockReadings) {
        self.set_time(last_check.time);
        self.watchdog_time = last_check.watchdog_time;
        // The watermarks must include the idle time before the downtime.
        if self.has_had_downtime(ClockReadings::read(self.context.settings()))
            && self.schema.cells.iter().any(|cell| cell.follows_clock)
        {
            self.clock.last_tick_time = self.clock.get_time();
            // The engine's monitor reports a failure again at the next step.
            let _ = self.engine.advance_time();
        }
    }
}
