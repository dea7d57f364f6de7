//! Joins whose table comes from an unbounded source.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::Arc;
use std::time::Duration;

use proptest::prelude::*;
use weir::MemoryPool;
use weir::cell::Value;

use super::erasure::{ERASED, assert_no_file_has_erased_value, erase_value};
use super::{
    ApiClient, DaemonProcess, SUMS, TestDaemon, assert_response, http_source_spec, list_files,
};
use crate::live::parse_instant;
use crate::support::{OUT, TestCase, assert_mentions, run_command, seeded_config};

pub const AS_OF: &str = "as_of = { time = 'ts', valid_from = 'since' }";
const RATE_FIELDS: &str = "k = 'string', since = 'timestamp', rate = 'int', note = 'string'";

/// Joins `in` with the live table `rates`, and routes the result to the cell `receiver`.
pub fn live_join_spec(keys: &str, receiver: &str) -> String {
    let join = format!(
        "[cells.rates]
        type = 'http_source'
        fields = {{ {RATE_FIELDS} }}
        route.Record = 'rated'
        [cells.rated]
        type = 'join'
        table = 'rates'
        on = ['k']
        route.Record = '{receiver}'
        {keys}\n"
    );
    http_source_spec("'rated'") + &join
}

/// Sums `v * rate` by key.
pub fn create_rated_case(keys: &str) -> TestCase {
    TestCase::new(live_join_spec(keys, "sums") + &SUMS.replace("(v)", "(v * rate)"))
}

#[track_caller]
fn post_csv(api: &ApiClient, cell: &str, csv: &str) {
    let headers = [("Content-Type", "text/csv")];
    let response = api.try_call("POST", &format!("{cell}/records"), &headers, csv.as_bytes());
    assert_response(response.unwrap(), 200, &[]);
}

/// Posts rows that are written as `a 5, b 7 09:00:00`. The default time is midnight.
#[track_caller]
pub fn send_rates(api: &ApiClient, rates: &str) {
    let mut csv = String::from("k,rate,since,note\n");
    for rate in rates.split(',') {
        let parts: Vec<_> = rate.split_whitespace().collect();
        let since = Value::Time(parse_instant(parts.get(2).unwrap_or(&"00:00:00")));
        writeln!(csv, "{},{},{since},", parts[0], parts[1]).unwrap();
    }
    post_csv(api, "rates", &csv);
}

/// Takes a checkpoint, and returns its size.
fn take_checkpoint(api: &ApiClient) -> u64 {
    let status = api.call_json("POST", "/v1/systems/spec/resume");
    status["checkpoint_bytes"].as_u64().unwrap()
}

fn format_time(second: i64) -> String {
    Value::Time(second * 1_000_000).to_string()
}

#[derive(Clone, Debug)]
enum Step {
    /// The key and the `since` of each row.
    Rates(Vec<(u8, i64)>),
    /// The key and the time of each record.
    Records(Vec<(u8, i64)>),
    Checkpoint,
    Restart,
}

fn generate_step() -> impl Strategy<Value = Step> {
    let generate_rows = |max_count| prop::collection::vec((0..4_u8, 0..12_i64), 1..max_count);
    prop_oneof![
        3 => generate_rows(5).prop_map(Step::Rates),
        // These make the table compact its values.
        1 => generate_rows(400).prop_map(Step::Rates),
        4 => generate_rows(12).prop_map(Step::Records),
        2 => Just(Step::Checkpoint),
        1 => Just(Step::Restart),
    ]
}

proptest! {
    #![proptest_config(seeded_config(12))]

    #[test]
    fn each_record_sees_the_rows_that_were_acknowledged_before_it(
        has_as_of: bool,
        steps in prop::collection::vec(generate_step(), 10..30),
    ) {
        let keys = if has_as_of { AS_OF } else { "" };
        let mut daemon = TestDaemon::start(TestCase::new(live_join_spec(keys, "out") + OUT));
        let format_note = |rate: i64| format!("the note of rate {rate}");
        let mut model = BTreeMap::new();
        let mut last_rate = 0;
        let mut expected_rates: Vec<Option<i64>> = Vec::new();
        // The last step probes every key at every time.
        let all_records = (0..48).map(|index: u8| (index % 4, i64::from(index / 4))).collect();
        for step in steps.into_iter().chain([Step::Restart, Step::Records(all_records)]) {
            match step {
                Step::Rates(rows) => {
                    let mut csv = String::from("k,since,rate,note\n");
                    for (key, since) in rows {
                        last_rate += 1;
                        model.insert((key, if has_as_of { since } else { 0 }), last_rate);
                        let note = format_note(last_rate);
                        writeln!(csv, "{key},{},{last_rate},{note}", format_time(since)).unwrap();
                    }
                    post_csv(&daemon, "rates", &csv);
                }
                Step::Records(records) => {
                    let mut csv = String::from("k,ts,v\n");
                    for (key, time) in records {
                        let row = model.range((key, 0)..=(key, time)).next_back();
                        expected_rates.push(row.map(|(_, &rate)| rate));
                        writeln!(csv, "{key},{},1", format_time(time)).unwrap();
                    }
                    post_csv(&daemon, "in", &csv);
                }
                Step::Checkpoint => _ = take_checkpoint(&daemon),
                Step::Restart => daemon.restart(),
            }
        }
        daemon.stop();
        let rows = daemon.case.read_rows("out.jsonl");
        prop_assert_eq!(rows.len(), expected_rates.len());
        for (row, rate) in rows.iter().zip(expected_rates) {
            prop_assert_eq!(row["rate"].as_i64(), rate);
            prop_assert_eq!(row["note"].as_str().map(str::to_owned), rate.map(format_note));
        }
    }
}

#[test]
fn replay_after_a_kill_keeps_the_order_of_rows_and_records() {
    let case = create_rated_case("");
    let daemon = DaemonProcess::start(&case);
    for rate in [1, 10, 100] {
        send_rates(&daemon.api, &format!("a {rate}"));
        daemon.api.send_records("a 2");
    }
    drop(daemon);
    let daemon = DaemonProcess::start(&case);
    daemon.api.send_records("a 10");
    assert_eq!(daemon.api.get_sums(), "a 1222");
}

#[test]
fn reload_may_add_a_column_and_needs_discard_to_change_the_table() {
    let mut daemon = TestDaemon::start(create_rated_case(AS_OF));
    send_rates(&daemon, "a 2, b 3");
    let response = daemon.reload("rate = 'int'", "fee = 'int', rate = 'int'", "");
    assert_response(response, 200, &["fee"]);
    let fees = "select.fees = 'sum(fee)'\nselect.total";
    assert_response(daemon.reload("select.total", fees, ""), 200, &[]);
    let row = "k,since,rate,fee,note\nb,2026-05-04T01:00:00Z,4,7,\n";
    post_csv(&daemon, "rates", row);
    daemon.restart();
    daemon.send_records("a 1, b 1, b 10 00:30:00");
    assert_eq!(daemon.get_sums(), "a null 2 | b 7 34");

    let response = daemon.reload(", note = 'string'", "", "");
    assert_response(response, 409, &["spec/rated", "`note: string`"]);
    assert_response(daemon.reload(AS_OF, "", ""), 409, &["as_of.valid_from"]);
    assert_response(daemon.reload(AS_OF, "", "discard=rated"), 200, &[]);
    daemon.send_records("a 1");
    assert_eq!(daemon.get_sums(), "a null 2 | b 7 34");
}

#[test]
fn file_provides_the_initial_rows_only_once() {
    let seed = format!(
        "[cells.seed]
        type = 'file_source'
        path = 'seed.csv'
        fields = {{ {RATE_FIELDS} }}
        route.Record = 'merged'
        [cells.merged]
        type = 'filter'
        where = 'true'
        route.Record = 'rated'\n"
    );
    let mut case = create_rated_case("").with_file("seed.csv", "k,since,rate,note\na,,1,\nb,,2,\n");
    case.spec = case
        .spec
        .replace("table = 'rates'", "table = 'merged'")
        .replace("'rated'\n        [cells.rated]", "'merged'\n[cells.rated]");
    case.spec += &seed;
    let mut daemon = TestDaemon::start(case);
    send_rates(&daemon, "a 5");
    daemon.restart();
    daemon.send_records("a 1, b 1");
    assert_eq!(daemon.get_sums(), "a 5 | b 2");
}

#[test]
fn erasure_removes_all_rows_of_a_key() {
    let case = create_rated_case(&format!("{AS_OF}\nunmatched = 'drop'"));
    let daemon = DaemonProcess::start(&case);
    send_rates(&daemon.api, &format!("{ERASED} 1, kept 3"));
    take_checkpoint(&daemon.api);
    send_rates(&daemon.api, &format!("{ERASED} 2 01:00:00"));
    let report = erase_value(&daemon.api, ERASED);
    assert_eq!(report["cells"]["rated"]["groups"], 1);
    assert_eq!(report["unsearchable"], serde_json::json!([]));
    drop(daemon);
    assert_no_file_has_erased_value(&case);

    let daemon = DaemonProcess::start(&case);
    daemon.api.send_records(&format!("{ERASED} 1, kept 1"));
    assert_eq!(daemon.api.get_sums(), "kept 3");
}

#[test]
fn checkpoint_stores_only_the_changed_rows() {
    let mut daemon = TestDaemon::start_with(create_rated_case(AS_OF), |settings, _| {
        settings.checkpoint_every = Duration::from_secs(3600);
    });
    let mut csv = String::from("k,since,rate,note\n");
    for index in 0..3000 {
        let since = format_time(index);
        writeln!(csv, "a,{since},{index},\n{index},{since},1,").unwrap();
    }
    post_csv(&daemon, "rates", &csv);
    assert!(take_checkpoint(&daemon) > 50_000);
    for rate in ["a 5000 01:00:00", "a 6000 02:00:00", "a 7000 01:00:00"] {
        send_rates(&daemon, rate);
        assert!(take_checkpoint(&daemon) < 500);
        daemon.restart();
    }
    daemon.send_records("a 1 00:30:00, a 1 01:30:00, a 1 02:30:00");
    assert_eq!(daemon.get_sums(), "a 15999");
}

#[test]
fn table_exceeds_the_memory_budget_and_does_not_store_unmatched_keys() {
    const KEY_COUNT: i64 = 70_000;
    let total = "[cells.sums]\ntype = 'aggregate'\nselect.total = 'sum(rate)'\n";
    let case = TestCase::new(live_join_spec(AS_OF, "sums") + total);
    let mut daemon = TestDaemon::start_with(case, |settings, _| {
        settings.options.memory = Arc::new(MemoryPool::new(1 << 20));
    });
    let mut csv = String::from("k,since,rate,note\n");
    for key in 0..KEY_COUNT {
        writeln!(csv, "{key},2026-01-01T00:00:00Z,{key},").unwrap();
    }
    post_csv(&daemon, "rates", &csv);
    daemon.send_records("1 1");
    take_checkpoint(&daemon);
    assert!(!list_files(&daemon.case.path("weir-state/files")).is_empty());

    // The key 2 is loaded from a file by its update, and the key 1 by the record before.
    daemon.send_records("1 1");
    take_checkpoint(&daemon);
    send_rates(&daemon, "1 1000000 09:00:00, 2 2000000 09:00:00");
    daemon.restart();
    let mut csv = String::from("k,ts,v\n1,2026-06-01T00:00:00Z,1\n2,2026-06-01T00:00:00Z,1\n");
    let keys = (1..4).chain((4..2 * KEY_COUNT).step_by(97));
    for key in keys.clone() {
        writeln!(csv, "{key},2026-02-01T00:00:00Z,1").unwrap();
    }
    post_csv(&daemon, "in", &csv);
    let expected_total = 3_000_002 + keys.filter(|&key| key < KEY_COUNT).sum::<i64>();
    assert_eq!(daemon.get_sums(), expected_total.to_string());
    let unmatched_key = (4..).step_by(97).find(|&key| key >= KEY_COUNT).unwrap();
    let report = erase_value(&daemon, &unmatched_key.to_string());
    assert_eq!(report["cells"]["rated"]["groups"], 0);
}

#[test]
fn spec_test_updates_the_table_between_records() {
    let mut case = create_rated_case("");
    case.spec += "[[tests]]
        name = 'updates'
        steps = [
            { send = 'rates', rows = [{ k = 'a', rate = 1 }] },
            { send = 'in', rows = [{ k = 'a', v = 2 }] },
            { send = 'rates', rows = [{ k = 'a', rate = 10 }] },
            { send = 'in', rows = [{ k = 'a', v = 3 }] },
            { release = 'sums' },
            { expect = 'sums', rows = [{ k = 'a', total = 32 }] },
        ]";
    let output = run_command(&mut case.weir_command(&["test", "spec.toml"]));
    assert_eq!(output.status, 0, "{}{}", output.stdout, output.stderr);
}

#[test]
fn live_table_cannot_be_refreshed() {
    let case = create_rated_case("refresh = '1m'");
    let output = run_command(&mut case.weir_command(&["check", "spec.toml"]));
    assert_mentions(&output.stderr, &["`rates` is live", "remove `refresh`"]);
}
