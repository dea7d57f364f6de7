//! `period`, as a cell and as a library.

use weir::{PeriodError, PeriodRow, PeriodSettings, Periods, Scalar, Type};

use crate::live::{parse_instant, strip_dates};
use crate::support::{TestCase, test_options};

const HOURLY_SUM: &str = "every = '1h'\nselect.v = 'sum(v)'\n";

/// Passes `records` through a `period` cell, with and without restarts.
///
/// A record is written `ts,v,id,reset`, where the last two are optional, and a time without a date
/// is on 4 May 2026. A returned row has the same fields without nulls, and then the bookmark.
fn run_periods(records: &[&str], settings: &str) -> Vec<String> {
    let mut csv = "ts,v,id,reset\n".to_owned();
    for record in records {
        let date = if record.contains('-') {
            ""
        } else {
            "2026-05-04T"
        };
        let padding = ",".repeat(3 - record.matches(',').count());
        csv += &format!("{date}{record}{padding}\n");
    }
    let case = TestCase::through_cell(
        "ts = 'timestamp', v = 'int', id = 'string', reset = 'int'",
        &csv,
        "period",
        &format!("time = 'ts'\nbookmark = 'position'\n{settings}"),
    );
    let restarted_rows = case.run_restarting(&test_options(2, 1));
    assert_eq!(restarted_rows, case.collect_rows());
    let summary = strip_dates(&case.summarize_output()).replace(" null", "");
    summary.split(" | ").map(str::to_owned).collect()
}

#[test]
fn periods_align_with_the_first_record_that_passes_the_filter() {
    let records = [
        "08:00,0", "08:07,1", "09:06,2", "09:00,0", "09:07,4", "12:30,8",
    ];
    assert_eq!(
        run_periods(&records, &format!("{HOURLY_SUM}where = 'v > 0'")),
        ["08:07:00 3 3", "09:07:00 4 5", "12:07:00 8 6"]
    );
}

#[test]
fn alignment_is_exact_after_a_gap_of_decades() {
    let records = ["1970-01-01T00:00:00.0005Z,1", "10:00:00.002,2"];
    assert_eq!(
        run_periods(&records, "every = '1ms'"),
        ["1970-01-01T00:00:00.000500 1 1", "10:00:00.001500 2 2"]
    );
}

#[test]
fn only_a_new_sequence_or_a_reset_changes_the_alignment() {
    let records = [
        "08:00,1,a",
        "08:20,2,b",   // A new sequence.
        "08:30,4,b,2", // A `reset` other than 1 has no effect.
        "03:00,8,b",   // An earlier record keeps the alignment of its sequence.
        "03:10,16,b",
        "03:15,32,b,1",
    ];
    let settings = format!("{HOURLY_SUM}sequence = 'id'\nreset = 'reset'");
    assert_eq!(
        run_periods(&records, &settings),
        [
            "08:00:00 1 a 1",
            "08:20:00 6 b 2 3",
            "02:20:00 24 b 5",
            "03:15:00 32 b 1 6"
        ]
    );
}

#[test]
fn months_are_counted_from_the_first_record() {
    let records = [
        "2026-01-31,1",
        "2026-02-28,2",
        "2026-03-30,4",
        "2026-03-31,8",
    ];
    assert_eq!(
        run_periods(&records, "every = '1 month'\nselect.v = 'mean(v)'"),
        [
            "2026-01-31T00:00:00 1.0 1",
            "2026-02-28T00:00:00 3.0 3",
            "2026-03-31T00:00:00 8.0 4",
        ]
    );
}

#[test]
fn min_of_the_time_is_the_period_start_and_last_is_a_record_time() {
    let records = ["08:00,1", "09:30,2"];
    assert_eq!(
        run_periods(&records, "every = '1h'\nselect.ts = 'min(ts)'"),
        ["08:00:00 1 1", "09:00:00 2 2"]
    );
    assert_eq!(
        run_periods(&records, "every = '1h'\nselect.ts = 'last(ts)'"),
        ["08:00:00 1 1", "09:30:00 2 2"]
    );
}

#[test]
fn records_pass_through_without_every() {
    assert_eq!(
        run_periods(&["08:00,1", "08:01,0", "08:02,2"], "where = 'v > 0'"),
        ["08:00:00 1 1", "08:02:00 2 3"]
    );
}

#[test]
fn nupic_file_declares_its_fields_in_its_header() {
    let create_case = |text: &str| TestCase::from_file("a.csv", text, "", "format = 'nupic'");
    let invalid_text = "when , kw,n\r\ndatetime,float,int\r\nT,,\r\n\
                        07/02/10 00:15,None,NULL\r\n2010-07-02 00:30:00:5,5.5,x\r\n";
    create_case(invalid_text).assert_fails(&["line 5", "`x`"]);
    assert_eq!(
        create_case(&invalid_text.replace('x', "1")).summarize_output(),
        "2010-07-02T00:15:00Z null null | 2010-07-02T00:30:00.500Z 5.5 1"
    );
    create_case("when,kw\n07/02/10 00:15,1\n07/02/10 00:30,2\n").assert_fails(&["NuPIC"]);
}

/// Returns settings for hourly periods of the records with a positive `v`.
fn create_hourly_settings(select_v: &str) -> PeriodSettings {
    PeriodSettings {
        time: Some("ts".into()),
        every: Some("1h".into()),
        filter: Some("v > 0".into()),
        select: [("v".into(), select_v.into())].into(),
        ..PeriodSettings::default()
    }
}

fn create_hourly_periods(select_v: &str) -> Periods<usize> {
    let fields = [("ts", Type::Timestamp), ("v", Type::Int)];
    Periods::new(fields, &create_hourly_settings(select_v)).unwrap()
}

fn create_record(time: &str, value: i64) -> [Scalar; 2] {
    [Scalar::Time(parse_instant(time)), Scalar::Int(value)]
}

/// Passes five records, from `first_index` on, and then the end of the input to `periods`.
fn read_records_from(mut periods: Periods<usize>, first_index: usize) -> Vec<PeriodRow<usize>> {
    let records = [
        create_record("08:07", 1),
        create_record("08:30", 2),
        create_record("08:40", 0),
        create_record("09:30", 4),
        create_record("10:10", 8),
    ];
    let mut rows = Vec::new();
    for (index, record) in records.iter().enumerate().skip(first_index) {
        rows.extend(periods.next(Some(record), index + 1).unwrap());
    }
    rows.extend(periods.next(None, records.len() + 1).unwrap());
    rows
}

#[test]
fn library_returns_the_position_of_the_last_record_with_each_row() {
    let rows = read_records_from(create_hourly_periods("sum(v)"), 0);
    let expected_rows = [("08:07", 3, 2), ("09:07", 4, 4), ("10:07", 8, 5)];
    assert_eq!(rows.len(), expected_rows.len());
    for ((values, bookmark), (start, sum, position)) in rows.into_iter().zip(expected_rows) {
        let start = Scalar::Time(parse_instant(start));
        assert_eq!(values, [start, Scalar::Decimal(sum, 0)]);
        assert_eq!(bookmark.position, position);
    }
}

#[test]
fn library_resumes_from_a_bookmark_with_the_same_alignment() {
    let rows = read_records_from(create_hourly_periods("sum(v)"), 0);
    let (_, bookmark) = &rows[0];
    let resumed = create_hourly_periods("sum(v)").resume(bookmark);
    assert_eq!(read_records_from(resumed, bookmark.position), rows[1..]);
}

#[test]
fn library_rejects_invalid_records() {
    let null_time = vec![Scalar::Null, Scalar::Int(1)];
    let wrong_type = vec![Scalar::Int(1), Scalar::Int(1)];
    for record in [null_time, wrong_type, Vec::new()] {
        let result = create_hourly_periods("sum(v)").next(Some(&record), 0);
        assert!(
            matches!(result, Err(PeriodError::Rejected(_))),
            "{record:?}"
        );
    }
}

#[test]
fn library_reports_settings_that_name_a_missing_field() {
    let result = Periods::<()>::new([("v", Type::Int)], &create_hourly_settings("sum(v)"));
    assert!(matches!(result, Err(PeriodError::Settings(_))));
}

#[test]
fn library_reports_a_failed_period_and_keeps_the_record_that_closed_it() {
    let mut periods = create_hourly_periods("cast(sum(v) as int)");
    for position in [1, 2] {
        let row = periods.next(Some(&create_record("08:00", i64::MAX)), position);
        assert_eq!(row.unwrap(), None);
    }
    let result = periods.next(Some(&create_record("09:00", 4)), 3);
    assert!(matches!(result, Err(PeriodError::Failed(_))));

    let (values, bookmark) = periods.next(None, 4).unwrap().unwrap();
    assert_eq!(values, create_record("09:00", 4));
    assert_eq!(bookmark.position, 3);
}
