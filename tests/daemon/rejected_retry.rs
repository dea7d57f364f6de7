//! `weir rejected --retry`.

use std::collections::BTreeMap;

use proptest::prelude::*;
use serde_json::{Value, json};
use weir_core::state::StoredBatch;
use weir_core::{ColumnBuilder, Type, rejected_fields};
use weir_store::{EncodedBatch, RowQueue};

use super::live_tables::{create_rated_case, live_join_spec, send_rates};
use super::state_files::open_system;
use super::{
    ApiClient, JSON_LINES_HEADER, SUMS, TOKEN, TestDaemon, assert_response, http_source_spec,
    wait_until,
};
use crate::support::{OUT, TestCase, assert_mentions, run_command, seeded_config};

const REJECT: &str = "unmatched = 'reject'";
const REJECTED_PATH: &str = "/v1/systems/spec/rejected";
const RETRY_PATH: &str = "/v1/systems/spec/rejected/retry";

/// Retries the rows that `query` selects. Returns `retried`, `rejected` and `skipped`.
#[track_caller]
fn retry_rows(api: &ApiClient, query: &str) -> [u64; 3] {
    let response = api.call_json("POST", &format!("{RETRY_PATH}?{query}"));
    ["retried", "rejected", "skipped"].map(|name| response[name].as_u64().unwrap())
}

fn get_rejected_rows(api: &ApiClient) -> Vec<Value> {
    let mut response = api.call_json("GET", REJECTED_PATH);
    serde_json::from_value(response["rows"].take()).unwrap()
}

#[track_caller]
fn assert_counts_balance(api: &ApiClient) {
    for cell in api.get_status()["cells"].as_array().unwrap() {
        let get_count = |name: &str| cell["records"][name].as_u64().unwrap();
        let outcomes = ["passed", "absorbed", "filtered", "duplicates", "rejected"];
        let outcome_count: u64 = outcomes.map(get_count).iter().sum();
        assert_eq!(get_count("received"), outcome_count, "{cell}");
    }
}

#[derive(Clone, Debug)]
enum Step {
    Rate(u8),
    /// The key and the value of each record.
    Records(Vec<(u8, i64)>),
    Retry,
    Restart,
}

fn generate_step() -> impl Strategy<Value = Step> {
    prop_oneof![
        2 => (0..6_u8).prop_map(Step::Rate),
        4 => prop::collection::vec((0..6_u8, 1..1000_i64), 1..6).prop_map(Step::Records),
        3 => Just(Step::Retry),
        1 => Just(Step::Restart),
    ]
}

proptest! {
    #![proptest_config(seeded_config(8))]

    #[test]
    fn each_record_is_in_the_totals_or_stored_exactly_once(
        steps in prop::collection::vec(generate_step(), 10..25),
    ) {
        let mut daemon = TestDaemon::start(create_rated_case(REJECT));
        let mut rates = BTreeMap::new();
        let mut totals = BTreeMap::new();
        let mut stored: Vec<(u8, i64)> = Vec::new();
        for (index, step) in (1_i64..).zip(steps) {
            let mut arriving = Vec::new();
            match &step {
                Step::Rate(key) => {
                    rates.insert(*key, index);
                    send_rates(&daemon, &format!("{key} {index}"));
                }
                Step::Records(records) => {
                    let texts: Vec<_> = records.iter().map(|(k, v)| format!("{k} {v}")).collect();
                    daemon.send_records(&texts.join(","));
                    arriving.clone_from(records);
                }
                Step::Retry => arriving = std::mem::take(&mut stored),
                Step::Restart => daemon.restart(),
            }
            for &(key, value) in &arriving {
                match rates.get(&key) {
                    Some(rate) => *totals.entry(key).or_insert(0) += value * rate,
                    None => stored.push((key, value)),
                }
            }
            if matches!(step, Step::Retry) {
                let expected_counts = [arriving.len() as u64, stored.len() as u64, 0];
                prop_assert_eq!(retry_rows(&daemon, ""), expected_counts);
                prop_assert_eq!(&daemon.get_status()["rejected_rows"], stored.len());
            }
        }
        let sums: Vec<_> = totals.iter().map(|(key, total)| format!("{key} {total}")).collect();
        prop_assert_eq!(daemon.get_sums(), sums.join(" | "));
        let rows = get_rejected_rows(&daemon);
        prop_assert_eq!(rows.len(), stored.len());
        for (row, (key, value)) in rows.iter().zip(stored) {
            let expected_end = format!("\"k\":\"{key}\",\"v\":{value}}}");
            let record = row["record"].as_str().unwrap();
            prop_assert!(record.ends_with(&expected_end), "{}", record);
        }
        assert_counts_balance(&daemon);
    }
}

#[test]
fn row_that_fails_again_is_unchanged_and_a_repeated_key_has_no_effect() {
    let mut daemon = TestDaemon::start(create_rated_case(REJECT));
    daemon.send_records("a 1, b 2, a 4");
    let rows = get_rejected_rows(&daemon);
    assert_eq!(rows[1]["origin"], "in, record 2");
    assert_eq!(rows[1].as_object().unwrap().len(), 5);
    send_rates(&daemon, "a 10");
    let response = daemon.post_with_key(RETRY_PATH, "first", "");
    assert_mentions(&response.body, &["\"retried\":3,\"rejected\":1"]);
    assert_eq!(get_rejected_rows(&daemon), rows[1..2]);

    send_rates(&daemon, "b 100");
    daemon.restart();
    assert_eq!(daemon.post_with_key(RETRY_PATH, "first", ""), response);
    assert_eq!(daemon.get_sums(), "a 50");
    let narrowed = format!("{RETRY_PATH}?cell=rated");
    assert_response(daemon.post_with_key(&narrowed, "first", ""), 422, &[]);
}

#[test]
fn command_narrows_the_retry_by_cell_and_reason() {
    let mut case = create_rated_case(REJECT);
    case.spec += "where = '10 / v > 0'";
    let mut daemon = TestDaemon::start(case);
    send_rates(&daemon, "a 1");
    daemon.send_records("a 0, b 2, b 0");
    send_rates(&daemon, "b 3");
    assert_eq!(retry_rows(&daemon, "cell=rated&reason=late"), [0, 0, 0]);
    assert_response(daemon.reload("10 / v > 0", "10 / v > -1", ""), 200, &[]);
    let arguments = ["rejected", "spec", "--retry", "--reason", "unmatched"];
    let output = run_command(
        daemon
            .case
            .weir_command(&arguments)
            .env("WEIR_TOKEN", TOKEN),
    );
    assert_eq!(output.stderr, "2 rows retried, 1 rejected again\n");

    assert_response(daemon.reload("10 / v > -1", "true", ""), 200, &[]);
    assert_eq!(retry_rows(&daemon, "cell=sums"), [2, 0, 0]);
    assert_eq!(daemon.get_sums(), "a 0 | b 6");
    for (query, status) in [("cell=sum", 404), ("reason=unmached", 400)] {
        let response = daemon.call("POST", &format!("{RETRY_PATH}?{query}"));
        assert_response(response, status, &["did you mean"]);
    }
}

#[test]
fn values_of_every_type_are_retried_exactly() {
    let fields = "v = 'decimal(30,6)', real = 'float', flag = 'bool', tags = 'json', n = 'int'";
    let spec = live_join_spec(REJECT, "out").replacen("v = 'int'", fields, 1) + OUT;
    let mut daemon = TestDaemon::start(TestCase::new(spec));
    let records = concat!(
        r#"{"ts":"1969-12-31T23:59:59.000001Z","k":"a","v":123456789012345678901234.000001,"#,
        r#""real":1.2345678901234567e-300,"flag":true,"tags":{"x":["é\n\"",1.10]},"#,
        r#""n":-9223372036854775808}"#,
        "\n",
        r#"{"k":"a","tags":"text"}"#,
    );
    for _ in 0..2 {
        let headers = [JSON_LINES_HEADER];
        let response = daemon.try_call("POST", "in/records", &headers, records.as_bytes());
        assert_response(response.unwrap(), 200, &[]);
        send_rates(&daemon, "a 1");
    }
    assert_eq!(retry_rows(&daemon, ""), [2, 0, 0]);
    daemon.stop();
    let output = daemon.case.read_text("out.jsonl");
    let lines: Vec<_> = output.lines().collect();
    assert_eq!(lines.len(), 4);
    assert_eq!(lines[..2], lines[2..]);
}

#[test]
fn rows_without_the_current_fields_stay_stored() {
    let mut daemon = TestDaemon::start(create_rated_case(REJECT));
    daemon.send_records("a 3");
    send_rates(&daemon, "a 2");
    let added = "v = 'int', region = 'string'";
    assert_response(daemon.reload("v = 'int'", added, ""), 200, &[]);
    let response = daemon.call("POST", RETRY_PATH);
    assert_response(response, 200, &["\"skipped\":1", "do not have the fields"]);

    assert_response(daemon.reload(added, "v = 'int'", ""), 200, &[]);
    assert_response(daemon.reload("ts = 'timestamp', ", "", ""), 200, &[]);
    assert_eq!(retry_rows(&daemon, ""), [1, 0, 0]);
    assert_eq!(daemon.get_sums(), "a 6");
}

#[test]
fn undecoded_rows_table_rows_and_failed_groups_stay_stored() {
    let spec = "
        [cells.backlog]
        type = 'file_source'
        path = 'backlog.csv'
        fields = { k = 'string', ts = 'timestamp' }
        route.Record = 'joined'
        [cells.starts]
        type = 'file_source'
        path = 'starts.csv'
        fields = { k = 'string', ts = 'timestamp' }
        route.Record = 'joined'
        [cells.joined]
        type = 'join'
        table = 'starts'
        on = ['k']
        as_of = { time = 'ts', valid_from = 'ts' }
        route.Record = 'keys'
        [cells.keys]
        type = 'map'
        keep = ['k']
        route.Record = 'sums'
        [cells.sums]
        type = 'aggregate'
        group_by = ['k']
        select.number = 'cast(min(k) as int)'\n";
    let case = TestCase::new(spec.to_owned() + &http_source_spec("'out'") + OUT)
        .with_file("backlog.csv", "k,ts\na,2026-01-01T00:00:00Z\nb,never\n")
        .with_file("starts.csv", "k,ts\na,\n");
    let daemon = TestDaemon::start(case);
    daemon.call_json("POST", "sums/release?reset=true");
    let rows = get_rejected_rows(&daemon);
    let response = daemon.call_json("POST", RETRY_PATH);
    assert_eq!(
        (&response["retried"], &response["skipped"]),
        (&json!(0), &json!(3))
    );
    let causes = ["the source rejected", "rows of a table", "failed groups"];
    assert_mentions(&response.to_string(), &causes);
    assert_eq!(get_rejected_rows(&daemon), rows);
}

#[test]
fn results_are_retried_only_if_no_later_release_replaces_them() {
    let totals = "[cells.totals]
        type = 'aggregate'
        group_by = ['k']
        select.v = 'sum(v)'
        route.AggregationResult = 'rated'";
    let mut case = create_rated_case(REJECT);
    case.spec = case.spec.replacen("'rated'", "'totals'", 1) + totals;
    let daemon = TestDaemon::start(case);
    daemon.send_records("a 1");
    daemon.call_json("POST", "totals/release");
    daemon.send_records("a 2");
    daemon.call_json("POST", "totals/release?reset=true");
    send_rates(&daemon, "a 10");
    assert_eq!(retry_rows(&daemon, ""), [1, 0, 1]);
    assert_eq!(daemon.get_sums(), "a 30");
}

#[test]
fn retried_records_reach_open_windows_and_do_not_hold_back_the_watermark() {
    let window = "[cells.hours]
        type = 'window'
        time = 'ts'
        size = '1h'
        wait = '0s'
        idle = '30d'
        select.total = 'sum(v)'
        route.AggregationResult = 'out'";
    let case = TestCase::new(live_join_spec(REJECT, "hours") + window + OUT);
    let mut daemon = TestDaemon::start(case);
    send_rates(&daemon, "a 1");
    daemon.send_records("b 1 09:30:00, b 2 10:10:00, a 4 10:20:00");
    send_rates(&daemon, "b 1");
    assert_eq!(retry_rows(&daemon, ""), [2, 1, 0]);
    assert_eq!(get_rejected_rows(&daemon)[0]["reason"], "late");
    daemon.send_records("a 8 11:00:00");
    assert_eq!(daemon.stop_and_read_output(), "10:00:00 11:00:00 6");
}

#[test]
fn row_that_makes_a_cell_panic_leaves_all_rows_stored() {
    let spec = live_join_spec(REJECT, "trail") + "[cells.trail]\ntype = 'trail'";
    let daemon = TestDaemon::start(TestCase {
        registry: crate::typed::registry,
        ..TestCase::new(spec)
    });
    daemon.send_records("a 1, a -1");
    send_rates(&daemon, "a 1");
    let response = daemon.call("POST", RETRY_PATH);
    assert_response(response, 409, &["panicked", "no row was retried"]);
    assert_eq!(get_rejected_rows(&daemon).len(), 2);
    assert_eq!(daemon.call_rows("GET", "trail/state"), "");
}

#[test]
fn refused_results_are_retried_only_if_their_sink_is_named() {
    let sink = "route.AggregationResult = 'out'
        [cells.out]
        type = 'sql_sink'
        url = 'sqlite:bills.db'
        table = 'bills'";
    let case = TestCase::new(http_source_spec("'sums'") + SUMS + sink);
    let database = rusqlite::Connection::open(case.path("bills.db")).unwrap();
    let schema = "CREATE TABLE bills (k text, total integer);
                  CREATE UNIQUE INDEX one_bill ON bills (k);
                  INSERT INTO bills VALUES ('a', 1)";
    database.execute_batch(schema).unwrap();
    let daemon = TestDaemon::start(case);
    daemon.send_records("a 2");
    daemon.call_json("POST", "sums/release?reset=true");
    wait_until(|| get_rejected_rows(&daemon).len() == 1);
    database.execute_batch("DROP INDEX one_bill").unwrap();

    assert_eq!(retry_rows(&daemon, ""), [0, 0, 1]);
    assert_eq!(retry_rows(&daemon, "cell=out"), [1, 0, 0]);
    let select = "SELECT sum(total) FROM bills";
    wait_until(|| database.query_row(select, [], |row| row.get(0)) == Ok(3));
}

#[test]
fn format_1_rows_in_sqlite_are_retried_if_they_came_from_a_source() {
    let mut daemon = TestDaemon::start(create_rated_case(REJECT));
    send_rates(&daemon, "a 2");
    daemon.stop();
    let record = r#"{"ts":null,"k":"a","v":3}"#;
    let columns = [
        ["rated"; 2],
        ["malformed"; 2],
        ["the table has no row for `a`"; 2],
        ["in, record 1", "release 1 of `totals`"],
        [record; 2],
    ];
    let build_column =
        |texts: [&str; 2]| ColumnBuilder::collect(Type::String, texts.map(weir_core::Value::Text));
    let batch = StoredBatch {
        fields: rejected_fields(),
        columns: columns.map(build_column).into(),
        row_count: 2,
    };
    open_system(&daemon.case.path("weir-state"), None)
        .commit(|commit| commit.append_batch(&RowQueue::Rejected, EncodedBatch::encode(&batch)?))
        .unwrap();
    daemon.restart();
    assert_eq!(retry_rows(&daemon, ""), [1, 0, 1]);
    assert_eq!(daemon.get_sums(), "a 6");
}
