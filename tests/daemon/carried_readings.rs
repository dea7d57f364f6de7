//! Carried readings of a window with `id`: reloads, removals and erasure.

use serde_json::json;

use super::erasure::ERASE_PATH;
use super::{TestDaemon, assert_response, http_source_spec};
use crate::support::TestCase;

const CELLS: &str = r#"
[cells.hours]
type = 'window'
time = 'ts'
size = '1h'
wait = '3h'
idle = '1d'
id = ['ts']
delete_when = 'v < 0'
group_by = ['k']
select.area = "integral(v, 'minute')"
"#;
const QUERY_A: &str = "hours/state?where=k%3D'a'";

/// Starts a daemon in which the key `a` carries a reading of 2 from a closed window.
fn start_with_carried_reading() -> TestDaemon {
    let daemon = TestDaemon::start(TestCase::new(http_source_spec("'hours'") + CELLS));
    daemon.send_records("a 2 05:00:00, b 0 09:30:00, a 0 06:30:00");
    assert_eq!(daemon.call_rows("GET", QUERY_A), "06:00:00 07:00:00 a 60.0");
    daemon
}

#[test]
fn reload_keeps_the_readings_of_an_argument() {
    let mut daemon = start_with_carried_reading();
    let calls = "'hour')\"\nselect.mean = 'time_weighted_avg(v)'";
    let response = daemon.reload("'minute')\"", calls, "");
    assert!(!response.body.contains("from now on"), "{}", response.body);
    assert_response(response, 200, &["also for records already counted"]);
    assert_eq!(
        daemon.call_rows("GET", QUERY_A),
        "06:00:00 07:00:00 a 1.0 1.0"
    );
}

#[test]
fn reload_reports_that_a_new_argument_counts_from_now_on() {
    let mut daemon = start_with_carried_reading();
    let response = daemon.reload("integral(v,", "integral(v * 2,", "");
    assert!(
        !response.body.contains("already counted"),
        "{}",
        response.body
    );
    assert_response(
        response,
        200,
        &["counts from now on in the time-weighted functions of"],
    );
}

#[test]
fn removed_record_does_not_extend_the_rows_of_a_query() {
    let mut daemon = TestDaemon::start(TestCase::new(http_source_spec("'hours'") + CELLS));
    daemon.send_records("a 2 09:00:00, b 1 10:30:00");
    let first_row = "09:00:00 10:00:00 a 120.0";
    let both_rows = format!("{first_row} | 10:00:00 11:00:00 a 120.0");
    assert_eq!(daemon.call_rows("GET", QUERY_A), both_rows);
    daemon.restart();
    assert_eq!(daemon.call_rows("GET", QUERY_A), both_rows);
    daemon.send_records("b -1 10:30:00");
    assert_eq!(daemon.call_rows("GET", QUERY_A), first_row);
}

#[test]
fn erasure_by_another_field_names_the_cell_as_unsearchable() {
    let daemon = start_with_carried_reading();
    let body = json!({ "key": { "ts": "2026-05-04T05:00:00Z" } }).to_string();
    let response = daemon.try_call("POST", ERASE_PATH, &[], body.as_bytes());
    assert_response(response.unwrap(), 200, &[r#""unsearchable":["hours"]"#]);
}
