//! Windows that depend on `anchor` and `timezone_field`.

use std::fmt::Write;
use std::sync::Arc;

use weir::cell::Value;
use weir::cell::time::{DAY, SECOND};
use weir::{MemoryPool, Options};

use super::{SELECT_SUM, list_rows};
use crate::live::parse_instant;
use crate::support::{TestCase, assert_mentions, test_options};

const FIELDS: &str =
    "ts = 'timestamp', v = 'int', k = 'string', since = 'timestamp', tz = 'string'";
const MONTHS: &str = "size = '1 month'\nanchor = 'since'\ntimezone_field = 'tz'\n";

/// Creates a case that sums by key. Each of `records` is a CSV line with the fields [`FIELDS`].
fn create_case(records: &[&str], settings: &str) -> TestCase {
    let csv = format!("ts,v,k,since,tz\n{}\n", records.join("\n"));
    let settings = format!("time = 'ts'\ngroup_by = ['k']\n{SELECT_SUM}{settings}");
    TestCase::through_cell_with_rejects(FIELDS, &csv, "window", &settings)
}

/// Returns the rows of `case`, and checks that a restart after each record changes nothing.
fn list_restarted_rows(case: &TestCase) -> Vec<String> {
    assert_eq!(
        case.run_restarting(&test_options(2, 1)),
        case.collect_rows()
    );
    list_rows(case)
}

#[test]
fn months_count_from_the_anchor_and_not_from_the_previous_boundary() {
    let records = [
        "2026-01-31T09:00:00Z,1,a,2026-01-31T09:00:00Z,",
        "2026-02-28T08:59:59Z,2,a,2026-01-31T09:00:00Z,",
        "2026-02-28T09:00:00Z,4,a,2026-01-31T09:00:00Z,",
        "2026-03-31T09:00:00Z,8,a,2026-01-31T09:00:00Z,",
    ];
    assert_eq!(
        list_restarted_rows(&create_case(&records, "size = '1 month'\nanchor = 'since'")),
        [
            "2026-01-31T09:00:00 2026-02-28T09:00:00 a 3",
            "2026-02-28T09:00:00 2026-03-31T09:00:00 a 4",
            "2026-03-31T09:00:00 2026-04-30T09:00:00 a 8",
        ]
    );
}

#[test]
fn skipped_boundary_moves_forward_and_repeated_boundary_is_the_first() {
    let records = [
        "2026-03-29T12:00:00Z,1,a,2026-01-01T02:30:00+01:00,Europe/Paris",
        "2026-10-25T01:00:00Z,2,a,2026-01-01T02:30:00+01:00,Europe/Paris",
        "2026-10-25T01:45:00Z,4,b,2026-10-25T02:30:00+01:00,Europe/Paris",
    ];
    let settings = "size = '1 day'\nanchor = 'since'\ntimezone_field = 'tz'";
    assert_eq!(
        list_restarted_rows(&create_case(&records, settings)),
        [
            "2026-03-29T01:30:00 2026-03-30T00:30:00 a 1",
            "2026-10-25T00:30:00 2026-10-26T01:30:00 a 2",
            "2026-10-25T01:30:00 2026-10-26T01:30:00 b 4",
        ]
    );
}

#[test]
fn hours_from_an_anchor_equal_hours_with_an_offset() {
    let first_time = parse_instant("2026-03-20T00:00:00Z");
    let format_record = |index: i64| {
        let time = Value::Time(first_time + index * DAY / 5);
        format!("{time},{index},a,2026-01-01T00:20:00+01:00,Europe/Paris")
    };
    let records: Vec<String> = (0..100).chain(1050..1150).map(format_record).collect();
    let records: Vec<&str> = records.iter().map(String::as_str).collect();
    let list_windows =
        |settings: &str| list_rows(&create_case(&records, &format!("size = '6h'\n{settings}")));
    let expected = list_windows("offset = '20m'\ntimezone = 'Europe/Paris'");
    assert_eq!(
        list_windows("anchor = 'since'\ntimezone_field = 'tz'"),
        expected
    );
    assert_eq!(
        list_windows("anchor = 'since'\ntimezone = 'Europe/Paris'"),
        expected
    );
    assert_eq!(
        list_windows("offset = '20m'\ntimezone_field = 'tz'"),
        expected
    );
}

#[test]
fn timezone_is_the_default_for_a_null_zone() {
    let records = [
        "2026-05-31T20:00:00Z,1,a,,Asia/Tokyo",
        "2026-05-31T20:00:00Z,2,b,,",
    ];
    let settings = "size = '1 month'\ntimezone_field = 'tz'\ntimezone = '-05:00'";
    assert_eq!(
        list_restarted_rows(&create_case(&records, settings)),
        [
            "2026-05-01T05:00:00 2026-06-01T05:00:00 b 2",
            "2026-05-31T15:00:00 2026-06-30T15:00:00 a 1",
        ]
    );
}

#[test]
fn changed_anchor_gives_a_separate_window_even_with_the_same_end() {
    let records = [
        "2026-02-10T00:00:00Z,1,a,2026-01-31T00:00:00Z,UTC",
        "2026-02-11T00:00:00Z,2,a,2026-01-30T00:00:00Z,UTC",
        "2026-02-12T00:00:00Z,4,a,2025-12-31T00:00:00Z,UTC",
    ];
    assert_eq!(
        list_restarted_rows(&create_case(&records, MONTHS)),
        [
            "2026-01-30T00:00:00 2026-02-28T00:00:00 a 2",
            "2026-01-31T00:00:00 2026-02-28T00:00:00 a 5",
        ]
    );
}

#[test]
fn record_without_a_window_is_rejected_and_does_not_advance_the_watermark() {
    let records = [
        "2026-06-01T00:00:00Z,1,a,,UTC",
        "2026-06-01T00:00:00Z,1,a,2026-06-01T00:00:01Z,UTC",
        "2026-06-01T00:00:00Z,1,a,2026-01-05T00:00:00Z,",
        "2026-06-01T00:00:00Z,1,a,2026-01-05T00:00:00Z,Europe/Pariss",
        "2026-01-06T00:00:00Z,2,a,2026-01-05T00:00:00Z,UTC",
    ];
    let case = create_case(&records, &format!("{MONTHS}wait = '0s'"));
    assert_eq!(
        list_rows(&case),
        ["2026-01-05T00:00:00 2026-02-05T00:00:00 a 2"]
    );
    assert_eq!(
        case.summarize_rejects(),
        "malformed 2, malformed 3, malformed 4, malformed 5"
    );
    assert_mentions(
        &case.read_text("rejects.jsonl"),
        &[
            "the anchor field `since` is null",
            "is before the anchor 2026-06-01T00:00:01Z",
            "the time zone field `tz` is null",
            "did you mean `Europe/Paris`",
        ],
    );
}

#[test]
fn late_update_emits_the_row_again_within_keep() {
    let records = [
        "2026-02-01T00:00:00Z,1,a,2026-01-05T00:00:00Z,UTC",
        "2026-02-06T00:00:00Z,2,b,2026-01-20T00:00:00Z,UTC",
        "2026-02-02T00:00:00Z,4,a,2026-01-05T00:00:00Z,UTC",
        "2026-02-07T00:00:00Z,8,b,2026-01-20T00:00:00Z,UTC",
        "2026-02-03T00:00:00Z,16,a,2026-01-05T00:00:00Z,UTC",
    ];
    let case = create_case(
        &records,
        &format!("{MONTHS}wait = '0s'\nlate = 'update'\nkeep = '2d'"),
    );
    assert_eq!(
        list_restarted_rows(&case),
        [
            "2026-01-05T00:00:00 2026-02-05T00:00:00 a 1",
            "2026-01-05T00:00:00 2026-02-05T00:00:00 a 5",
            "2026-01-20T00:00:00 2026-02-20T00:00:00 b 10",
        ]
    );
    assert_eq!(case.summarize_rejects(), "late 6");
}

/// Runs 100,000 records of 70,000 keys, and checks that the output does not depend on the memory
/// budget. Key `n` has the anchor `get_anchor(n)`, and all records are on 10 February 2026.
fn run_large_case(get_anchor: impl Fn(i64) -> i64, settings: &str) -> String {
    let mut records = String::new();
    for row in 0..100_000 {
        let key = row * 11 % 70_000;
        let anchor = Value::Time(get_anchor(key));
        writeln!(records, "2026-02-10T00:00:00Z,{row},{key},{anchor},UTC").unwrap();
    }
    let case = create_case(&[records.trim_end()], &format!("{MONTHS}{settings}"));
    let run_with_budget = |budget_bytes| {
        let options = Options {
            memory: Arc::new(MemoryPool::new(budget_bytes)),
            ..test_options(2, 8192)
        };
        case.run_for_report(&options).unwrap();
        case.read_text("out.jsonl")
    };
    let output = run_with_budget(usize::MAX);
    assert!(output == run_with_budget(1 << 20));
    output
}

#[test]
fn many_distinct_windows_are_emitted_in_order_from_memory_and_from_disk() {
    let first_anchor = parse_instant("2026-01-12T00:00:00Z");
    let output = run_large_case(|key| first_anchor + key * SECOND, "");
    assert_eq!(output.lines().count(), 70_000);
    assert!(output.lines().is_sorted());
    assert!(output.contains(r#""window_end":"2026-02-12T00:00:11Z","k":"11","v":70002}"#));
}

#[test]
fn limit_applies_to_each_of_the_large_windows_that_end_together() {
    let first_anchor = parse_instant("2026-01-30T00:00:00Z");
    let output = run_large_case(
        |key| first_anchor + key % 2 * DAY,
        "order_by = ['v desc']\nlimit = 1",
    );
    let rows: Vec<&str> = output.lines().collect();
    assert_eq!(rows.len(), 2);
    assert_mentions(rows[0], &["2026-01-30", r#""v":129996"#]);
    assert_mentions(rows[1], &["2026-01-31", r#""v":129998"#]);
}

#[test]
fn invalid_settings_are_reported() {
    for (settings, expected_message) in [
        (
            "size = '1d'\nanchor = 'tz'",
            "`tz` is string, not a timestamp",
        ),
        (
            "size = '1d'\ntimezone_field = 'v'",
            "`v` is int, not a string",
        ),
        (
            "size = '2d'\nslide = '1d'\nanchor = 'since'",
            "`anchor` requires tumbling windows",
        ),
        (
            "gap = '1d'\ntimezone_field = 'tz'",
            "`timezone_field` requires tumbling windows",
        ),
        (
            "size = '1d'\nanchor = 'since'\noffset = '1h'",
            "both `anchor` and `offset`",
        ),
        (
            "size = '1d'\nanchor = 'since'\nfill.v = '0'",
            "the same windows for all keys",
        ),
        (
            "gap = '1d'\nwait = '0s'\nlate = 'next'",
            "requires tumbling windows",
        ),
    ] {
        create_case(&[], settings).assert_fails(&[expected_message]);
    }
}

#[test]
fn windows_that_fire_from_disk_keep_their_results_and_order() {
    let first_time = parse_instant("2026-02-01T00:00:00Z");
    let mut records = String::new();
    for row in 0..400 {
        let key = row * 7 % 60;
        let time = Value::Time(first_time + row * DAY / 8);
        let anchor = Value::Time(first_time - (1 + key % 25) * DAY);
        writeln!(records, "{time},{row},{key},{anchor},UTC").unwrap();
    }
    let case = create_case(&[records.trim_end()], &format!("{MONTHS}wait = '1h'"));
    let expected = case.run_for_rows(&test_options(1, 16_384)).unwrap();
    let total: i64 = expected.iter().map(|row| row["v"].as_i64().unwrap()).sum();
    assert_eq!(total, (0..400).sum::<i64>());
    for budget_bytes in [0, 40_000] {
        let options = Options {
            memory: Arc::new(MemoryPool::new(budget_bytes)),
            ..test_options(2, 16)
        };
        assert_eq!(case.run_for_rows(&options).unwrap(), expected);
    }
}
