//! `join.as_of` in a run, and the checks of a join's settings.

use std::collections::BTreeMap;
use std::fmt::Write;

use proptest::prelude::*;
use weir::cell::Value;

use crate::support::{
    OUT, REJECTS, TestCase, assert_mentions, file_source_spec, run_command, seeded_config,
};

const AS_OF: &str = "as_of = { time = 'ts', valid_from = 'since' }";
const RECORD_FIELDS: &str = "k = 'string', ts = 'timestamp'";
const TABLE_FIELDS: &str = "k = 'string', since = 'timestamp', price = 'int'";

/// Joins `in.csv` with the table `prices`, with `keys` as the join's other settings.
fn create_case(records: &str, table: &str, keys: &str) -> TestCase {
    let join = format!(
        "[cells.prices]
        type = 'file_source'
        path = 'prices.csv'
        fields = {{ {TABLE_FIELDS} }}
        route.Record = 'cell'
        [cells.cell]
        type = 'join'
        table = 'prices'
        route.Record = 'out'
        route.Rejected = 'rejects'
        {keys}"
    );
    TestCase::new(file_source_spec("in.csv", RECORD_FIELDS, "'cell'") + &join + OUT + REJECTS)
        .with_file("in.csv", format!("k,ts\n{records}"))
        .with_file("prices.csv", format!("k,since,price\n{table}"))
}

fn create_keyed_case(records: &str, table: &str, keys: &str) -> TestCase {
    create_case(records, table, &format!("on = ['k']\n{AS_OF}\n{keys}"))
}

fn list_prices(case: &TestCase) -> Vec<Option<i64>> {
    let rows = case.collect_rows();
    rows.iter().map(|row| row["price"].as_i64()).collect()
}

/// Key 0 is null, and the others alternate between short and long strings.
fn format_key(key: u8) -> String {
    match key {
        0 => String::new(),
        key => "a long key ".repeat(usize::from(key % 2) * 2) + &key.to_string(),
    }
}

fn format_time(second: i64) -> String {
    Value::Time(second * 1_000_000).to_string()
}

proptest! {
    #![proptest_config(seeded_config(40))]

    #[test]
    fn record_matches_the_latest_row_at_or_before_its_time(
        table in prop::collection::vec((0..5_u8, -8..8_i64), 0..30),
        records in prop::collection::vec((0..6_u8, prop::option::weighted(0.9, -10..10_i64)), 1..40),
    ) {
        // The first of several rows with one key and time counts, and the others are rejected.
        let mut model = BTreeMap::new();
        let mut table_csv = String::new();
        for (price, &(key, since)) in (0..).zip(&table) {
            model.entry((key, since)).or_insert(price);
            writeln!(table_csv, "{},{},{price}", format_key(key), format_time(since)).unwrap();
        }
        let mut records_csv = String::new();
        let mut expected_prices: Vec<Option<i64>> = Vec::new();
        for &(key, time) in &records {
            // A row of only empty cells would be skipped.
            let key = if time.is_none() { key.max(1) } else { key };
            let time_text = time.map(format_time).unwrap_or_default();
            writeln!(records_csv, "{},{time_text}", format_key(key)).unwrap();
            let row = time.and_then(|time| model.range((key, i64::MIN)..=(key, time)).next_back());
            expected_prices.push(row.map(|(_, &price)| price));
        }

        let case = create_keyed_case(&records_csv, &table_csv, "");
        prop_assert_eq!(list_prices(&case), expected_prices.clone());
        prop_assert_eq!(case.read_rows("rejects.jsonl").len(), table.len() - model.len());
        let case = create_keyed_case(&records_csv, &table_csv, "unmatched = 'drop'");
        expected_prices.retain(Option::is_some);
        prop_assert_eq!(list_prices(&case), expected_prices);
    }
}

#[test]
fn rejections_name_the_table_the_key_and_the_time() {
    let case = create_keyed_case(
        "a,2026-01-01T00:00:00Z\na,2026-02-01T00:00:00Z\na,\n",
        "a,2026-02-01T00:00:00Z,5\na,,6\n",
        "unmatched = 'reject'",
    );
    assert_eq!(
        case.summarize_output(),
        "a 2026-02-01T00:00:00Z 2026-02-01T00:00:00Z 5"
    );
    assert_eq!(
        case.summarize_rejects(),
        "malformed 3, unmatched 2, unmatched 4"
    );
    let rows = case.read_rows("rejects.jsonl");
    let messages: Vec<_> = rows.iter().map(|row| &row["message"]).collect();
    assert_eq!(
        messages,
        [
            "`since` is null in a row of the table",
            "the table `prices` has no row for `a` at 2026-01-01T00:00:00Z",
            "the table `prices` has no row for `a`, because `ts` is null",
        ]
    );
}

#[test]
fn table_may_have_no_key_and_share_the_name_of_its_time_field() {
    let mut case = create_case(
        "a,2026-01-15T00:00:00Z\nb,2026-02-15T00:00:00Z\n",
        "",
        "on = []\nas_of = { time = 'ts', valid_from = 'ts' }",
    )
    .with_file(
        "prices.csv",
        "ts,price\n2026-02-01T00:00:00Z,2\n2026-01-01T00:00:00Z,1\n",
    );
    case.spec = case
        .spec
        .replace(TABLE_FIELDS, "ts = 'timestamp', price = 'int'");
    assert_eq!(
        case.summarize_output(),
        "a 2026-01-15T00:00:00Z 1 | b 2026-02-15T00:00:00Z 2"
    );
}

#[test]
fn file_that_replaces_a_live_table_keeps_its_last_row_for_each_key_and_time() {
    let table = "a,2026-01-01T00:00:00Z,1\na,2026-03-01T00:00:00Z,3\na,2026-01-01T00:00:00Z,2\n";
    let mut case = create_keyed_case("a,2026-02-01T00:00:00Z\n", table, "");
    case.spec = case.spec.replace(
        "type = 'file_source'\n        path = 'prices.csv'",
        "type = 'http_source'",
    );
    let arguments = ["run", "spec.toml", "--input", "prices=prices.csv"];
    let output = run_command(&mut case.weir_command(&arguments));
    assert_eq!(output.status, 0, "{}", output.stderr);
    assert_eq!(case.read_rows("out.jsonl")[0]["price"], 2);

    let output = run_command(&mut case.weir_command(&["check", "spec.toml"]));
    assert_mentions(&output.stderr, &["a daemon would read all of `in`"]);
}

#[test]
fn invalid_settings_are_reported_at_load() {
    for (keys, expected_text) in [
        (
            "on = ['k']\nas_of = { time = 'k', valid_from = 'since' }",
            "`k` is string, not a timestamp",
        ),
        (
            "on = ['k']\nas_of = { time = 'ts', valid_from = 'sinse' }",
            "unknown field `sinse`",
        ),
        ("on = ['k']\nas_of = { time = 'ts' }", "valid_from"),
        ("on = ['k']\nas_of = 'ts'", "valid_from = \"FIELD\""),
        ("on = []", "`on` is empty"),
    ] {
        let error = create_case("", "", keys).load_plan().err().unwrap();
        assert_mentions(&error, &[expected_text]);
    }
}
