//! `weir erase`.

use std::path::PathBuf;

use serde_json::{Value, json};

use super::{
    ApiClient, ApiResponse, DaemonProcess, SUMS, TOKEN, TestDaemon, assert_response,
    http_source_spec, list_files, sum_by_key_case, wait_until,
};
use crate::support::{OUT, TestCase, assert_mentions, run_command};

pub const ERASED: &str = "erased-customer";
pub const ERASE_PATH: &str = "/v1/systems/spec/erase";

fn try_erase(api: &ApiClient, key: Value) -> ApiResponse {
    let body = json!({ "key": key }).to_string();
    api.try_call("POST", ERASE_PATH, &[], body.as_bytes())
        .unwrap()
}

#[track_caller]
pub fn erase_value(api: &ApiClient, value: &str) -> Value {
    let response = try_erase(api, json!({ "k": value }));
    assert_eq!(response.status, 200, "{}", response.body);
    serde_json::from_str(&response.body).unwrap()
}

#[track_caller]
pub fn assert_no_file_has_erased_value(case: &TestCase) {
    let has_value = |path: &PathBuf| {
        String::from_utf8_lossy(&std::fs::read(path).unwrap_or_default()).contains(ERASED)
    };
    let mut paths = list_files(&case.path("weir-state"));
    paths.retain(has_value);
    assert_eq!(paths, [] as [PathBuf; 0]);
}

#[test]
fn groups_releases_rejected_rows_and_the_log_lose_the_value() {
    let case = sum_by_key_case("where = '10 / v > 0'\nhaving = 'total > 1'");
    let daemon = DaemonProcess::start(&case);
    let records = format!("{ERASED} 5, kept 7, small 1, {ERASED} 0, kept 0");
    daemon.api.send_records(&records);
    daemon.api.call_json("POST", "sums/release?reset=true");
    daemon.api.send_records(&records);

    let counts = json!({ "groups": 1, "released_rows": 2, "rejected_rows": 2 });
    let expected = json!({ "cells": { "sums": counts }, "unsearchable": [] });
    assert_eq!(erase_value(&daemon.api, ERASED), expected);
    drop(daemon);
    assert_no_file_has_erased_value(&case);

    let daemon = DaemonProcess::start(&case);
    assert_eq!(daemon.api.get_sums(), "kept 7");
    assert_eq!(daemon.api.call_json("GET", "sums/releases/1")["groups"], 2);
    assert_eq!(
        daemon.api.call_rows("GET", "sums/releases/1"),
        "kept 7 | small 1"
    );
    assert_eq!(daemon.api.get_status()["rejected_rows"], 2);
    daemon.api.send_records(&format!("{ERASED} 2"));
    assert_eq!(daemon.api.get_sums(), format!("{ERASED} 2 | kept 7"));
}

#[test]
fn every_keyed_cell_type_loses_the_value() {
    let cells = "
        [cells.unique]
        type = 'dedupe'
        by = ['v', 'k']
        ttl = '1h'
        route.Record = ['growth', 'history', 'minutes']
        [cells.growth]
        type = 'delta'
        by = ['k']
        set.growth = 'v'
        route.Record = 'sums'
        [cells.history]
        type = 'rollup'
        time = 'ts'
        every = ['hour', 'day']
        group_by = ['k']
        select.total = 'sum(v)'
        [cells.minutes]
        type = 'window'
        time = 'ts'
        size = '1m'
        wait = '1h'
        group_by = ['k']
        select.total = 'sum(v)'
        [cells.downstream]
        type = 'aggregate'
        group_by = ['k']
        select.total = 'sum(total)'
    ";
    let spec =
        http_source_spec("'unique'") + cells + SUMS + "route.AggregationResult = 'downstream'";
    let mut daemon = TestDaemon::start(TestCase::new(spec));
    daemon.send_records(&format!("{ERASED} 1, {ERASED} 2, kept 4"));
    daemon.call_json("POST", "sums/release");

    let response = erase_value(&daemon, ERASED);
    assert_eq!(response["unsearchable"], json!([]));
    let get_count = |cell: &str| response["cells"][cell]["groups"].as_u64().unwrap();
    assert_eq!(
        ["unique", "growth", "sums", "minutes", "downstream"].map(get_count),
        [2, 1, 1, 1, 1]
    );
    assert!(get_count("history") > 0);
    assert_no_file_has_erased_value(&daemon.case);
    daemon.restart();
    for cell in ["sums", "history", "minutes", "downstream"] {
        let rows = daemon.call_rows("GET", &format!("{cell}/state"));
        assert!(
            rows.contains("kept 4") && !rows.contains(ERASED),
            "{cell}: {rows}"
        );
    }
}

#[test]
fn cells_that_may_hold_the_value_outside_their_key_are_named_and_unchanged() {
    let cells = "
        [cells.rename]
        type = 'map'
        set.tenant = 'upper(k)'
        route.Record = 'by_tenant'
        [cells.by_tenant]
        type = 'aggregate'
        group_by = ['tenant']
        select.total = 'sum(v)'
        [cells.latest]
        type = 'aggregate'
        select.total = 'sum(v)'
        select.k = 'max(k)'
        [cells.overall]
        type = 'aggregate'
        select.total = 'sum(v)'
    ";
    let spec = http_source_spec("['rename', 'latest', 'overall']") + cells;
    let daemon = TestDaemon::start(TestCase::new(spec));
    daemon.send_records("z 1, a 2");
    daemon.call_json("POST", "latest/reset");

    let expected = json!({ "cells": {}, "unsearchable": ["by_tenant", "latest"] });
    assert_eq!(erase_value(&daemon, "z"), expected);
    assert_eq!(daemon.call_rows("GET", "latest/releases/1"), "3 z");
    assert_eq!(daemon.call_rows("GET", "overall/state"), "3");
}

#[test]
fn the_condition_of_a_past_release_loses_the_value() {
    let daemon = TestDaemon::start(sum_by_key_case(""));
    daemon.send_records(&format!("{ERASED} 1, kept 2"));
    for value in [ERASED, "kept"] {
        daemon.call_json(
            "POST",
            &format!("sums/release?reset=true&where=k = '{value}'"),
        );
    }

    erase_value(&daemon, ERASED);
    assert_no_file_has_erased_value(&daemon.case);
    let releases = daemon.call("GET", "sums/releases").body;
    assert_mentions(&releases, &["(erased)", "k = 'kept'"]);
}

#[test]
fn archived_rejected_rows_lose_the_value() {
    let daemon = TestDaemon::start_with(sum_by_key_case("where = '10 / v > 0'"), |settings, _| {
        settings.budgets.rejected = 1
    });
    daemon.send_records(&format!("{ERASED} 0, kept 0"));
    wait_until(|| daemon.get_status()["rejected_files"].is_string());

    assert_eq!(
        erase_value(&daemon, ERASED)["cells"]["sums"]["rejected_rows"],
        1
    );
    assert_no_file_has_erased_value(&daemon.case);
    let archive = list_files(&daemon.case.path("weir-state/rejected"));
    let rows = daemon.case.read_rows(archive[0].to_str().unwrap());
    assert_eq!(rows.len(), 1);
    assert_mentions(&rows[0].to_string(), &["kept"]);
}

#[test]
fn an_idempotency_key_with_the_value_is_hashed_and_still_deduplicates() {
    let daemon = TestDaemon::start(sum_by_key_case(""));
    let send_once = || daemon.post_with_key("in/records", &format!("{ERASED}-1"), "kept 1");
    assert_response(send_once(), 200, &[]);

    erase_value(&daemon, ERASED);
    assert_no_file_has_erased_value(&daemon.case);
    assert_response(send_once(), 200, &[]);
    assert_eq!(daemon.get_sums(), "kept 1");
}

#[test]
fn undelivered_rows_with_the_value_refuse_the_erasure_until_they_are_delivered() {
    let case = sum_by_key_case(&format!("route.AggregationResult = 'out'\n{OUT}"));
    let mut daemon = TestDaemon::start(case);
    let sink_path = daemon.case.path("out.jsonl");
    std::fs::remove_file(&sink_path).unwrap();
    std::fs::create_dir(&sink_path).unwrap();
    daemon.send_records(&format!("{ERASED} 1, kept 2"));
    daemon.call_json("POST", "sums/release");

    let erase = |api: &ApiClient| try_erase(api, json!({ "k": ERASED }));
    assert_response(erase(&daemon), 409, &["`out`", "nothing was erased"]);
    assert_eq!(daemon.get_sums(), format!("{ERASED} 1 | kept 2"));
    erase_value(&daemon, "another-customer");

    std::fs::remove_dir(&sink_path).unwrap();
    wait_until(|| erase(&daemon).status == 200);
    assert_no_file_has_erased_value(&daemon.case);
    assert_eq!(
        daemon.stop_and_read_output(),
        format!("{ERASED} 1 | kept 2")
    );
}

#[test]
fn invalid_or_unauthorized_requests_have_no_effect() {
    let daemon = TestDaemon::start(sum_by_key_case(""));
    daemon.send_records("a 1");
    for key in [
        json!({}),
        json!({ "k": "a", "v": 1 }),
        json!({ "k": null }),
        json!({ "v": 1.5 }),
    ] {
        assert_response(try_erase(&daemon, key), 400, &["one field"]);
    }
    assert_response(try_erase(&daemon, json!({ "kk": "a" })), 400, &["`kk`"]);
    assert_response(try_erase(&daemon, json!({ "k": "" })), 400, &["empty"]);
    for token in ["Bearer read-token", "Bearer ingest-token"] {
        let headers = [("Authorization", token)];
        let response = daemon.try_call("POST", ERASE_PATH, &headers, br#"{"key":{"k":"a"}}"#);
        assert_eq!(response.unwrap().status, 403);
    }
    assert_eq!(daemon.get_sums(), "a 1");
}

#[test]
fn the_command_prints_counts_and_the_daemon_logs_no_value() {
    let case = sum_by_key_case("");
    let mut serve = case.weir_command(&[
        "serve",
        "spec.toml",
        "--listen",
        "127.0.0.1:0",
        "--log",
        "trace",
    ]);
    let log_file = std::fs::File::create(case.path("log.txt")).unwrap();
    let daemon = DaemonProcess::spawn(serve.env("WEIR_TOKEN", TOKEN).stderr(log_file)).unwrap();
    daemon.api.send_records(&format!("{ERASED} 1, kept 2"));

    let key = format!("k={ERASED}");
    let mut erase = case.weir_command(&["erase", "spec", "--key", &key, "--url", &daemon.api.url]);
    let output = run_command(erase.env("WEIR_TOKEN", TOKEN));
    assert_eq!(output.status, 0, "{}", output.stderr);
    assert_mentions(&output.stdout, &["sums", "released rows"]);
    assert_eq!(daemon.api.get_sums(), "kept 2");
    let log = case.read_text("log.txt");
    assert!(
        log.contains("erased a value of `k`") && !log.contains(ERASED),
        "{log}"
    );
}

#[test]
fn a_spec_test_can_erase_a_key() {
    let case = sum_by_key_case(
        r#"
        [[tests]]
        name = "erase"
        steps = [
            { send = "in", rows = "ts,k,v\n,a,1\n,b,2" },
            { erase = { k = "a" } },
            { restart = true },
            { state = "sums", rows = "k,total\nb,2" },
        ]"#,
    );
    let output = run_command(&mut case.weir_command(&["test", "spec.toml"]));
    assert_eq!(output.status, 0, "{}{}", output.stdout, output.stderr);
}

#[test]
fn a_past_release_that_was_not_grouped_by_the_field_keeps_its_rows() {
    let old_results = "select.k = 'max(k)'";
    let sums = format!("[cells.sums]\ntype = 'aggregate'\n{old_results}\nselect.total = 'sum(v)'");
    let mut daemon = TestDaemon::start(TestCase::new(http_source_spec("'sums'") + &sums));
    daemon.send_records(&format!("a 5, {ERASED} 1"));
    let released = daemon.call_rows("POST", "sums/release?reset=true");
    assert_eq!(
        daemon.reload(old_results, "group_by = ['k']", "").status,
        200
    );

    let report = erase_value(&daemon, ERASED);
    assert_eq!(report["unsearchable"], json!(["sums"]));
    assert_eq!(daemon.call_rows("GET", "sums/releases/1"), released);
}
