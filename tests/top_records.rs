//! `top`, which sends the first records of each group.

use std::cmp::Ordering;
use std::fmt::Write;
use std::sync::Arc;

use proptest::prelude::*;
use weir::{MemoryPool, Options};

use crate::support::{TestCase, seeded_config, summarize_rows, test_options};

/// Each type, with some of its values in ascending order.
const ORDERED_VALUES: [(&str, [&str; 4]); 5] = [
    ("int", ["-300", "-1", "0", "256"]),
    ("float", ["-2.5", "-0.5", "0", "1e10"]),
    ("decimal(10,2)", ["-1.50", "0.00", "0.01", "300.00"]),
    (
        "string",
        ["a", "a longer text than twelve bytes", "ab", "é"],
    ),
    (
        "timestamp",
        [
            "1960-01-01T00:00:00Z",
            "1970-01-01T00:00:00Z",
            "2026-05-04T10:00:00Z",
            "2026-05-04T10:00:01Z",
        ],
    ),
];

#[derive(Clone, Copy, Debug)]
struct Record {
    key: u8,
    /// An index in the values of the type.
    value: Option<usize>,
}

#[derive(Clone, Copy, Debug)]
struct Top {
    limit: usize,
    descending: bool,
    nulls_first: bool,
    with_ties: bool,
}

impl Top {
    fn compare_records(self, left: Record, right: Record) -> Ordering {
        match (left.value, right.value) {
            (Some(left), Some(right)) if self.descending => right.cmp(&left),
            (Some(left), Some(right)) => left.cmp(&right),
            (left, right) if self.nulls_first => left.is_some().cmp(&right.is_some()),
            (left, right) => left.is_none().cmp(&right.is_none()),
        }
    }

    /// Returns the key, the rank, the line and the group's size for each selected record.
    fn compute_expected_rows(self, records: &[Record]) -> String {
        let mut lines: Vec<usize> = (0..records.len()).collect();
        let compare =
            |left: usize, right: usize| self.compare_records(records[left], records[right]);
        lines.sort_by(|&left, &right| {
            let by_key = records[left].key.cmp(&records[right].key);
            by_key.then(compare(left, right))
        });
        let mut rows = Vec::new();
        for group in lines.chunk_by(|&left, &right| records[left].key == records[right].key) {
            for (index, &line) in group.iter().enumerate() {
                let rank = 1 + match self.with_ties {
                    true => group.partition_point(|&other| compare(other, line).is_lt()),
                    false => index,
                };
                if rank <= self.limit {
                    rows.push(format!(
                        "{} {rank} {line} {}",
                        records[line].key,
                        group.len()
                    ));
                }
            }
        }
        rows.join(" | ")
    }
}

proptest! {
    #![proptest_config(seeded_config(30))]

    #[test]
    fn rows_equal_the_model_with_and_without_restarts(
        records in prop::collection::vec((0..2_u8, prop::option::of(0..4_usize)), 1..150),
        limit in prop::sample::select(vec![1, 2, 5, 40]),
        descending: bool,
        nulls_first: bool,
        with_ties: bool,
        (type_name, values) in prop::sample::select(ORDERED_VALUES.to_vec()),
    ) {
        let records: Vec<_> = records.into_iter().map(|(key, value)| Record { key, value }).collect();
        let mut csv = String::from("k,line,v\n");
        for (line, Record { key, value }) in records.iter().enumerate() {
            writeln!(csv, "{key},{line},{}", value.map_or("", |index| values[index])).unwrap();
        }
        let settings = format!(
            "group_by = ['k']\norder_by = ['k']\nselect.n = 'count(*)'\nrelease_on_end_data = true
            top.order_by = ['v {} nulls {}']\ntop.limit = {limit}\ntop.with_ties = {with_ties}
            top.rank = 'rank'\ntop.fields = ['line']",
            if descending { "desc" } else { "asc" },
            if nulls_first { "first" } else { "last" },
        );
        let fields = format!("k = 'int', line = 'int', v = '{type_name}'");
        let case = TestCase::through_cell(&fields, &csv, "aggregate", &settings);
        let top = Top { limit, descending, nulls_first, with_ties };
        let expected = top.compute_expected_rows(&records);
        prop_assert_eq!(&case.summarize_output(), &expected);
        prop_assert_eq!(summarize_rows(&case.run_restarting(&test_options(2, 16))), expected);
    }
}

#[test]
fn all_fields_keep_their_values_and_expressions_can_read_them() {
    let fields = "k = 'string', b = 'bool', f = 'float', d = 'decimal(8,2)', j = 'json', v = 'int'";
    let csv = "k,b,f,d,j,v\na,true,1.5,-2.25,[1],3\na,,,,,1\na,false,0,0,2,0\n";
    let settings = "group_by = ['k']\ntop = { order_by = ['v + 1 desc'], limit = 2 }
        select.rest = 'sum(v) - v'\nrelease_on_end_data = true";
    assert_eq!(
        TestCase::through_cell(fields, csv, "aggregate", settings).summarize_output(),
        "a true 1.5 -2.25 [1] 3 1 | a null null null null 1 3"
    );
}

const BID_FIELDS: &str = "ts = 'timestamp', id = 'int', price = 'int'";
const BIDS: &str = "ts,id,price
2026-05-04T10:00:00Z,1,5
2026-05-04T10:00:30Z,2,5
2026-05-04T10:01:10Z,3,4
2026-05-04T10:05:00Z,4,1
";

#[test]
fn each_kind_of_window_sends_its_top_records() {
    for (window, expected_ids) in [
        ("size = '1m'", vec![1, 2, 3, 4]),
        ("size = '2m'\nslide = '1m'", vec![1, 2, 1, 2, 3, 4, 4]),
        ("gap = '1m'", vec![1, 2, 4]),
    ] {
        let settings = format!(
            "time = 'ts'\nwait = '0s'\n{window}\ntop = {{ order_by = ['price desc'], with_ties = true }}"
        );
        let rows = TestCase::through_cell(BID_FIELDS, BIDS, "window", &settings).collect_rows();
        let ids: Vec<_> = rows.iter().map(|row| row["id"].as_i64().unwrap()).collect();
        assert_eq!(ids, expected_ids, "{window}");
    }
}

#[test]
fn records_that_have_left_memory_are_merged() {
    const KEY_COUNT: usize = 20_000;
    let mut csv = String::from("k,v\n");
    for row in 0..3 * KEY_COUNT {
        writeln!(csv, "{},{row}", row % KEY_COUNT).unwrap();
    }
    let settings = "group_by = ['k']\ntop = { order_by = ['v desc'], limit = 2, rank = 'rank' }
        release_on_end_data = true";
    let options = Options {
        memory: Arc::new(MemoryPool::new(0)),
        ..test_options(2, 4096)
    };
    let case = TestCase::through_cell("k = 'int', v = 'int'", &csv, "aggregate", settings);
    let rows = case.run_for_rows(&options).unwrap();
    assert_eq!(rows.len(), 2 * KEY_COUNT);
    for row in rows {
        let get_int = |name: &str| row[name].as_u64().unwrap() as usize;
        assert_eq!(
            get_int("v"),
            get_int("k") + (3 - get_int("rank")) * KEY_COUNT
        );
    }
}

#[test]
fn invalid_settings_are_reported_at_load() {
    for (settings, expected) in [
        ("top = { order_by = [] }", "`top.order_by` is empty"),
        ("top = { order_by = ['prise'] }", "`price`"),
        ("top = { order_by = ['id'], limit = 0 }", "not from 1 to"),
        (
            "top = { order_by = ['id'], rank = 'id' }",
            "two columns called `id`",
        ),
        (
            "top = { order_by = ['id'] }\nlate = 'update'\nkeep = '1m'",
            "cannot retract a record",
        ),
    ] {
        let settings = format!("time = 'ts'\nsize = '1m'\nwait = '0s'\n{settings}");
        TestCase::through_cell(BID_FIELDS, BIDS, "window", &settings).assert_fails(&[expected]);
    }
}
