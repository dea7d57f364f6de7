//! Runs whose state exceeds the memory budget.

use std::collections::{HashMap, HashSet};
use std::fmt::Write;
use std::sync::Arc;

use weir::{MemoryPool, Options};

use crate::support::{TestCase, assert_mentions, run_command, test_options};

/// More keys than stay in memory.
const KEY_COUNT: usize = 70_000;
const ROW_COUNT: usize = 100_000;

/// Yields each key with its line. The first keys occur twice.
fn generate_rows() -> impl Iterator<Item = (usize, usize)> {
    (0..ROW_COUNT).map(|row| (row * 11 % KEY_COUNT, row))
}

fn create_case(kind: &str, settings: &str) -> TestCase {
    let mut csv = String::from("k,v\n");
    for (key, value) in generate_rows() {
        writeln!(csv, "{key},{value}").unwrap();
    }
    TestCase::through_cell("k = 'string', v = 'int'", &csv, kind, settings)
}

fn run_with_budget(case: &TestCase, budget_bytes: usize) -> String {
    let options = Options {
        memory: Arc::new(MemoryPool::new(budget_bytes)),
        ..test_options(2, 4096)
    };
    case.run_for_report(&options).unwrap();
    case.read_text("out.jsonl")
}

#[test]
fn aggregate_results_and_their_order_do_not_depend_on_the_budget() {
    let case = create_case(
        "aggregate",
        "group_by = 'k'
        release_on_end_data = true
        select = { first = 'first(v)', last = 'last(v)', all = 'list(v)', n = 'count(distinct v)' }",
    );
    let output = run_with_budget(&case, 0);

    assert_eq!(output.lines().count(), KEY_COUNT);
    assert!(output.contains(r#"{"k":"11","first":1,"last":70001,"all":[1,70001],"n":2}"#));
    assert!(output == run_with_budget(&case, usize::MAX));
}

#[test]
fn dedupe_finds_keys_that_have_left_memory() {
    let mut seen_keys = HashSet::new();
    let mut expected = String::new();
    for (key, value) in generate_rows() {
        if seen_keys.insert(key) {
            writeln!(expected, r#"{{"k":"{key}","v":{value}}}"#).unwrap();
        }
    }
    assert!(run_with_budget(&create_case("dedupe", "by = ['k']"), 1 << 20) == expected);
}

#[test]
fn delta_continues_from_readings_that_have_left_memory() {
    let mut readings = HashMap::new();
    let mut expected = String::new();
    for (key, value) in generate_rows() {
        let previous = readings.insert(key, value);
        let growth = previous.map_or("null".into(), |previous| (value - previous).to_string());
        writeln!(expected, r#"{{"k":"{key}","v":{growth}}}"#).unwrap();
    }
    let case = create_case("delta", "by = ['k']\nset.v = 'v'");
    assert!(run_with_budget(&case, 1 << 20) == expected);
}

#[test]
fn merge_spills_the_merged_state() {
    let case = create_case(
        "aggregate",
        "group_by = 'k'\nrelease_on_end_data = true\nselect.all = 'list(v)'",
    );
    let first_phase = ["run", "spec.toml", "--partials", "--shards=4"];
    let partial = case.weir_command(&first_phase).output().unwrap().stdout;
    let case = case.with_file("all.partial", partial);
    let merge = |budget_bytes: usize| {
        let mut command = case.weir_command(&["merge", "spec.toml", "all.partial", "--partials"]);
        command
            .arg(format!("--memory-budget={budget_bytes}"))
            .env("TMPDIR", case.path("temporary"));
        command.output().unwrap()
    };

    let error = String::from_utf8(merge(8 << 20).stderr).unwrap();
    assert_mentions(&error, &["TMPDIR"]);
    std::fs::create_dir(case.path("temporary")).unwrap();
    let merged = merge(8 << 20).stdout;
    let case = case.with_file("merged.partial", merged);
    let output = run_command(&mut case.weir_command(&["merge", "spec.toml", "merged.partial"]));
    assert_eq!(output.status, 0, "{}", output.stderr);
    assert!(case.read_text("out.jsonl") == run_with_budget(&case, usize::MAX));
}
