//! The time of a system, and its `timer` cells.

use weir_core::{Control, Message};

use super::System;
use crate::driver::EpochRequest;
use crate::error::RunError;

impl System {
    /// Advances the cells to the clock's time, and waits until they have processed all input.
    pub fn advance_time(&self) -> Result<(), RunError> {
        self.apply_clock_correction();
        self.driver.start_epoch(EpochRequest {
            is_clock_tick: true,
            waits_for_completion: true,
            ..EpochRequest::default()
        })
    }

    /// Restarts the clock, which is stopped while files are read.
    pub fn run_clock(&self) {
        self.driver.set_clock_running(true);
    }

    /// Sets the difference, in microseconds, between the clock and
    /// [`Context::active_time`](weir_core::Context).
    pub fn set_inactive_time(&self, inactive_time: i64) {
        self.driver.set_inactive_time(inactive_time);
    }

    /// If the clock has been set back by more than [`MAX_CLOCK_LAG`](crate::MAX_CLOCK_LAG), sets the
    /// system's time back too, and schedules each timer from the new time.
    pub fn apply_clock_correction(&self) {
        if self.driver.rewind_time() {
            self.start_timers();
        }
    }

    /// Schedules the next tick of each timer, whose schedule may have changed. A timer that has
    /// missed a tick stays due.
    pub fn start_timers(&self) {
        for timer in &self.endpoints.timers {
            let name = self.driver.cell_name(timer.cell);
            let due_time = self.driver.progress.lock().timers.get(name).copied();
            if due_time.is_none_or(|due_time| due_time > self.driver.current_time()) {
                self.skip_missed_ticks(name);
            }
        }
    }

    /// Schedules the timer `name` for its first tick after the current time.
    pub fn skip_missed_ticks(&self, name: &str) {
        let mut timers = self.endpoints.timers.iter();
        if let Some(timer) = timers.find(|timer| self.driver.cell_name(timer.cell) == name) {
            let due_time = timer
                .schedule
                .next_tick_after(self.driver.current_time())
                .unwrap_or(i64::MAX);
            self.driver
                .progress
                .lock()
                .timers
                .insert(name.to_owned(), due_time);
        }
    }

    /// Returns the time and the name of the timer that ticks next.
    pub fn next_timer(&self) -> Option<(i64, String)> {
        if self.endpoints.timers.is_empty() {
            return None;
        }
        let progress = self.driver.progress.lock();
        let (due_time, name) = progress
            .timers
            .iter()
            .map(|(name, due_time)| (*due_time, name))
            .min()?;
        Some((due_time, name.clone()))
    }

    /// Sends the commands of the timer `name`, once for all its ticks up to the current time.
    pub fn fire_timer(&self, name: &str) -> Result<(), RunError> {
        let cell = self.find_among(
            name,
            "timer",
            self.endpoints.timers.iter().map(|timer| timer.cell),
        )?;
        self.skip_missed_ticks(name);
        // Each route carries only the commands that it lists.
        let control = Control::new(true, true);
        self.driver
            .send_signals(cell, vec![Message::Control(control)])
    }

    pub(super) fn fire_due_timers(&self) -> Result<(), RunError> {
        while let Some((due_time, name)) = self.next_timer()
            && due_time <= self.driver.current_time()
        {
            self.fire_timer(&name)?;
        }
        Ok(())
    }
}
