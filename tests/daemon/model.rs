//! A daemon that takes checkpoints and restarts at random gives what one run over the same records does.

use proptest::prelude::*;
use serde_json::Value;

use super::{JSON_LINES_HEADER, TestDaemon, http_source_spec};
use crate::support::{OUT, TestCase, file_source_spec, seeded_config, summarize_rows};

/// Each has results that do not depend on when it is released.
const CELLS: [&str; 3] = [
    "type = 'aggregate'\ngroup_by = ['k']",
    "type = 'rollup'\ntime = 'ts'\nevery = 'second..day'\nretention.second = '5m'\ngroup_by = ['k']",
    "type = 'rollup'\ntime = 'ts'\nevery = ['minute', 'week', 'month']",
];
const SELECT: &str = "select.n = 'avg(v)'\nselect.f = 'first(v)'\nselect.l = 'list(v)'\nselect.d = 'count(distinct v)'\nroute.AggregationResult = 'out'\n";

/// The time in seconds, the key number and the value.
type Record = (i64, u8, i64);

fn format_sorted_rows(rows: &[Value]) -> Vec<String> {
    let mut rows: Vec<_> = rows.chunks(1).map(summarize_rows).collect();
    rows.sort();
    rows
}

fn format_json_lines(records: &[Record]) -> String {
    let line = |&(second, key, v): &Record| {
        let ts = weir::cell::Value::Time((1_777_000_000 + second) * 1_000_000);
        let k = "long key ".repeat(key as usize % 3) + &key.to_string();
        serde_json::json!({ "ts": ts.to_string(), "k": (key > 0).then_some(k), "v": v }).to_string()
            + "\n"
    };
    records.iter().map(line).collect()
}

/// What the test does after it has posted a batch.
#[derive(Clone, Copy, Debug)]
enum Action {
    Restart,
    Checkpoint,
    Continue,
}

const ACTIONS: [Action; 3] = [Action::Restart, Action::Checkpoint, Action::Continue];

fn assert_daemon_matches_run(cell: &str, batches: &[(Vec<Record>, Action)]) {
    let cell = format!("[cells.cell]\n{cell}\n{SELECT}");
    let all: String = batches
        .iter()
        .map(|(records, _)| format_json_lines(records))
        .collect();
    let run = TestCase::new(
        file_source_spec(
            "in.jsonl",
            "ts = 'timestamp', k = 'string', v = 'int'",
            "'cell'",
        ) + &cell
            + "release_on_end_data = true"
            + OUT,
    );
    let expected = run
        .with_file("in.jsonl", all)
        .run_for_rows(&crate::support::test_options(1, 16_384))
        .unwrap();
    let mut daemon = TestDaemon::start(TestCase::new(http_source_spec("'cell'") + &cell + OUT));
    for (records, action) in batches {
        assert_eq!(
            daemon
                .try_call(
                    "POST",
                    "in/records",
                    &[JSON_LINES_HEADER],
                    format_json_lines(records).as_bytes()
                )
                .unwrap()
                .status,
            200
        );
        match action {
            Action::Restart => daemon.restart(),
            Action::Checkpoint => drop(daemon.call_json("POST", "/v1/systems/spec/resume")),
            Action::Continue => {}
        }
    }
    let rows = |method, path: &str| {
        format_sorted_rows(daemon.call_json(method, path)["rows"].as_array().unwrap())
    };
    if cell.contains("group_by") {
        let of_key: Vec<_> = expected
            .iter()
            .filter(|row| row["k"] == "3")
            .cloned()
            .collect();
        assert_eq!(
            rows("GET", "cell/state?where=k = '3'"),
            format_sorted_rows(&of_key)
        );
    }
    assert_eq!(
        rows("POST", "cell/release?reset=true"),
        format_sorted_rows(&expected)
    );
    assert!(rows("GET", "cell/state").is_empty());
}

proptest! {
    #![proptest_config(seeded_config(12))]

    #[test]
    fn checkpoints_and_restarts_change_no_result(
        cell in prop::sample::select(&CELLS[..]),
        batches in prop::collection::vec((prop::collection::vec((0..900_i64, 0..9_u8, -50..50_i64), 1..60), prop::sample::select(&ACTIONS[..])), 1..8),
    ) {
        assert_daemon_matches_run(cell, &batches);
    }
}

#[test]
fn a_rollup_of_many_pages_is_merged_with_its_running_buckets() {
    let batch = |step: i64, action| {
        (
            (0..5000)
                .map(|at| (at * step / 4, (at % 4) as u8, at % 3))
                .collect(),
            action,
        )
    };
    assert_daemon_matches_run(
        "type = 'rollup'\ntime = 'ts'\nevery = ['second']\ngroup_by = ['k']",
        &[
            batch(2, Action::Restart),
            batch(3, Action::Checkpoint),
            batch(5, Action::Continue),
        ],
    );
}

#[test]
fn a_checkpoint_writes_only_the_changed_keys() {
    let mut daemon = TestDaemon::start(TestCase::new(
        http_source_spec("'sums'") + &super::SUMS.replace("order_by = ['k']", ""),
    ));
    let measure_checkpoint = |daemon: &TestDaemon, keys: std::ops::Range<u32>| {
        let csv = keys.fold("k,v,ts\n".to_owned(), |csv, key| {
            csv + &format!("{key},1,\n")
        });
        daemon
            .try_call(
                "POST",
                "in/records",
                &[("Content-Type", "text/csv")],
                csv.as_bytes(),
            )
            .unwrap();
        daemon.call_json("POST", "/v1/systems/spec/resume")["checkpoint_bytes"]
            .as_u64()
            .unwrap()
    };
    assert!(measure_checkpoint(&daemon, 0..60_000) > 400_000);
    // These keys make the state large enough to move to a file.
    measure_checkpoint(&daemon, 60_000..70_000);
    assert!(measure_checkpoint(&daemon, 0..10) < 1000);
    daemon.restart();
    assert!(measure_checkpoint(&daemon, 5..15) < 1000);
    daemon.restart();
    assert_eq!(
        daemon.call_json("GET", "sums/state?where=total > 2")["rows"]
            .as_array()
            .unwrap()
            .len(),
        5
    );
    let estimated_key_count = daemon.get_status()["cells"][1]["keys"].as_u64().unwrap();
    assert!(estimated_key_count.abs_diff(70_000) < 700);
}
