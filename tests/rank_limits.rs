//! `limit_by` and `with_ties`.

use std::fmt::Write;
use std::sync::Arc;

use proptest::prelude::*;
use weir::{MemoryPool, Options};

use crate::support::{TestCase, seeded_config, summarize_rows, test_options};

const FIELDS: &str = "ts = 'timestamp', k = 'int', item = 'int', v = 'int'";
const QUERY: &str = "group_by = ['k', 'item']\nselect.total = 'sum(v)'\norder_by = ['total desc']";

/// A group with one record. Its `item` is its index.
#[derive(Clone, Copy, Debug)]
struct Group {
    key: i64,
    total: i64,
}

#[derive(Clone, Copy, Debug)]
struct Limit {
    row_count: usize,
    is_by_key: bool,
    with_ties: bool,
}

fn create_case(groups: &[Group], limit: Limit, kind: &str) -> TestCase {
    let mut csv = String::from("ts,k,item,v\n");
    for (item, Group { key, total }) in groups.iter().enumerate() {
        writeln!(csv, "2026-05-04T10:00:00Z,{key},{item},{total}").unwrap();
    }
    let kind_settings = match kind {
        "aggregate" => "release_on_end_data = true",
        "window" => "time = 'ts'\nsize = '1h'",
        _ => "time = 'ts'\nevery = 'hour'\nrelease_on_end_data = true",
    };
    let settings = format!(
        "{QUERY}\n{kind_settings}\nlimit = {}\nlimit_by = [{}]\nwith_ties = {}",
        limit.row_count,
        if limit.is_by_key { "'k'" } else { "" },
        limit.with_ties
    );
    TestCase::through_cell(FIELDS, &csv, kind, &settings)
}

/// Returns the items that are within `limit`, in the order of the output.
fn compute_expected_items(groups: &[Group], limit: Limit) -> Vec<usize> {
    let get_partition = |item: usize| limit.is_by_key.then_some(groups[item].key);
    let mut items: Vec<usize> = (0..groups.len()).collect();
    items.sort_by_key(|&item| (get_partition(item), -groups[item].total, groups[item].key));
    let mut expected = Vec::new();
    for partition in items.chunk_by(|&left, &right| get_partition(left) == get_partition(right)) {
        for (index, &item) in partition.iter().enumerate() {
            let rank = partition.partition_point(|&other| groups[other].total > groups[item].total);
            if (if limit.with_ties { rank } else { index }) < limit.row_count {
                expected.push(item);
            }
        }
    }
    expected
}

fn list_items(rows: &[serde_json::Value]) -> Vec<usize> {
    let get_item = |row: &serde_json::Value| row["item"].as_u64().unwrap() as usize;
    rows.iter().map(get_item).collect()
}

proptest! {
    #![proptest_config(seeded_config(60))]

    #[test]
    fn rows_equal_the_model(
        groups in prop::collection::vec((0..4_i64, 0..5_i64), 1..40),
        row_count in 0..6_usize,
        is_by_key: bool,
        with_ties: bool,
        kind in prop::sample::select(vec!["aggregate", "window", "rollup"]),
    ) {
        let groups: Vec<_> = groups.into_iter().map(|(key, total)| Group { key, total }).collect();
        let limit = Limit { row_count, is_by_key, with_ties };
        let rows = create_case(&groups, limit, kind).collect_rows();
        prop_assert_eq!(list_items(&rows), compute_expected_items(&groups, limit));
    }
}

#[test]
fn a_sort_that_continues_in_files_equals_the_model() {
    let create_group = |item: i64| Group {
        key: item * 7 % 300,
        total: item * 7919 % 101,
    };
    let groups: Vec<_> = (0..35_000).map(create_group).collect();
    for (kind, is_by_key) in [("aggregate", true), ("window", false)] {
        let limit = Limit {
            row_count: 4,
            is_by_key,
            with_ties: true,
        };
        let options = Options {
            memory: Arc::new(MemoryPool::new(100_000)),
            ..test_options(2, 4096)
        };
        let rows = create_case(&groups, limit, kind).run_for_rows(&options);
        assert!(list_items(&rows.unwrap()) == compute_expected_items(&groups, limit));
    }
}

const TWO_HOURS: &str = "ts,k,item,v
2026-05-04T10:00:00Z,1,1,5
2026-05-04T10:00:00Z,1,2,6
2026-05-04T10:00:00Z,2,3,1
2026-05-04T11:00:00Z,2,4,2
2026-05-04T11:00:00Z,2,5,1
";

#[test]
fn the_limit_applies_to_each_window_and_order_by_may_order_the_partitions() {
    let settings = "group_by = ['k', 'item']\nselect.total = 'sum(v)'\ntime = 'ts'\nsize = '1h'
        order_by = ['k desc', 'total desc']\nlimit = 1\nlimit_by = ['k']";
    let rows = TestCase::through_cell(FIELDS, TWO_HOURS, "window", settings).collect_rows();
    assert_eq!(list_items(&rows), [3, 2, 4], "{}", summarize_rows(&rows));
}

#[test]
fn a_rollup_can_limit_each_bucket() {
    let settings = format!(
        "{QUERY}\ntime = 'ts'\nevery = 'hour'\nrelease_on_end_data = true
        limit = 1\nlimit_by = ['per', 'bucket_start']"
    );
    let rows = TestCase::through_cell(FIELDS, TWO_HOURS, "rollup", &settings).collect_rows();
    assert_eq!(list_items(&rows), [2, 4]);
}

#[test]
fn invalid_settings_are_reported_at_load() {
    for (settings, expected) in [
        ("limit_by = ['k']", "`limit_by` has no effect"),
        (
            "limit = 1\nlimit_by = ['v']",
            "`v` is not a `group_by` field",
        ),
        ("limit = 1\nlimit_by = ['itme']", "`item`"),
        ("limit = 1\nwith_ties = true", "all rows tie"),
    ] {
        let settings = format!("group_by = ['k', 'item']\nrelease_on_end_data = true\n{settings}");
        TestCase::through_cell(FIELDS, TWO_HOURS, "aggregate", &settings).assert_fails(&[expected]);
    }
}
