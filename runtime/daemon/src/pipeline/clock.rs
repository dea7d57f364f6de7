//! The processing time of a served system.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use weir_engine::Clock;

use crate::stored::CheckpointMetadata;

/// The clock that the cells read, in microseconds. It changes only on request, so that the log can
/// record the time of each epoch.
pub(super) struct ProcessingClock {
    time: Arc<AtomicI64>,
    /// The time of the last epoch that only advanced the clock.
    pub last_tick_time: i64,
    /// The time minus the active time.
    pub inactive_time: i64,
    /// Whether the active time is frozen.
    pub is_inactive: bool,
}

impl ProcessingClock {
    pub fn restore(metadata: &CheckpointMetadata) -> Self {
        Self {
            time: Arc::new(AtomicI64::new(metadata.time)),
            last_tick_time: metadata.time,
            inactive_time: metadata.inactive_time,
            is_inactive: metadata.is_inactive,
        }
    }

    pub fn to_engine_clock(&self) -> Clock {
        let time = self.time.clone();
        Arc::new(move || time.load(Relaxed))
    }

    pub fn get_time(&self) -> i64 {
        self.time.load(Relaxed)
    }

    pub fn get_active_time(&self) -> i64 {
        self.get_time() - self.inactive_time
    }

    /// Returns the active time that advancing to the later `time` would give.
    pub fn to_active_time(&self, time: i64) -> i64 {
        if self.is_inactive {
            self.get_active_time()
        } else {
            time - self.inactive_time
        }
    }

    /// Advances the time to `time`, unless it is later already.
    pub fn advance_to(&mut self, time: i64) {
        let step = (time - self.get_time()).max(0);
        if self.is_inactive {
            self.inactive_time += step;
        }
        self.time.fetch_add(step, Relaxed);
    }

    /// Sets the time back to `time`, and leaves the active time unchanged.
    pub fn rewind_to(&mut self, time: i64) {
        self.inactive_time -= self.get_time() - time;
        self.last_tick_time = time;
        self.time.store(time, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_clock(time: i64) -> ProcessingClock {
        ProcessingClock::restore(&CheckpointMetadata {
            time,
            ..CheckpointMetadata::default()
        })
    }

    #[test]
    fn active_time_is_frozen_while_inactive() {
        let mut clock = create_clock(100);
        clock.is_inactive = true;
        clock.advance_to(150);
        assert_eq!(clock.get_time(), 150);
        assert_eq!(clock.get_active_time(), 100);
    }

    #[test]
    fn rewinding_preserves_active_time() {
        let mut clock = create_clock(100);
        clock.rewind_to(40);
        assert_eq!(clock.get_time(), 40);
        assert_eq!(clock.get_active_time(), 100);
    }
}
