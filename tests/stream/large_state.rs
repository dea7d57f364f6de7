//! `stream_join` and `running` with more keys than stay in memory.

use std::fmt::Write;
use std::sync::Arc;

use weir::{MemoryPool, Options};

use super::{format_split_join, format_time};
use crate::support::{OUT, TestCase, file_source_spec, test_options};

/// More keys than stay in memory if their values grow.
const KEY_COUNT: i64 = 12_000;
/// The keys of this many further records occur for the second time.
const REPEATED_KEY_COUNT: i64 = 2_000;
const FIELDS: &str = "k = 'int', v = 'int', t = 'timestamp'";

/// Record `v` has the time `v` seconds. The repeated keys are the multiples of 6.
fn generate_csv() -> String {
    let mut csv = String::from("k,v,t\n");
    let keys = (0..KEY_COUNT).chain((0..REPEATED_KEY_COUNT).map(|index| index * 6));
    for (value, key) in (0..).zip(keys) {
        writeln!(csv, "{key},{value},{}", format_time(value)).unwrap();
    }
    csv
}

fn run_without_memory(case: &TestCase) -> String {
    let options = Options {
        memory: Arc::new(MemoryPool::new(0)),
        ..test_options(2, 2048)
    };
    case.run_for_report(&options).unwrap();
    case.read_text("out.jsonl")
}

#[test]
fn a_left_join_matches_rows_that_have_left_memory_and_emits_the_others_in_order() {
    let settings = format!(
        "kind = 'left'\non.k = 'k'\ntime = ['t', 't']\nbetween = ['0s', '{KEY_COUNT}s']\nwait = '0s'
        select = {{ l = 'left.v', r = 'right.v' }}"
    );
    let spec = file_source_spec("in.csv", FIELDS, "['lefts', 'rights']")
        + &format_split_join(&format!("v < {KEY_COUNT}"), &settings);
    let case = TestCase::new(spec + OUT).with_file("in.csv", generate_csv());
    let mut expected = String::new();
    for index in 0..=KEY_COUNT {
        // The right record at `KEY_COUNT + index` makes the left record at `index - 1` due.
        if index > 0 && (index - 1) % 6 != 0 {
            writeln!(expected, r#"{{"l":{},"r":null}}"#, index - 1).unwrap();
        }
        if index < REPEATED_KEY_COUNT {
            writeln!(
                expected,
                r#"{{"l":{},"r":{}}}"#,
                index * 6,
                KEY_COUNT + index
            )
            .unwrap();
        }
    }
    assert!(run_without_memory(&case) == expected);
}

fn assert_running_continues_from_spilled_keys(frame: &str, total: &str) {
    let settings = format!("group_by = ['k']\n{frame}\nselect = {{ v = '{total}', t = 'lag(v)' }}");
    let case = TestCase::through_cell(FIELDS, &generate_csv(), "running", &settings);
    let mut expected = String::new();
    for key in 0..KEY_COUNT {
        writeln!(expected, r#"{{"k":{key},"v":{key},"t":null}}"#).unwrap();
    }
    for index in 0..REPEATED_KEY_COUNT {
        let key = index * 6;
        let total = key + KEY_COUNT + index;
        writeln!(expected, r#"{{"k":{key},"v":{total},"t":{key}}}"#).unwrap();
    }
    assert!(run_without_memory(&case) == expected);
}

#[test]
fn unbounded_frames_continue_after_they_have_left_memory() {
    assert_running_continues_from_spilled_keys("", "sum(v) + 0 * count(distinct v)");
}

#[test]
fn sliding_frames_continue_after_they_have_left_memory() {
    assert_running_continues_from_spilled_keys("rows = 2", "sum(v)");
}
