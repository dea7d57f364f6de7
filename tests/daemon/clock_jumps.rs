//! Jumps and corrections of the wall clock.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::SeqCst};

use weir::cell::time::{DAY, HOUR, MINUTE, SECOND};
use weir::{Clock, FilteredClock};

use super::downtime::{assert_nothing_expired, create_expiring_case, create_expiring_state};
use super::{TestDaemon, http_source_spec, sum_by_key_case};
use crate::live::{LiveSystem, parse_instant};
use crate::support::{OUT, TestCase};

const YEAR: i64 = 365 * DAY;
const HOURLY_RESET: &str =
    "[cells.tick]\ntype = 'timer'\nevery = '1h'\nroute.AggregationReset = 'sums'";

/// A daemon on a host whose true time is 12:00 plus `uptime`.
struct SimulatedHost {
    daemon: TestDaemon,
    uptime: Arc<AtomicI64>,
    wall_error: Arc<AtomicI64>,
}

impl SimulatedHost {
    fn start(case: TestCase) -> Self {
        let uptime = Arc::new(AtomicI64::new(0));
        let wall_error = Arc::new(AtomicI64::new(0));
        let read_value = |value: Arc<AtomicI64>| -> Clock { Arc::new(move || value.load(SeqCst)) };
        let monotonic_clock = read_value(uptime.clone());
        let read_uptime = monotonic_clock.clone();
        let read_error = read_value(wall_error.clone());
        let start_time = parse_instant("12:00:00");
        let filter = FilteredClock::new(
            Arc::new(move || start_time + read_uptime() + read_error()),
            monotonic_clock,
        );
        let clock: Clock = Arc::new(move || filter.read().time);
        let daemon = TestDaemon::start_with(case, |settings, _| {
            settings.options.clock = clock.clone();
            settings.watchdog_clock = clock;
        });
        Self {
            daemon,
            uptime,
            wall_error,
        }
    }

    /// Sets the error of the wall clock, and advances the uptime by `duration`. The daemon reads
    /// its clock before and after.
    fn run_with_error(&self, wall_error: i64, duration: i64) {
        self.wall_error.store(wall_error, SeqCst);
        self.daemon.call_json("POST", "/v1/systems/spec/resume");
        self.uptime.fetch_add(duration, SeqCst);
        self.daemon.call_json("POST", "/v1/systems/spec/resume");
    }
}

#[test]
fn short_jump_expires_nothing_and_closes_no_window() {
    for jump in [YEAR, -YEAR] {
        let mut host = SimulatedHost::start(create_expiring_case());
        create_expiring_state(&host.daemon);
        host.run_with_error(jump, 2 * SECOND);
        host.run_with_error(0, SECOND);
        host.daemon.restart();
        assert_nothing_expired(&host.daemon);
    }
}

#[test]
fn short_jump_neither_fires_nor_stops_a_timer() {
    for jump in [YEAR, -YEAR] {
        let host = SimulatedHost::start(sum_by_key_case(HOURLY_RESET));
        host.daemon.send_records("a 1");
        host.run_with_error(jump, 2 * SECOND);
        assert_eq!(host.daemon.get_sums(), "a 1");
        host.run_with_error(0, HOUR);
        assert_eq!(host.daemon.get_sums(), "");
    }
}

#[test]
fn persistent_correction_expires_nothing_and_closes_no_window() {
    let host = SimulatedHost::start(create_expiring_case());
    create_expiring_state(&host.daemon);
    host.run_with_error(YEAR, FilteredClock::CONFIRMATION_PERIOD);
    assert_nothing_expired(&host.daemon);
}

#[test]
fn timer_follows_a_persistent_correction_in_each_direction() {
    let host = SimulatedHost::start(sum_by_key_case(HOURLY_RESET));
    host.daemon.send_records("a 1");
    host.run_with_error(YEAR, FilteredClock::CONFIRMATION_PERIOD);
    assert_eq!(host.daemon.get_sums(), "");
    host.daemon.send_records("a 2");
    host.run_with_error(0, FilteredClock::CONFIRMATION_PERIOD);
    host.run_with_error(0, 49 * MINUTE);
    assert_eq!(host.daemon.get_sums(), "a 2");
    host.run_with_error(0, MINUTE);
    assert_eq!(host.daemon.get_sums(), "");
}

#[test]
fn start_with_a_incorrect_clock_expires_nothing_and_closes_no_window() {
    for incorrect_time in ["2027-05-04T12:00:00Z", "2025-05-04T12:00:00Z"] {
        let mut daemon = TestDaemon::start(create_expiring_case());
        create_expiring_state(&daemon);
        for now in [incorrect_time, "12:00:05"] {
            daemon.stop();
            daemon.set_clock(now);
            daemon.restart();
        }
        assert_nothing_expired(&daemon);
    }
}

#[test]
fn timer_recovers_from_a_saved_time_in_the_future() {
    let mut daemon = TestDaemon::start(sum_by_key_case(HOURLY_RESET));
    daemon.set_clock("2027-05-04T12:00:00Z");
    daemon.stop();
    daemon.set_clock("12:30:00");
    daemon.restart();
    daemon.send_records("a 1");
    assert_eq!(daemon.get_sums(), "a 1");
    daemon.set_clock("13:00:00");
    assert_eq!(daemon.get_sums(), "");
}

#[test]
fn slightly_slow_clock_does_not_repeat_a_timer_tick() {
    let daemon = TestDaemon::start(sum_by_key_case(HOURLY_RESET));
    for now in ["13:00:10", "12:59:50", "13:00:20"] {
        daemon.set_clock(now);
        daemon.send_records("a 1");
    }
    assert_eq!(daemon.get_sums(), "a 3");
}

/// Starts a daemon with the window `minutes`, sends `a 1`, sets the clock a year ahead, and then
/// restarts the daemon at 12:00:30.
fn start_with_future_event_time(window_settings: &str) -> TestDaemon {
    let window = "[cells.minutes]\ntype = 'window'\nselect.total = 'sum(v)'\nroute.AggregationResult = 'out'\n";
    let mut daemon = TestDaemon::start(TestCase::new(
        http_source_spec("'minutes'") + window + window_settings + OUT,
    ));
    daemon.send_records("a 1 12:00:00");
    daemon.set_clock("2027-05-04T12:00:00Z");
    daemon.stop();
    daemon.set_clock("12:00:30");
    daemon.restart();
    daemon
}

#[test]
fn window_recovers_from_a_future_event_time_without_resending_a_window() {
    for (extra_settings, expected_rows) in [
        ("", "12:00:00 12:01:00 1 | 12:01:00 12:02:00 12"),
        // The second window is sent early, and then updated.
        (
            "late = 'update'\nkeep = '10s'",
            "12:00:00 12:01:00 1 | 12:01:00 12:02:00 4 | 12:01:00 12:02:00 12",
        ),
    ] {
        let mut daemon = start_with_future_event_time(&format!(
            "time = 'ts'\nsize = '1m'\nwait = '0s'\n{extra_settings}"
        ));
        daemon.send_records("a 2 12:00:30");
        assert!(
            daemon
                .call_rows("GET", "/v1/systems/spec/rejected")
                .starts_with("minutes late")
        );
        daemon.set_clock("12:01:10");
        daemon.send_records("a 4 12:01:10");
        daemon.restart();
        daemon.send_records("a 8 12:01:05");
        daemon.set_clock("12:05:00");
        assert_eq!(daemon.stop_and_read_output(), expected_rows);
    }
}

#[test]
fn arrival_window_recovers_from_a_future_time() {
    let mut daemon = start_with_future_event_time("size = '1m'");
    daemon.send_records("a 2");
    daemon.set_clock("12:01:00");
    assert_eq!(
        daemon.stop_and_read_output(),
        "12:00:00 12:01:00 1 | 12:00:00 12:01:00 2"
    );
}

#[test]
fn session_window_recovers_from_a_future_event_time() {
    let mut daemon = start_with_future_event_time("time = 'ts'\ngap = '10s'\nwait = '0s'");
    daemon.send_records("a 2 12:00:30");
    daemon.set_clock("12:05:00");
    assert_eq!(
        daemon.stop_and_read_output(),
        "12:00:00 12:00:10 1 | 12:00:30 12:00:40 2"
    );
}

#[test]
fn rollup_retention_recovers_from_a_future_time() {
    let rollup = "[cells.history]\ntype = 'rollup'\nevery = ['minute']\nretention.minute = '1h'\nselect.total = 'sum(v)'";
    let daemon = TestDaemon::start(TestCase::new(http_source_spec("'history'") + rollup));
    for now in ["2027-05-04T12:00:00Z", "12:00:00"] {
        daemon.set_clock(now);
        daemon.send_records("a 1");
    }
    assert!(
        daemon
            .call_rows("GET", "history/state")
            .starts_with("minute 12:00:00 1 | ")
    );
}

#[test]
fn run_without_a_daemon_follows_a_backward_correction() {
    let case = TestCase::through_cell(
        LiveSystem::FIELDS,
        "",
        "window",
        "size = '1m'\nselect.v = 'sum(v)'",
    );
    let mut live = LiveSystem::start(case, "2027-05-04T12:00:00Z");
    assert_eq!(live.advance_clock("12:00:00"), "");
    live.send_record("in", "12:00:00", 3);
    assert_eq!(live.advance_clock("12:01:00"), "12:00:00 12:01:00 3");
}
