//! The wall clock, compared with a monotonic clock so that a short jump has no effect.

use std::sync::{Arc, LazyLock};
use std::time::SystemTime;

use parking_lot::Mutex;
use weir_core::time::{MINUTE, SECOND};

/// Returns the time, in microseconds since 1970.
pub type Clock = Arc<dyn Fn() -> i64 + Send + Sync>;

/// A change of the wall clock up to this size is followed at once.
const JUMP_TOLERANCE: i64 = SECOND;

/// A system's time stands still while its clock is up to this far behind it, and is set back if the clock is further behind.
pub const MAX_CLOCK_LAG: i64 = MINUTE;

/// A wall clock that ignores a jump until the jump has lasted for [`Self::CONFIRMATION_PERIOD`].
///
/// Until then it advances at the rate of the monotonic clock.
pub struct FilteredClock {
    wall_clock: Clock,
    monotonic_clock: Clock,
    state: Mutex<FilterState>,
}

struct FilterState {
    /// The accepted difference between the wall clock and the monotonic clock.
    offset: i64,
    pending_jump: Option<PendingJump>,
}

#[derive(Clone, Copy)]
struct PendingJump {
    offset: i64,
    /// The monotonic time at which `offset` was first observed.
    start_time: i64,
}

/// Simultaneous readings of a [`FilteredClock`] and of its monotonic clock, in microseconds.
#[derive(Clone, Copy, Debug, serde::Serialize, serde::Deserialize)]
pub struct ClockReading {
    /// The filtered time, since 1970.
    pub time: i64,
    /// The monotonic time.
    pub monotonic_time: i64,
}

impl FilteredClock {
    /// How many microseconds a jump must last to be accepted as a correction.
    pub const CONFIRMATION_PERIOD: i64 = 5 * MINUTE;

    /// Starts at the current time of `wall_clock`. The origin of `monotonic_clock` is arbitrary.
    pub fn new(wall_clock: Clock, monotonic_clock: Clock) -> Self {
        let state = FilterState {
            offset: wall_clock() - monotonic_clock(),
            pending_jump: None,
        };
        Self {
            wall_clock,
            monotonic_clock,
            state: Mutex::new(state),
        }
    }

    /// Returns the machine's clock, which all systems of the process use by default.
    pub fn get_global() -> &'static Self {
        static GLOBAL: LazyLock<FilteredClock> = LazyLock::new(|| {
            FilteredClock::new(Arc::new(read_wall_clock), Arc::new(read_monotonic_clock))
        });
        &GLOBAL
    }

    /// Reads the clock.
    pub fn read(&self) -> ClockReading {
        let mut state = self.state.lock();
        let monotonic_time = (self.monotonic_clock)();
        state.observe_offset((self.wall_clock)() - monotonic_time, monotonic_time);
        ClockReading {
            time: monotonic_time + state.offset,
            monotonic_time,
        }
    }

    /// Continues from a `reading` that an earlier process took from the same monotonic clock, so that a jump is also
    /// ignored across a restart. A reading that is older than [`Self::CONFIRMATION_PERIOD`] has no effect.
    pub fn resume_from(&self, reading: ClockReading) {
        let age = (self.monotonic_clock)().saturating_sub(reading.monotonic_time);
        if (0..Self::CONFIRMATION_PERIOD).contains(&age) {
            *self.state.lock() = FilterState {
                offset: reading.time - reading.monotonic_time,
                pending_jump: None,
            };
        }
    }
}

impl FilterState {
    fn observe_offset(&mut self, offset: i64, monotonic_time: i64) {
        let is_near = |other: i64| (offset - other).abs() <= JUMP_TOLERANCE;
        let jump_seconds = (offset - self.offset) / SECOND;
        let pending_jump = self.pending_jump.take();
        if is_near(self.offset) {
            if pending_jump.is_some() {
                tracing::info!("the wall clock agrees with the monotonic clock again");
            }
            self.offset = offset;
            return;
        }
        match pending_jump.filter(|jump| is_near(jump.offset)) {
            Some(jump)
                if monotonic_time - jump.start_time >= FilteredClock::CONFIRMATION_PERIOD =>
            {
                tracing::warn!(
                    "the wall clock's jump of {jump_seconds:+} s has lasted, and is now applied"
                );
                self.offset = offset;
            }
            Some(jump) => self.pending_jump = Some(PendingJump { offset, ..jump }),
            None => {
                if pending_jump.is_none() {
                    let period_seconds = FilteredClock::CONFIRMATION_PERIOD / SECOND;
                    tracing::warn!(
                        "the wall clock jumped by {jump_seconds:+} s; the jump is ignored unless it lasts {period_seconds} s"
                    );
                }
                self.pending_jump = Some(PendingJump {
                    offset,
                    start_time: monotonic_time,
                });
            }
        }
    }
}

fn read_wall_clock() -> i64 {
    SystemTime::UNIX_EPOCH
        .elapsed()
        .map_or(0, |elapsed| elapsed.as_micros() as i64)
}

/// Unlike `Instant`, this clock has the same origin in all processes, and advances while the machine is suspended.
fn read_monotonic_clock() -> i64 {
    #[cfg(target_os = "linux")]
    const CLOCK_ID: libc::clockid_t = libc::CLOCK_BOOTTIME;
    #[cfg(not(target_os = "linux"))]
    const CLOCK_ID: libc::clockid_t = libc::CLOCK_MONOTONIC;

    let mut time = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    #[allow(unsafe_code)]
    // SAFETY: `clock_gettime` writes only to `time`.
    unsafe {
        libc::clock_gettime(CLOCK_ID, &raw mut time)
    };
    std::time::Duration::new(time.tv_sec as u64, time.tv_nsec as u32).as_micros() as i64
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicI64, Ordering::SeqCst};

    use weir_core::time::DAY;

    use super::*;

    const START_TIME: i64 = 20_000 * DAY;
    const PERIOD: i64 = FilteredClock::CONFIRMATION_PERIOD;

    #[derive(Clone, Default)]
    struct Machine {
        uptime: Arc<AtomicI64>,
        wall_error: Arc<AtomicI64>,
    }

    impl Machine {
        fn create_clock(&self) -> FilteredClock {
            let machine = self.clone();
            let uptime = self.uptime.clone();
            let wall_clock =
                move || START_TIME + machine.uptime.load(SeqCst) + machine.wall_error.load(SeqCst);
            FilteredClock::new(Arc::new(wall_clock), Arc::new(move || uptime.load(SeqCst)))
        }

        fn set_state(&self, uptime: i64, wall_error: i64) {
            self.uptime.store(uptime, SeqCst);
            self.wall_error.store(wall_error, SeqCst);
        }

        /// Returns how far `clock` is from the true time.
        fn measure_error(&self, clock: &FilteredClock, uptime: i64, wall_error: i64) -> i64 {
            self.set_state(uptime, wall_error);
            clock.read().time - START_TIME - uptime
        }
    }

    #[test]
    fn jump_is_applied_only_after_the_confirmation_period() {
        for jump in [365 * DAY, -365 * DAY, 2 * SECOND, -2 * SECOND] {
            let machine = Machine::default();
            let clock = machine.create_clock();
            assert_eq!(machine.measure_error(&clock, 0, jump), 0);
            assert_eq!(machine.measure_error(&clock, PERIOD - 1, jump), 0);
            assert_eq!(machine.measure_error(&clock, PERIOD, jump), jump);
        }
    }

    #[test]
    fn separate_jumps_do_not_confirm_each_other() {
        let machine = Machine::default();
        let clock = machine.create_clock();
        for (index, jump) in (0..).zip([DAY, 0, DAY, -DAY, 2 * DAY, 0]) {
            assert_eq!(machine.measure_error(&clock, index * PERIOD, jump), 0);
        }
    }

    #[test]
    fn small_adjustment_and_suspend_are_followed_at_once() {
        let machine = Machine::default();
        let clock = machine.create_clock();
        assert_eq!(machine.measure_error(&clock, 0, SECOND / 2), SECOND / 2);
        assert_eq!(machine.measure_error(&clock, 3 * DAY, 0), 0);
    }

    #[test]
    fn restart_during_a_jump_continues_from_a_recent_reading_only() {
        for (downtime, expected_error) in [(SECOND, 0), (PERIOD, DAY)] {
            let machine = Machine::default();
            let reading = machine.create_clock().read();
            machine.set_state(downtime, DAY);
            let clock = machine.create_clock();
            clock.resume_from(reading);
            assert_eq!(machine.measure_error(&clock, downtime, DAY), expected_error);
        }
    }

    #[test]
    fn global_clock_agrees_with_the_wall_clock() {
        let before = read_wall_clock();
        let reading = FilteredClock::get_global().read();
        assert!(
            (before - JUMP_TOLERANCE..=read_wall_clock() + JUMP_TOLERANCE).contains(&reading.time)
        );
        assert!((1..=read_monotonic_clock()).contains(&reading.monotonic_time));
    }
}
