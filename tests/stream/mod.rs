//! The cells `stream_join`, `running` and `unnest`.

mod daemon;
mod join;
mod join_model;
mod join_watermarks;
mod large_state;
mod running;
mod running_model;
mod unnest;

use weir::cell::RecordCounts;

use crate::support::{TestCase, run_command, test_options};

/// Formats `seconds` after 10:00 on 4 May 2026 as a timestamp.
fn format_time(seconds: i64) -> String {
    let micros = crate::live::parse_instant("10:00:00") + seconds * 1_000_000;
    weir::cell::Value::Time(micros).to_string()
}

/// Formats `value` as a CSV cell.
fn format_cell(value: Option<i64>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

/// Runs `case`, and returns the counts of its cell `cell`.
fn count_records(case: &TestCase) -> RecordCounts {
    let report = case.run_for_report(&test_options(2, 2)).unwrap();
    report
        .cells
        .iter()
        .find(|cell| cell.name == "cell")
        .unwrap()
        .counts
}

/// Runs the `[[tests]]` of `spec`, and asserts that they pass.
#[track_caller]
fn assert_spec_tests_pass(spec: &str) {
    let case = TestCase::new(spec);
    let output = run_command(&mut case.weir_command(&["test", "spec.toml"]));
    assert_eq!(output.status, 0, "{}{}", output.stdout, output.stderr);
}

/// Routes the cell `in` to the join `cell`, which has the further `settings`, through the filters
/// `lefts` and `rights`. The join emits to `out`.
fn format_split_join(left_condition: &str, settings: &str) -> String {
    format!(
        "[cells.lefts]\ntype = 'filter'\nwhere = \"{left_condition}\"\nroute.Record = 'cell'
        [cells.rights]\ntype = 'filter'\nwhere = \"not ({left_condition})\"\nroute.Record = 'cell'
        [cells.cell]\ntype = 'stream_join'\nleft = 'lefts'\nright = 'rights'\nroute.Record = 'out'
        {settings}\n"
    )
}
