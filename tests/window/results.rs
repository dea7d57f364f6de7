//! The content and order of window results, and the release of their state.

use super::{SELECT_SUM, create_window_case, list_rows, sum_in_windows};
use crate::live::LiveSystem;
use crate::support::{OUT, TestCase, file_source_spec, test_options};

#[test]
fn first_and_last_order_by_event_time_and_then_by_arrival() {
    let case = create_window_case(
        &[
            "10:00:20 11",
            "10:00:55 14",
            "10:00:02 10",
            "10:00:30 9",
            "10:00:02 7",
            "10:00:55 15",
        ],
        "size = '1m'\nselect = { open = 'first(v)', close = 'last(v)' }",
    );
    assert_eq!(list_rows(&case), ["10:00:00 10:01:00 10 15"]);
}

#[test]
fn order_by_and_limit_apply_within_each_window() {
    let rows = sum_in_windows(
        &[
            "10:00:01 1 a",
            "10:00:02 5 b",
            "10:00:03 3 c",
            "10:01:00 2 c",
            "10:01:01 2 a",
            "10:01:02 9 d",
        ],
        "size = '1m'\ngroup_by = ['k']\norder_by = ['v desc']\nlimit = 2\n\
         meta = ['release', 'final']",
    );
    // The columns after the key are the sum, `release` and `final`.
    assert_eq!(
        rows,
        [
            "10:00:00 10:01:00 b 5 1 true",
            "10:00:00 10:01:00 c 3 1 true",
            "10:01:00 10:02:00 d 9 2 true",
            "10:01:00 10:02:00 a 2 2 true",
        ]
    );
}

#[test]
fn window_results_are_ordered_among_the_commands_from_the_same_input() {
    // Each record with `v = 0` releases and resets `total`, which sums the minutes that have fired.
    let cells = format!(
        "[cells.control]
         type = 'trigger'
         release_when = 'v = 0'
         reset_when = 'v = 0'
         route = {{ Record = 'minutes', AggregationRelease = 'total', AggregationReset = 'total' }}
         [cells.minutes]
         type = 'window'
         time = 'ts'
         size = '1m'
         wait = '0s'
         {SELECT_SUM}
         route.AggregationResult = 'total'
         [cells.total]
         type = 'aggregate'
         {SELECT_SUM}
         release_on_end_data = true
         route.AggregationResult = 'out'"
    );
    let mut csv = "ts,v\n".to_owned();
    for (minute, value) in [(0, 1), (1, 2), (1, 0), (2, 4), (3, 8), (3, 0)] {
        csv += &format!("2026-05-04T10:0{minute}:00Z,{value}\n");
    }
    let case =
        TestCase::new(file_source_spec("in.csv", LiveSystem::FIELDS, "'control'") + &cells + OUT)
            .with_file("in.csv", csv);
    assert_eq!(list_rows(&case), ["1", "6", "8"]);
}

#[test]
fn fired_windows_and_sessions_free_their_keys() {
    let mut csv = "ts,k\n".to_owned();
    for millisecond in 0..20_000 {
        csv += &format!("{millisecond},key {millisecond}\n");
    }
    for (window_settings, expected_row_count) in [
        ("size = '100ms'", 20_000),
        ("size = '100ms'\nslide = '50ms'", 40_000),
        ("gap = '100ms'", 20_000),
    ] {
        let settings = format!(
            "time = 'ts'\nwait = '0s'\ngroup_by = ['k']\nselect.n = 'count(*)'\n{window_settings}"
        );
        let fields = "ts = { type = 'timestamp', unit = 'ms' }, k = 'string'";
        let case = TestCase::through_cell(fields, &csv, "window", &settings);
        let rows = case.run_restarting(&test_options(2, 40));
        assert_eq!(rows.len(), expected_row_count);
        let byte_count = case.largest_checkpoint();
        assert!(byte_count < 100_000, "{window_settings}: {byte_count}");
    }
}
