//! The `rollup` cell. An expected row is written `per bucket_start results...`.

mod join;

use std::collections::BTreeMap;

use proptest::prelude::*;
use serde_json::Value;
use weir::cell::time::SECOND;

use crate::live::{LiveSystem, parse_instant, strip_dates};
use crate::support::{TestCase, seeded_config, test_options};

/// Creates a case that passes `csv_rows`, with the fields `ts` and `v`, through a rollup.
fn create_rollup_case(csv_rows: &str, settings: &str) -> TestCase {
    TestCase::through_cell(
        LiveSystem::FIELDS,
        &format!("ts,v\n{csv_rows}"),
        "rollup",
        &format!("time = 'ts'\nrelease_on_end_data = true\n{settings}"),
    )
}

#[test]
fn out_of_order_records_are_aggregated_by_event_time() {
    let csv_rows = "2026-05-04T10:00:20,11\n\
                    2026-05-04T10:00:55,14\n\
                    2026-05-04T11:30:00,\n\
                    2026-05-04T10:00:02,10\n\
                    2026-05-04T10:00:30,9\n";
    // Outside an aggregate call, `v` is its value in the bucket's latest record.
    let settings = "every = ['day', 'hours']\n\
        select = { open = 'first(v)', close = 'last(v)', mean = 'avg(v)', latest = 'v * 2' }";
    assert_eq!(
        strip_dates(&create_rollup_case(csv_rows, settings).summarize_output()),
        "hour 10:00:00 10 14 11.0 28 | \
         hour 11:00:00 null null null null | \
         day 00:00:00 10 14 11.0 null"
    );
}

#[test]
fn release_emits_the_changed_buckets_and_release_with_reset_emits_all() {
    let settings = "every = 'sec...min'\nemit = 'changes'\nrelease_on_end_data = true\n\
                    select.v = 'sum(v)'";
    let case = TestCase::through_cell(LiveSystem::FIELDS, "", "rollup", settings);
    let mut live = LiveSystem::start(case, "10:00:01");
    live.send_record("in", "00:00:00", 2);
    live.release_results();
    assert_eq!(
        live.advance_clock("10:00:02"),
        "second 10:00:01 2 | minute 10:00:00 2"
    );
    live.send_record("in", "00:00:00", 5);
    live.release_results();
    assert_eq!(
        live.advance_clock("10:00:02"),
        "second 10:00:02 5 | minute 10:00:00 7"
    );
    live.release_and_reset();
    assert_eq!(
        live.advance_clock("10:00:03"),
        "second 10:00:01 2 | second 10:00:02 5 | minute 10:00:00 7"
    );
    live.send_record("in", "00:00:00", 1);
    let (final_rows, _) = live.finish();
    assert_eq!(final_rows, "second 10:00:03 1 | minute 10:00:00 1");
}

#[test]
fn retention_is_measured_from_the_latest_event_for_each_granularity() {
    // The record from 2991 is too far ahead of the clock to expire the others.
    let csv_rows = "2019-06-01T08:00:00Z,1\n\
                    2019-06-01T08:09:00Z,2\n\
                    2019-06-01T08:10:30Z,4\n\
                    2019-06-01T08:01:00Z,8\n\
                    2991-01-01,0\n";
    let settings = "every = 'minute..hour'\nretention = { minute = '1m', hour = 'all' }\n\
                    select.v = 'sum(v)'\nhaving = 'v > 0'";
    let rows = create_rollup_case(csv_rows, settings).summarize_output();
    assert_eq!(
        rows.replace("2019-06-01T", ""),
        "minute 08:09:00Z 2 | minute 08:10:00Z 4 | hour 08:00:00Z 15"
    );
}

#[test]
fn invalid_granularities_are_reported() {
    for (settings, expected_message) in [
        ("every = 'year..second'", "runs backwards"),
        ("every = ['sec', 'seconds']", "listed twice"),
        ("every = '2 hours'", "unit of time"),
        ("every = 'day'\nretention.hour = '1d'", "per `hour`"),
    ] {
        create_rollup_case("", settings).assert_fails(&[expected_message]);
    }
}

const SELECT_SUMMARY: &str = "select = { count = 'count(*)', sum = 'sum(v)', min = 'min(v)', \
                              first = 'first(v)', last = 'last(v)' }";

/// The results of [`SELECT_SUMMARY`].
#[derive(Debug, PartialEq)]
struct Summary {
    count: i64,
    sum: i64,
    min: i64,
    first: i64,
    last: i64,
}

/// Merges the results of `rows`, which must be in the order of time.
fn merge_summaries(rows: &[&Value]) -> Summary {
    let iter_column = |name: &'static str| rows.iter().map(move |row| row[name].as_i64().unwrap());
    Summary {
        count: iter_column("count").sum(),
        sum: iter_column("sum").sum(),
        min: iter_column("min").min().unwrap(),
        first: iter_column("first").next().unwrap(),
        last: iter_column("last").next_back().unwrap(),
    }
}

/// Returns the `rows` of the granularity `unit`, by `bucket_start`.
fn index_buckets<'a>(rows: &'a [Value], unit: &str) -> BTreeMap<&'a str, &'a Value> {
    rows.iter()
        .filter(|row| row["per"] == unit)
        .map(|row| (row["bucket_start"].as_str().unwrap(), row))
        .collect()
}

/// Time zones, each with an instant at which its offset changes.
const ZONE_TRANSITIONS: &[(&str, &str)] = &[
    ("Europe/Paris", "2021-10-31T01:00Z"),
    ("America/New_York", "2021-03-14T07:00Z"),
    ("Australia/Lord_Howe", "2018-03-31T15:00Z"),
    ("America/Havana", "2020-11-01T05:00Z"),
    ("America/Sao_Paulo", "2018-11-04T03:00Z"),
    ("Pacific/Apia", "2011-12-30T10:00Z"),
];

fn generate_offset_seconds() -> impl Strategy<Value = i64> {
    prop_oneof![
        -9000..9000_i64,
        -200_000..200_000_i64,
        -30_000_000..30_000_000_i64
    ]
}

proptest! {
    #![proptest_config(seeded_config(40))]

    #[test]
    fn each_coarse_bucket_equals_its_merged_fine_buckets_and_the_tumbling_window(
        (zone, transition) in prop::sample::select(ZONE_TRANSITIONS),
        records in prop::collection::vec((generate_offset_seconds(), -50..50), 1..60),
        batch_rows in 1..9_usize,
    ) {
        let mut csv_rows = String::new();
        for (offset_seconds, value) in records {
            let time = weir::cell::Value::Time(parse_instant(transition) + offset_seconds * SECOND);
            csv_rows += &format!("{time},{value}\n");
        }
        let shared_settings = format!("timezone = '{zone}'\n{SELECT_SUMMARY}");
        let rollup_settings = format!("every = ['second..year', 'week']\n{shared_settings}");
        let rows = create_rollup_case(&csv_rows, &rollup_settings)
            .run_restarting(&test_options(2, batch_rows));

        for (fine_unit, coarse_unit) in [
            ("second", "minute"),
            ("minute", "hour"),
            ("hour", "day"),
            ("day", "week"),
            ("day", "month"),
            ("month", "year"),
        ] {
            let csv = format!("ts,v\n{csv_rows}");
            let settings = format!("time = 'ts'\nsize = '1 {coarse_unit}'\n{shared_settings}");
            let windows = TestCase::through_cell(LiveSystem::FIELDS, &csv, "window", &settings)
                .run_for_rows(&test_options(1, 100))
                .unwrap();
            let fine_buckets = index_buckets(&rows, fine_unit);
            let coarse_buckets = index_buckets(&rows, coarse_unit);
            prop_assert_eq!(windows.len(), coarse_buckets.len());
            for window in &windows {
                let start = window["window_start"].as_str().unwrap();
                let end = window["window_end"].as_str().unwrap();
                let parts: Vec<_> = fine_buckets.range(start..end).map(|(_, row)| *row).collect();
                let coarse_summary = merge_summaries(&[coarse_buckets[start]]);
                prop_assert_eq!(&merge_summaries(&parts), &coarse_summary);
                prop_assert_eq!(&merge_summaries(&[window]), &coarse_summary);
            }
        }
    }
}
