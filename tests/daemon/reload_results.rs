//! Reloads that change results, or add aggregate calls to them.

use std::process::Stdio;

use super::{
    ApiClient, ApiResponse, DaemonProcess, TestDaemon, assert_response, http_source_spec,
    sum_by_key_case,
};
use crate::support::{OUT, TestCase, assert_mentions};

/// These replace the key `order_by`.
const ADD_COUNT: &str = "select.n = 'count(*)'\norder_by";
const ADD_MEAN: &str = "select.mean = 'sum(v) / count(*)'\norder_by";
const PRICES: &str = "select.net = 'total * 2'\nselect.gross = 'net + 1'\n";

fn parse_notes(ApiResponse { status, body }: ApiResponse) -> Vec<String> {
    assert_eq!(status, 200, "{body}");
    serde_json::from_value(
        serde_json::from_str::<serde_json::Value>(&body).unwrap()["notes"].clone(),
    )
    .unwrap()
}

fn reload_notes(api: &ApiClient) -> Vec<String> {
    parse_notes(api.call("POST", "/v1/reload"))
}

#[test]
fn calls_of_different_ages_stay_apart_until_a_reset() {
    let mut daemon = TestDaemon::start(sum_by_key_case(""));
    daemon.send_records("a 10, a 10");
    assert_response(
        daemon.reload("order_by", ADD_COUNT, ""),
        200,
        &["counts from now on"],
    );
    daemon.send_records("a 10");
    daemon.call_json("POST", "sums/release");
    assert_response(
        daemon.reload("order_by", "limit = 9\norder_by", ""),
        200,
        &[],
    );
    daemon.restart();
    assert_response(
        daemon.reload("order_by", ADD_MEAN, ""),
        409,
        &["`count(*)` beside `sum(v)`"],
    );
    assert_response(
        daemon.reload("order_by", "having = 'n > 0'\norder_by", ""),
        409,
        &["`count(*)` is newer"],
    );

    daemon.call_json("POST", "sums/release?reset=true");
    daemon.send_records("a 10, a 20");
    assert_response(daemon.reload("order_by", ADD_MEAN, ""), 200, &[]);
    assert_eq!(
        daemon.call_json("GET", "sums/state")["rows"][0]["mean"].as_f64(),
        Some(15.0)
    );
}

#[test]
fn start_refuses_a_result_of_calls_of_different_ages() {
    let mut daemon = TestDaemon::start(sum_by_key_case(""));
    daemon.send_records("a 10");
    assert_response(daemon.reload("order_by", ADD_COUNT, ""), 200, &[]);
    daemon.case.spec = daemon.case.spec.replace("order_by", ADD_MEAN);
    assert_mentions(
        &daemon.try_restart(&[]).unwrap_err(),
        &["`count(*)` beside `sum(v)`"],
    );
    daemon.try_restart(&["sums"]).unwrap();
    daemon.send_records("a 4");
    daemon.restart();
    assert_eq!(
        daemon.call_json("GET", "sums/state")["rows"][0]["mean"].as_f64(),
        Some(4.0)
    );
}

#[test]
fn two_added_calls_have_the_same_age_only_if_no_record_came_between() {
    for (records_between, expected_status) in [(None, 200), (Some("a 1"), 409)] {
        let mut daemon = TestDaemon::start(sum_by_key_case(""));
        daemon.send_records("a 10");
        assert_response(daemon.reload("order_by", ADD_COUNT, ""), 200, &[]);
        if let Some(records) = records_between {
            daemon.send_records(records);
        }
        assert_response(
            daemon.reload("order_by", "select.top = 'max(v)'\norder_by", ""),
            200,
            &[],
        );
        daemon.send_records("a 2");
        assert_response(
            daemon.reload("order_by", "select.x = 'top * n'\norder_by", ""),
            expected_status,
            &[],
        );
    }
}

#[test]
fn reload_and_dry_run_list_each_changed_result() {
    let mut daemon = TestDaemon::start(sum_by_key_case(PRICES));
    daemon.send_records("a 10");
    for query in ["dry_run=true", ""] {
        let notes = parse_notes(daemon.reload("total * 2", "total * 3", query));
        assert_eq!(notes.len(), 2, "{notes:?}");
        assert_mentions(
            &notes[0],
            &["`spec/sums` changes the result `net` from `total * 2` to `total * 3`"],
        );
        assert_mentions(&notes[1], &["the result `gross`"]);
    }
    assert!(parse_notes(daemon.reload("sum(v)", "SUM( v )", "")).is_empty());
}

#[test]
fn reload_lists_a_result_that_is_both_renamed_and_changed() {
    let mut daemon = TestDaemon::start(sum_by_key_case(PRICES));
    daemon.send_records("a 10");
    let notes = parse_notes(daemon.reload("gross = 'net + 1'", "due = 'net + 2'", ""));
    assert_mentions(&notes.concat(), &["replaces `gross` with the result `due`"]);
}

#[test]
fn reload_lists_no_result_of_an_empty_cell() {
    let mut daemon = TestDaemon::start(sum_by_key_case(PRICES));
    assert!(parse_notes(daemon.reload("total * 2", "total * 3", "")).is_empty());
}

#[test]
fn reload_lists_a_changed_map_downstream_of_an_aggregate() {
    let map = "route.AggregationResult = 'bill'\n[cells.bill]\ntype = 'map'\nset.due = 'total * 2'\nroute.Record = 'out'";
    let mut daemon = TestDaemon::start(sum_by_key_case(&format!("{map}{OUT}")));
    daemon.send_records("a 10");
    let notes = parse_notes(daemon.reload("total * 2", "total * 3", ""));
    assert_mentions(&notes.concat(), &["`spec/bill` changes the result `due`"]);
}

#[test]
fn reload_lists_the_result_of_a_changed_lua_script() {
    let script = "function total(s) return s:map(function(r) return r.v end):reduce(math.sum):map(function(v) return v * 2 end) end";
    let cell = "[cells.sums]\ntype = 'lua'\nscript = 'total.lua'\nfunction = 'total'";
    let daemon = TestDaemon::start(
        TestCase::new(http_source_spec("'sums'") + cell).with_file("total.lua", script),
    );
    daemon.send_records("a 10");
    assert!(reload_notes(&daemon).is_empty());
    std::fs::write(daemon.case.path("total.lua"), script.replace("* 2", "* 3")).unwrap();
    assert_mentions(
        &reload_notes(&daemon).concat(),
        &["changes the result `value`"],
    );
}

#[test]
fn start_logs_each_changed_result() {
    let case = sum_by_key_case("select.due = 'total * ${price}'");
    DaemonProcess::spawn(&mut DaemonProcess::serve_command(&case, &["-p", "price=2"]))
        .unwrap()
        .api
        .send_records("a 10");
    let mut command = case.weir_command(&[
        "serve",
        "spec.toml",
        "--listen",
        "127.0.0.1:0",
        "-p",
        "price=3",
    ]);
    command.envs(super::get_store_url(&case).map(|url| ("WEIR_STORE", url)));
    let mut daemon = DaemonProcess::spawn(command.stderr(Stdio::piped())).unwrap();
    let stderr = daemon.child.stderr.take().unwrap();
    drop(daemon);
    let log = std::io::read_to_string(stderr).unwrap();
    assert_mentions(
        &log,
        &["changes the result `due` from `total * 2` to `total * 3`"],
    );
}

#[test]
fn map_downstream_cannot_combine_calls_of_different_ages() {
    let map = "route.AggregationResult = 'bill'\n[cells.bill]\ntype = 'map'\nset.due = 'total * 2'\nroute.Record = 'out'";
    let mut daemon = TestDaemon::start(sum_by_key_case(&format!("{map}{OUT}")));
    daemon.send_records("a 10");
    assert_response(daemon.reload("order_by", ADD_COUNT, ""), 200, &[]);
    assert_response(
        daemon.reload("total * 2", "total / n", ""),
        409,
        &["`due` of `bill` combines `total` and `n`"],
    );
    daemon.call_json("POST", "sums/reset");
    assert_response(daemon.reload("total * 2", "total / n", ""), 200, &[]);
}
