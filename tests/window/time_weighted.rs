//! `integral` and `time_weighted_avg`.

use super::{create_window_case, list_rows};
use crate::support::{TestCase, test_options};

const SELECT_BOTH: &str = "group_by = ['k']
                           select.area = \"integral(v, 'minute')\"
                           select.mean = 'time_weighted_avg(v)'\n";

/// Returns the rows for `records`, and checks that a restart after each record changes nothing.
fn integrate_records(records: &[&str], settings: &str) -> Vec<String> {
    let case = create_window_case(records, &format!("{SELECT_BOTH}{settings}"));
    assert_eq!(
        case.run_restarting(&test_options(2, 1)),
        case.collect_rows()
    );
    list_rows(&case)
}

#[test]
fn reading_holds_up_to_the_last_window_of_any_key() {
    let records = ["10:30:00 2 a", "10:15:00 4 a", "12:45:00 1 b"];
    for wait in ["", "wait = '0s'"] {
        assert_eq!(
            integrate_records(&records, &format!("size = '1h'\n{wait}")),
            [
                "10:00:00 11:00:00 a 120.0 2.6666666666666665",
                "11:00:00 12:00:00 a 120.0 2.0",
                "12:00:00 13:00:00 b 15.0 1.0",
                "12:00:00 13:00:00 a 120.0 2.0",
            ]
        );
    }
}

#[test]
fn zero_reading_gives_no_rows_but_counts_in_the_next_average() {
    let records = ["10:00:00 6 a", "10:30:00 0 a", "13:30:00 8 a"];
    assert_eq!(
        integrate_records(&records, "size = '1h'\nwait = '0s'"),
        [
            "10:00:00 11:00:00 a 180.0 3.0",
            "13:00:00 14:00:00 a 240.0 4.0"
        ]
    );
}

#[test]
fn last_of_simultaneous_readings_holds() {
    assert_eq!(
        integrate_records(&["10:00:00 6 a", "10:00:00 2 a"], "size = '1h'"),
        ["10:00:00 11:00:00 a 120.0 2.0"]
    );
}

#[test]
fn sliding_windows_share_their_readings() {
    let records = ["10:30:00 2 a", "11:30:00 4 a", "13:00:00 0 a"];
    assert_eq!(
        integrate_records(&records, "size = '2h'\nslide = '1h'\nwait = '0s'"),
        [
            "09:00:00 11:00:00 a 60.0 2.0",
            "10:00:00 12:00:00 a 240.0 2.6666666666666665",
            "11:00:00 13:00:00 a 420.0 3.5",
            "12:00:00 14:00:00 a 240.0 2.0",
            "13:00:00 15:00:00 a 0.0 0.0",
        ]
    );
}

#[test]
fn each_call_carries_only_the_readings_that_pass_its_filter() {
    let settings = "size = '1h'
                    select.large = \"integral(v, '30m') filter (where v > 5)\"
                    select.n = 'count(*)'";
    let case = create_window_case(&["09:00:00 1", "10:00:00 8", "12:30:00 2"], settings);
    assert_eq!(
        list_rows(&case),
        [
            "09:00:00 10:00:00 null 1",
            "10:00:00 11:00:00 16.0 1",
            "11:00:00 12:00:00 16.0 0",
            "12:00:00 13:00:00 16.0 1",
        ]
    );
}

#[test]
fn overlapping_windows_of_a_changed_anchor_count_no_time_twice() {
    let csv = "ts,v,since\n\
               2026-05-04T10:00:00Z,1,2026-05-04T10:00:00Z\n\
               2026-05-04T10:40:00Z,1,2026-05-04T10:30:00Z\n";
    let settings =
        "time = 'ts'\nsize = '1h'\nanchor = 'since'\nselect.area = \"integral(v, 'minute')\"";
    let fields = "ts = 'timestamp', v = 'int', since = 'timestamp'";
    assert_eq!(
        list_rows(&TestCase::through_cell(fields, csv, "window", settings)),
        ["10:00:00 11:00:00 60.0", "10:30:00 11:30:00 30.0"]
    );
}

#[test]
fn unsupported_uses_are_reported() {
    let elsewhere = "works only in a `window` with `time` and `size`";
    for (settings, expected_message) in [
        ("gap = '1m'", elsewhere),
        ("size = '1m'\nfill.area = '0'", "`fill` cannot be combined"),
        (
            "size = '1m'\nwait = '0s'\nlate = 'update'\nkeep = '1m'",
            "a late update cannot correct",
        ),
        (
            "size = '1m'\nselect.x = \"integral(v, 'month')\"",
            "not a unit of time of a fixed length",
        ),
        (
            "size = '1m'\nselect.x = 'time_weighted_avg(k)'",
            "not a number",
        ),
    ] {
        create_window_case(&[], &format!("{SELECT_BOTH}{settings}"))
            .assert_fails(&[expected_message]);
    }
    for (kind, settings) in [
        ("aggregate", ""),
        ("window", "size = '1m'"),
        ("rollup", "time = 'ts'\nevery = ['hour']"),
    ] {
        let fields = "ts = 'timestamp', v = 'int', k = 'string'";
        TestCase::through_cell(fields, "", kind, &format!("{SELECT_BOTH}{settings}"))
            .assert_fails(&[elsewhere]);
    }
}
