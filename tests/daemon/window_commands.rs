//! Closing the windows of some keys in a daemon.

use super::{TestDaemon, assert_response, get_store_url, http_source_spec, list_files};
use crate::support::{OUT, TestCase};

const MINUTES: &str = "[cells.minutes]
                       type = 'window'
                       time = 'ts'
                       size = '1m'
                       wait = '0s'
                       group_by = ['k']
                       select.v = 'sum(v)'
                       route.AggregationResult = 'out'\n";

const CLOSE_A: &str = "minutes/release?reset=true&where=k%3D'a'";

fn start_daemon() -> TestDaemon {
    TestDaemon::start(TestCase::new(http_source_spec("'minutes'") + MINUTES + OUT))
}

#[test]
fn release_with_reset_returns_and_stores_only_the_closed_windows() {
    let mut daemon = start_daemon();
    daemon.send_records("a 1 11:58:00, a 2 11:59:00, b 4 11:59:01");
    assert_eq!(daemon.call_rows("POST", CLOSE_A), "11:59:00 12:00:00 a 2");
    daemon.restart();
    assert_eq!(
        daemon.call_rows("GET", "minutes/state"),
        "11:59:00 12:00:00 b 4"
    );

    daemon.send_records("a 8 11:59:02");
    assert_eq!(daemon.call_rows("POST", CLOSE_A), "11:59:00 12:00:00 a 8");
    daemon.set_clock("12:10:00");
    assert_eq!(daemon.call_rows("GET", "minutes/state"), "");
    assert_eq!(
        daemon.call_rows("GET", "minutes/releases/1"),
        "11:59:00 12:00:00 a 2"
    );
    assert_eq!(
        daemon.call_rows("GET", "minutes/releases/2"),
        "11:59:00 12:00:00 a 8"
    );
    let expected = "11:58:00 11:59:00 a 1 | 11:59:00 12:00:00 a 2 | \
                    11:59:00 12:00:00 a 8 | 11:59:00 12:00:00 b 4";
    assert_eq!(daemon.stop_and_read_output(), expected);
}

#[test]
fn other_commands_leave_the_windows_open() {
    let daemon = start_daemon();
    daemon.send_records("a 2 11:59:00, b 4 11:59:01");
    assert_response(
        daemon.call("POST", "minutes/reset"),
        400,
        &["release with reset"],
    );
    let condition_on_bounds = "minutes/release?reset=true&where=window_start%20is%20not%20null";
    assert_response(
        daemon.call("POST", condition_on_bounds),
        400,
        &["window_start"],
    );
    assert_eq!(
        daemon.call_rows("POST", "minutes/release?where=k%3D'a'"),
        "11:59:00 12:00:00 a 2"
    );
    assert_eq!(
        daemon.call_rows("GET", "minutes/state"),
        "11:59:00 12:00:00 a 2 | 11:59:00 12:00:00 b 4"
    );
}

#[test]
fn large_window_is_queried_and_closed_by_key_after_it_has_moved_to_a_file() {
    const KEY_COUNT: usize = 66_000;
    let total = "route.AggregationResult = 'total'
                 [cells.total]
                 type = 'aggregate'
                 select = { rows = 'count(*)', v = 'sum(v)' }";
    let cells = MINUTES.replace("route.AggregationResult = 'out'", total);
    let mut daemon = TestDaemon::start(TestCase::new(http_source_spec("'minutes'") + &cells));
    let records: Vec<_> = (1..KEY_COUNT)
        .map(|key| format!("k{key} 1 11:59:00"))
        .collect();
    daemon.send_records(&format!("a 1 11:59:00, {}", records.join(", ")));
    daemon.restart();
    if get_store_url(&daemon.case).is_none() {
        assert!(!list_files(&daemon.case.path("weir-state/files")).is_empty());
    }

    daemon.send_records("a 2 11:59:01, k7 4 11:59:01");
    assert_eq!(daemon.call_rows("POST", CLOSE_A), "11:59:00 12:00:00 a 3");
    daemon.restart();
    assert_eq!(
        daemon.call_rows("GET", "minutes/state?where=k%20in%20('a','k7')"),
        "11:59:00 12:00:00 k7 5"
    );
    daemon.set_clock("12:10:00");
    assert_eq!(
        daemon.call_rows("GET", "total/state"),
        format!("{KEY_COUNT} {}", KEY_COUNT + 6)
    );
}
