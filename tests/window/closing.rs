//! A release with reset closes the open windows of the matching keys.

use super::{SELECT_SUM, create_window_case, list_rows};
use crate::support::{OUT, TestCase, file_source_spec, test_options};

/// A record with the value 0 closes the windows of its key.
const TRIGGER: &str = "[cells.trigger]
                       type = 'trigger'
                       release_when = 'v = 0'
                       reset_when = 'v = 0'
                       by = ['k']
                       route = { Record = 'cell', AggregationRelease = 'cell', AggregationReset = 'cell' }\n";

/// Creates a case that passes `records` through [`TRIGGER`] and a window that sums by key. The
/// window routes its results to `target`, and may be followed by other cells in `settings`.
fn create_closing_case(records: &[&str], target: &str, settings: &str) -> TestCase {
    let mut case = create_window_case(records, "");
    let fields = "ts = 'timestamp', v = 'int', k = 'string'";
    case.spec = format!(
        "{}{TRIGGER}[cells.cell]\ntype = 'window'\ntime = 'ts'\ngroup_by = ['k']\n{SELECT_SUM}\
         route.AggregationResult = '{target}'\n{settings}{OUT}",
        file_source_spec("in.csv", fields, "'trigger'")
    );
    case
}

/// Returns the rows of the window, and checks that a restart after each record changes nothing.
fn sum_with_closing(records: &[&str], settings: &str) -> Vec<String> {
    let case = create_closing_case(records, "out", settings);
    assert_eq!(
        case.run_restarting(&test_options(2, 1)),
        case.collect_rows()
    );
    list_rows(&case)
}

#[test]
fn later_record_starts_a_new_row_for_the_same_window() {
    let records = [
        "10:00:01 1 a",
        "10:00:02 2 b",
        "10:09:00 0 a",
        "10:00:03 4 a",
        "10:00:04 8 b",
    ];
    assert_eq!(
        sum_with_closing(&records, "size = '1m'\nwait = '0s'"),
        [
            "10:00:00 10:01:00 a 1",
            "10:00:00 10:01:00 b 10",
            "10:00:00 10:01:00 a 4"
        ]
    );
    assert_eq!(
        sum_with_closing(&records, "gap = '10s'\nwait = '0s'"),
        [
            "10:00:01 10:00:11 a 1",
            "10:00:03 10:00:13 a 4",
            "10:00:02 10:00:14 b 10"
        ]
    );
}

#[test]
fn every_open_sliding_window_of_the_key_closes() {
    let records = [
        "10:00:30 1 a",
        "10:01:30 2 a",
        "10:01:31 4 b",
        "10:01:32 0 a",
    ];
    let expected = [
        "09:59:00 10:01:00 a 1",
        "10:00:00 10:02:00 a 3",
        "10:01:00 10:03:00 a 2",
        "10:00:00 10:02:00 b 4",
        "10:01:00 10:03:00 b 4",
    ];
    assert_eq!(
        sum_with_closing(&records, "size = '2m'\nslide = '1m'\nwait = '0s'"),
        expected
    );
}

#[test]
fn closed_key_is_not_filled_and_the_other_keys_still_are() {
    let records = [
        "10:00:01 1 a",
        "10:00:02 2 b",
        "10:02:01 4 a",
        "10:02:02 0 a",
    ];
    let expected = [
        "10:00:00 10:01:00 a 1",
        "10:00:00 10:01:00 b 2",
        "10:01:00 10:02:00 a 1",
        "10:01:00 10:02:00 b 2",
        "10:02:00 10:03:00 a 4",
        "10:02:00 10:03:00 b 2",
    ];
    let settings = "size = '1m'\nwait = '0s'\nfill.v = 'previous'";
    assert_eq!(sum_with_closing(&records, settings), expected);
}

#[test]
fn window_that_accepts_late_updates_gets_a_final_row() {
    let records = [
        "10:00:01 1 a",
        "10:01:01 2 a",
        "10:01:02 0 a",
        "10:00:02 4 a",
    ];
    let expected = [
        "10:00:00 10:01:00 a 1 false",
        "10:00:00 10:01:00 a 1 true",
        "10:01:00 10:02:00 a 2 true",
        "10:00:00 10:01:00 a 4 false",
    ];
    let settings = "size = '1m'\nwait = '0s'\nlate = 'update'\nkeep = '5m'\nmeta = ['final']";
    assert_eq!(sum_with_closing(&records, settings), expected);
}

#[test]
fn limit_applies_to_the_closed_keys_alone() {
    let records = [
        "10:00:01 1 a",
        "10:00:02 2 b",
        "10:00:03 4 c",
        "10:00:04 0 a",
    ];
    assert_eq!(
        sum_with_closing(&records, "size = '1m'\norder_by = ['v desc']\nlimit = 1"),
        ["10:00:00 10:01:00 a 1", "10:00:00 10:01:00 c 4"]
    );
}

#[test]
fn closed_rows_do_not_advance_a_downstream_watermark() {
    let records = [
        "10:00:01 1 b",
        "10:02:01 2 a",
        "10:02:02 0 a",
        "10:00:02 4 b",
    ];
    let settings = format!(
        "size = '1m'\nwait = '5m'
         [cells.total]
         type = 'window'
         time = 'window_start'
         size = '1m'
         wait = '0s'
         {SELECT_SUM}route.AggregationResult = 'out'"
    );
    assert_eq!(
        list_rows(&create_closing_case(&records, "total", &settings)),
        ["10:00:00 10:01:00 5", "10:02:00 10:03:00 2"]
    );
}

#[test]
fn release_without_reset_is_refused_at_load() {
    let mut case = create_closing_case(&[], "out", "size = '1m'");
    case.spec = case
        .spec
        .replace("reset_when = 'v = 0'", "reset_when = 'v < 0'");
    case.assert_fails(&["release with reset"]);
}
