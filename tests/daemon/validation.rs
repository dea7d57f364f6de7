//! Specs that are refused at load, because they need a daemon or cannot work in one.

use super::reload::create_join_case;
use super::{http_source_spec, sum_by_key_case};
use crate::support::{OUT, TestCase, assert_mentions, run_command};

#[track_caller]
fn assert_refused(command: &str, spec: String, expected_texts: &[&str]) {
    let output = run_command(&mut TestCase::new(spec).weir_command(&[command, "spec.toml"]));
    assert_eq!(output.status, 2, "{}", output.stderr);
    assert_mentions(&output.stderr, expected_texts);
}

/// Returns a spec that routes an `http_source` to a cell with `keys`.
fn format_cell_spec(keys: &str) -> String {
    http_source_spec("'c'") + "[cells.c]\n" + keys + OUT
}

fn format_timer_spec(keys: &str) -> String {
    sum_by_key_case(&format!("[cells.t]\ntype = 'timer'\n{keys}")).spec
}

#[test]
fn an_http_source_needs_a_daemon() {
    assert_refused(
        "run",
        sum_by_key_case("").spec,
        &["needs a daemon", "--input in=FILE"],
    );
}

#[test]
fn a_dedupe_needs_a_ttl() {
    let keys = "type = 'dedupe'\nby = ['k']\nroute.Record = 'out'";
    assert_refused("check", format_cell_spec(keys), &["set `ttl`"]);
}

#[test]
fn a_window_needs_a_wait() {
    let keys = "type = 'window'\ntime = 'ts'\nsize = '1m'\nroute.AggregationResult = 'out'";
    assert_refused("check", format_cell_spec(keys), &["set `wait`"]);
}

#[test]
fn the_source_of_a_join_table_cannot_have_another_route() {
    let spec = create_join_case()
        .spec
        .replacen("'j'\n[cells.j]", "['j', 'out']\n[cells.j]", 1);
    assert_refused("check", spec + OUT, &["a source of its own"]);
}

#[test]
fn a_sink_cannot_write_a_json_array() {
    let spec = http_source_spec("'out'") + &OUT.replace("jsonl", "json");
    assert_refused("check", spec, &["JSON array"]);
}

#[test]
fn a_timer_needs_a_schedule_that_ticks() {
    let keys = "cron = '0 0 30 2 *'\nroute.AggregationReset = 'sums'";
    assert_refused("check", format_timer_spec(keys), &["never ticks"]);
}

#[test]
fn a_timer_needs_a_route() {
    assert_refused(
        "check",
        format_timer_spec("every = '1h'"),
        &["route.AggregationRelease"],
    );
}
