//! Time during which a system cannot accept records.

use std::sync::atomic::Ordering::SeqCst;

use super::{
    ApiClient, JSON_LINES_HEADER, SUMS, TestDaemon, assert_response, http_source_spec,
    to_json_lines,
};
use crate::support::{OUT, TestCase};

const TWO_MONTHS_LATER: &str = "2026-07-04T12:00:00Z";

/// Returns a system with a dedupe cell, an aggregate and an event-time window.
pub fn create_expiring_case() -> TestCase {
    let dedupe = "[cells.unique]\ntype = 'dedupe'\nby = ['v']\nttl = '1h'\nroute.Record = 'sums'\n";
    let window = "[cells.minutes]\ntype = 'window'\ntime = 'ts'\nsize = '1m'\nwait = '0s'\nidle = '10s'\n\
                  select.total = 'sum(v)'\nroute.AggregationResult = 'out'\n";
    TestCase::new(http_source_spec("['unique', 'minutes']") + dedupe + SUMS + window + OUT)
}

fn send_with_key(api: &ApiClient) {
    let headers = [JSON_LINES_HEADER, ("Idempotency-Key", "first")];
    assert_response(
        api.try_call(
            "POST",
            "in/records",
            &headers,
            to_json_lines("a 1 12:00:00").as_bytes(),
        )
        .unwrap(),
        200,
        &[],
    );
}

/// Creates an idempotency key, a dedupe id, a past release and an open window.
pub fn create_expiring_state(api: &ApiClient) {
    send_with_key(api);
    assert_eq!(api.call_rows("POST", "sums/release?reset=true"), "a 1");
}

/// Asserts that all of the state from `create_expiring_state` is still there.
#[track_caller]
pub fn assert_nothing_expired(api: &ApiClient) {
    send_with_key(api);
    assert_eq!(api.call_rows("GET", "minutes/state"), "12:00:00 12:01:00 1");
    api.send_records("a 1 12:00:01, a 2 12:00:02");
    assert_eq!(api.call_rows("POST", "sums/release"), "a 2");
    assert_eq!(api.call_rows("GET", "minutes/state"), "12:00:00 12:01:00 4");
    assert_eq!(api.call_rows("GET", "sums/releases/1"), "a 1");
}

#[test]
fn nothing_expires_while_paused() {
    let daemon = TestDaemon::start(create_expiring_case());
    create_expiring_state(&daemon);
    daemon.call_json("POST", "/v1/systems/spec/pause");
    daemon.set_clock(TWO_MONTHS_LATER);
    daemon.call_json("POST", "/v1/systems/spec/resume");
    assert_nothing_expired(&daemon);
}

#[test]
fn nothing_expires_while_stopped() {
    let mut daemon = TestDaemon::start(create_expiring_case());
    create_expiring_state(&daemon);
    daemon.stop();
    daemon.set_clock(TWO_MONTHS_LATER);
    daemon.restart();
    assert_nothing_expired(&daemon);
}

#[test]
fn nothing_expires_while_over_budget() {
    let daemon = TestDaemon::start(create_expiring_case());
    create_expiring_state(&daemon);
    daemon.settings.budgets.is_out_of_memory.store(true, SeqCst);
    assert_response(daemon.try_send_records("a 2 12:00:02"), 429, &[]);
    daemon.set_clock(TWO_MONTHS_LATER);
    assert_response(daemon.try_send_records("a 2 12:00:02"), 429, &[]);
    daemon
        .settings
        .budgets
        .is_out_of_memory
        .store(false, SeqCst);
    assert_nothing_expired(&daemon);
}

#[test]
fn nothing_expires_while_the_process_is_suspended() {
    let daemon = TestDaemon::start_with(create_expiring_case(), |settings, _| {
        settings.watchdog_clock = settings.options.clock.clone()
    });
    create_expiring_state(&daemon);
    daemon.set_clock(TWO_MONTHS_LATER);
    assert_nothing_expired(&daemon);
}

#[test]
fn dedupe_ttl_counts_the_time_before_and_after_downtime() {
    let mut daemon = TestDaemon::start(create_expiring_case());
    daemon.send_records("a 1");
    daemon.set_clock("12:40:00");
    daemon.stop();
    daemon.set_clock("18:00:00");
    daemon.restart();
    for (now, expected) in [("18:19:59", "a 1"), ("18:20:00", "a 2")] {
        daemon.set_clock(now);
        daemon.send_records("a 1");
        assert_eq!(daemon.get_sums(), expected);
    }
}

#[test]
fn failing_sqlite_writes_make_the_daemon_unready_and_expire_nothing() {
    let daemon =
        TestDaemon::start_with(create_expiring_case(), |settings, _| settings.store = None);
    create_expiring_state(&daemon);
    // After a checkpoint, the log needs a new file, which it cannot create without its directory.
    daemon.call_json("POST", "/v1/systems/spec/resume");
    let log_directory = daemon.case.path("weir-state/ingest");
    std::fs::rename(&log_directory, daemon.case.path("moved")).unwrap();
    assert_response(
        daemon.try_send_records("a 2 12:00:02"),
        507,
        &["saved state"],
    );
    assert_response(daemon.call("GET", "/readyz"), 503, &[]);
    daemon.set_clock(TWO_MONTHS_LATER);
    assert_response(
        daemon.try_send_records("a 2 12:00:02"),
        507,
        &["saved state"],
    );
    assert_eq!(
        daemon.call_rows("GET", "minutes/state"),
        "12:00:00 12:01:00 1"
    );
    std::fs::rename(daemon.case.path("moved"), &log_directory).unwrap();
    super::wait_until(|| daemon.call("GET", "/readyz").status == 200);
    assert_nothing_expired(&daemon);
}

#[test]
fn silence_after_downtime_advances_event_time_by_its_own_duration_only() {
    let daemon = TestDaemon::start(create_expiring_case());
    daemon.send_records("a 1 12:00:00");
    daemon.call_json("POST", "/v1/systems/spec/pause");
    daemon.set_clock("18:00:00");
    daemon.call_json("POST", "/v1/systems/spec/resume");
    daemon.set_clock("18:00:59");
    assert_eq!(
        daemon.call_rows("GET", "minutes/state"),
        "12:00:00 12:01:00 1"
    );
    daemon.set_clock("18:01:00");
    assert_eq!(daemon.call_rows("GET", "minutes/state"), "");
}
