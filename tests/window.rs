//! The `window` cell.
//!
//! An input record is written `time value` or `time value key`. An expected row is written
//! `window_start window_end [key] results...`. A time without a date is on 4 May 2026, in UTC.

mod anchors;
mod boundaries;
mod carried_readings;
mod closing;
mod fill;
mod lateness;
mod period_model;
mod results;
mod settings;
mod spilled_sessions;
mod time_weighted;
mod watermarks;

use crate::live::{LiveSystem, strip_dates};
use crate::support::{TestCase, test_options};

const SELECT_SUM: &str = "select.v = 'sum(v)'\n";

/// Creates a case that passes `records` through an event-time window with `settings`.
fn create_window_case(records: &[&str], settings: &str) -> TestCase {
    let mut csv = "ts,v,k\n".to_owned();
    for record in records {
        let values: Vec<&str> = record.split_whitespace().collect();
        let time = if values[0].contains('-') {
            values[0].to_owned()
        } else {
            format!("2026-05-04T{}Z", values[0])
        };
        let key = values.get(2).unwrap_or(&"");
        csv += &format!("{time},{},{key}\n", values[1]);
    }
    TestCase::through_cell_with_rejects(
        "ts = 'timestamp', v = 'int', k = 'string'",
        &csv,
        "window",
        &format!("time = 'ts'\n{settings}"),
    )
}

/// Returns the output rows of `case`.
fn list_rows(case: &TestCase) -> Vec<String> {
    let summary = strip_dates(&case.summarize_output());
    summary.split(" | ").map(str::to_owned).collect()
}

/// Returns the rows of a window that sums `records`, and checks that restoring the cell from a
/// checkpoint after each record gives the same rows.
fn sum_in_windows(records: &[&str], settings: &str) -> Vec<String> {
    let case = create_window_case(records, &format!("{SELECT_SUM}{settings}"));
    let restarted_rows = case.run_restarting(&test_options(2, 1));
    assert_eq!(restarted_rows, case.collect_rows());
    list_rows(&case)
}

/// Starts a window that sums live input, with the clock at `now`.
fn start_live_window(settings: &str, now: &str) -> LiveSystem {
    let settings = format!("{SELECT_SUM}{settings}");
    let case = TestCase::through_cell_with_rejects(LiveSystem::FIELDS, "", "window", &settings);
    LiveSystem::start(case, now)
}
