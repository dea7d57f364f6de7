//! Anchored windows, `late = "next"` and time-weighted functions in a daemon.

use super::erasure::{ERASED, assert_no_file_has_erased_value, erase_value};
use super::{DaemonProcess, TestDaemon, assert_response, http_source_spec};
use crate::support::{OUT, TestCase};

/// The hours of the key `a` start at 20 minutes past, and those of other keys at 40 minutes past.
const CELLS: &str = r#"
[cells.anchors]
type = 'map'
set.since = "cast(if(k = 'a', '2026-01-01T00:20:00Z', '2026-01-01T00:40:00Z') as timestamp)"
route.Record = 'hours'
[cells.hours]
type = 'window'
time = 'ts'
size = '1h'
anchor = 'since'
wait = '5m'
idle = '1d'
late = 'next'
group_by = ['k']
select.v = 'sum(v)'
"#;
const SELECT_AREA: &str = "select.area = \"integral(v, 'minute')\"\n";
const ROUTE_TO_OUT: &str = "route.AggregationResult = 'out'\n";
const CLOSE_A: &str = "hours/release?reset=true&where=k%3D'a'";
const QUERY_A: &str = "hours/state?where=k%3D'a'";

fn create_case(settings: &str) -> TestCase {
    TestCase::new(http_source_spec("'anchors'") + CELLS + settings)
}

#[test]
fn each_window_closes_at_its_own_end_plus_wait() {
    let mut daemon = TestDaemon::start(create_case(&format!("{ROUTE_TO_OUT}{OUT}")));
    daemon.send_records("a 1 10:10:00, b 2 10:24:59");
    let open_windows = "09:20:00 10:20:00 a 1 | 09:40:00 10:40:00 b 2";
    assert_eq!(daemon.call_rows("GET", "hours/state"), open_windows);

    daemon.send_records("b 4 10:25:00");
    daemon.restart();
    daemon.send_records("a 8 10:11:00");
    assert_eq!(daemon.call_rows("GET", QUERY_A), "10:20:00 11:20:00 a 8");
    assert_eq!(daemon.stop_and_read_output(), "09:20:00 10:20:00 a 1");
}

#[test]
fn window_that_a_command_has_closed_stays_closed_after_a_kill() {
    let case = create_case("");
    let daemon = DaemonProcess::start(&case);
    daemon.api.send_records("a 1 10:30:00, b 2 10:31:00");
    assert_eq!(
        daemon.api.call_rows("POST", CLOSE_A),
        "10:20:00 11:20:00 a 1"
    );
    drop(daemon);

    let daemon = DaemonProcess::start(&case);
    daemon.api.send_records("a 4 10:32:00, b 8 10:33:00");
    assert_eq!(
        daemon.api.call_rows("GET", "hours/state"),
        "09:40:00 10:40:00 b 10 | 11:20:00 12:20:00 a 4"
    );
}

#[test]
fn query_shows_carried_readings_and_does_not_change_them() {
    let mut daemon = TestDaemon::start(create_case(&format!("{SELECT_AREA}{ROUTE_TO_OUT}{OUT}")));
    daemon.send_records("a 2 09:00:00, b 0 10:21:00");
    let open_windows = "09:20:00 10:20:00 a null 120.0 | 10:20:00 11:20:00 a null 120.0";
    assert_eq!(daemon.call_rows("GET", QUERY_A), open_windows);
    assert_eq!(
        daemon.call_rows("GET", "hours/state"),
        "09:20:00 10:20:00 a null 120.0 | 09:40:00 10:40:00 b 0 0.0 | 10:20:00 11:20:00 a null 120.0"
    );
    daemon.restart();
    assert_eq!(daemon.call_rows("GET", QUERY_A), open_windows);

    daemon.send_records("a 0 10:10:00");
    assert_eq!(
        daemon.call_rows("POST", CLOSE_A),
        "09:20:00 10:20:00 a 0 100.0"
    );
    assert_eq!(
        daemon.stop_and_read_output(),
        "08:20:00 09:20:00 a 2 40.0 | 09:20:00 10:20:00 a 0 100.0"
    );
}

#[test]
fn reload_keeps_the_readings_of_the_calls_that_remain() {
    let mut daemon = TestDaemon::start(create_case(SELECT_AREA));
    daemon.send_records("a 2 09:00:00, b 0 09:30:00");
    let added = "select.mean = 'time_weighted_avg(v)'\nselect.area";
    assert_response(daemon.reload("select.area", added, ""), 200, &[]);
    assert_eq!(
        daemon.call_rows("GET", QUERY_A),
        "09:20:00 10:20:00 a null null 120.0"
    );

    let response = daemon.reload("anchor = 'since'", "", "");
    assert_ne!(response.status, 200);
    assert!(response.body.contains("anchor"), "{}", response.body);
}

#[test]
fn erasure_removes_carried_readings_and_closed_windows() {
    let daemon = TestDaemon::start(create_case(SELECT_AREA));
    daemon.send_records(&format!("{ERASED} 1 09:00:00"));
    daemon.call_json(
        "POST",
        &format!("hours/release?reset=true&where=k%3D'{ERASED}'"),
    );
    daemon.send_records(&format!("{ERASED} 2 09:01:00, a 3 09:02:00"));
    erase_value(&daemon, ERASED);
    assert_no_file_has_erased_value(&daemon.case);

    daemon.send_records(&format!("{ERASED} 4 09:03:00, a 0 11:00:00"));
    erase_value(&daemon, ERASED);
    assert_no_file_has_erased_value(&daemon.case);
    assert_eq!(
        daemon.call_rows("GET", "hours/state"),
        "10:20:00 11:20:00 a 0 120.0"
    );
}

#[test]
fn windows_fire_once_from_files_across_restarts() {
    const KEY_COUNT: usize = 66_000;
    let cells = "[cells.anchors]
                 type = 'map'
                 set.since = 'to_timestamp(v)'
                 route.Record = 'hours'
                 [cells.hours]
                 type = 'window'
                 time = 'ts'
                 size = '1h'
                 anchor = 'since'
                 wait = '0s'
                 idle = '1d'
                 group_by = ['k']
                 select.n = 'count(*)'
                 route.AggregationResult = 'total'
                 [cells.total]
                 type = 'aggregate'
                 select = { rows = 'count(*)', n = 'sum(n)' }";
    let mut daemon = TestDaemon::start(TestCase::new(http_source_spec("'anchors'") + cells));
    // The windows of 20 keys end at each second after 10:00:00.
    let format_record = |key| format!("k{key} {} 10:00:00", key / 20 + 1);
    daemon.send_records(&Vec::from_iter((0..KEY_COUNT).map(format_record)).join(", "));
    daemon.restart();

    daemon.send_records("k100 6 10:00:02");
    assert_eq!(daemon.call_rows("GET", "total/state"), "40 40");
    daemon.restart();
    assert_eq!(
        daemon.call_rows("GET", "hours/state?where=k%20in%20('k0','k100','k60000')"),
        "09:00:06 10:00:06 k100 2 | 09:50:01 10:50:01 k60000 1"
    );
    let close_key = "hours/release?reset=true&where=k%3D'k60000'";
    assert_eq!(
        daemon.call_rows("POST", close_key),
        "09:50:01 10:50:01 k60000 1"
    );
    daemon.send_records("k0 1 11:30:00");
    assert_eq!(
        daemon.call_rows("GET", "total/state"),
        format!("{KEY_COUNT} {}", KEY_COUNT + 1)
    );
}

#[test]
fn readings_are_carried_again_after_the_clock_is_set_back() {
    let cells = CELLS.replace("idle = '1d'", "idle = '1m'");
    let mut daemon = TestDaemon::start(TestCase::new(
        http_source_spec("'anchors'") + &cells + SELECT_AREA,
    ));
    daemon.send_records("a 2 12:00:00");
    daemon.set_clock("23:00:00");
    assert_eq!(
        daemon.call_rows("GET", QUERY_A),
        "22:20:00 23:20:00 a null 120.0"
    );
    daemon.stop();
    daemon.set_clock("14:30:00");
    daemon.restart();
    daemon.send_records("a 0 14:30:00");
    assert_eq!(
        daemon.call_rows("GET", QUERY_A),
        "14:20:00 15:20:00 a 0 20.0"
    );
}
