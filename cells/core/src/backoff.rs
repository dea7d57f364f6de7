//! Exponential backoff between retries.

use std::time::Duration;

/// A retry delay that doubles after each failure, from 100 milliseconds up to 5 seconds.
#[derive(Clone, Copy, Debug, Default)]
pub struct Backoff {
    last_delay: Duration,
}

impl Backoff {
    const MIN_DELAY: Duration = Duration::from_millis(100);
    /// The longest delay.
    pub const MAX_DELAY: Duration = Duration::from_secs(5);

    /// Records a failure, and returns the delay before the next attempt.
    pub fn next_delay(&mut self) -> Duration {
        self.last_delay = (self.last_delay * 2).clamp(Self::MIN_DELAY, Self::MAX_DELAY);
        self.last_delay
    }
}
