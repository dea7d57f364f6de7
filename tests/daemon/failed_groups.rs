//! How the callers of a daemon learn of a group whose result cannot be computed.

use serde_json::Value;

use super::{TOKEN, TestDaemon, assert_response, http_source_spec, sum_by_key_case};
use crate::support::{
    CommandOutput, OUT, REJECTS, TestCase, assert_mentions, run_command, summarize_rows,
};

/// The total of `a` does not fit an int.
const OVERFLOWING: &str = "a 9000000000000000000, a 9000000000000000000, b 1";
const NARROW: &str = "select.narrow = 'cast(total as int)'\n";

fn start_with_failed_group(keys: &str) -> TestDaemon {
    let daemon = TestDaemon::start(sum_by_key_case(&format!("{NARROW}{keys}")));
    daemon.send_records(OVERFLOWING);
    daemon
}

/// Asserts that `answer` has `expected_rows`, and reports the group `a` with its total.
#[track_caller]
fn assert_reports_failed_group(answer: &Value, expected_rows: &str) {
    assert_eq!(
        summarize_rows(answer["rows"].as_array().unwrap()),
        expected_rows
    );
    assert_eq!(answer["rejected"], 1);
    assert_mentions(
        &summarize_rows(answer["rejected_rows"].as_array().unwrap()),
        &["k = `a`", "18000000000000000000"],
    );
}

#[test]
fn a_query_returns_the_other_groups_and_reports_the_failed_one() {
    let daemon = start_with_failed_group("");
    assert_reports_failed_group(&daemon.call_json("GET", "sums/state"), "b 1 1");
    assert_eq!(
        daemon
            .send_request("GET", "sums/state?format=csv", &[], b"")
            .unwrap()
            .headers()["Weir-Rejected"],
        "1"
    );
    assert_eq!(daemon.call_rows("GET", "/v1/systems/spec/rejected"), "");
}

#[test]
fn a_query_does_not_report_a_failed_group_that_its_condition_excludes() {
    let daemon = start_with_failed_group("");
    assert_eq!(
        daemon
            .call_json("GET", "sums/state?where=k > 'a'")
            .get("rejected"),
        None
    );
    assert_reports_failed_group(
        &daemon.call_json("GET", "sums/state?where=narrow > 0"),
        "b 1 1",
    );
}

#[test]
fn a_group_recovers_when_later_records_make_its_result_computable() {
    let daemon = start_with_failed_group("");
    assert_reports_failed_group(&daemon.call_json("POST", "sums/release"), "b 1 1");
    daemon.send_records("a -9000000000000000000");
    assert_eq!(
        daemon.call_rows("POST", "sums/release"),
        "a 9000000000000000000 9000000000000000000 | b 1 1"
    );
}

#[test]
fn a_release_with_reset_keeps_the_totals_of_a_failed_group() {
    for keys in ["", "having = 'total > 0'"] {
        let mut daemon = start_with_failed_group(keys);
        // The second request repeats the first.
        for _ in 0..2 {
            let headers = [("Idempotency-Key", "close")];
            let response = daemon
                .try_call("POST", "sums/release?reset=true", &headers, b"")
                .unwrap();
            assert_reports_failed_group(&serde_json::from_str(&response.body).unwrap(), "b 1 1");
            daemon.restart();
        }
        assert_eq!(
            daemon.call_json("GET", "sums/state"),
            serde_json::json!({ "rows": [] })
        );
        let past_release = daemon.call_json("GET", "sums/releases/1");
        assert_eq!(
            (&past_release["groups"], &past_release["rejected"]),
            (&2.into(), &1.into())
        );
        assert_response(
            daemon.call("GET", "sums/releases/1?format=csv"),
            200,
            &["a,18000000000000000000,\n", "b,1,1\n"],
        );
        let stored = daemon.call_rows("GET", "/v1/systems/spec/rejected");
        assert_mentions(
            &stored,
            &[
                "k = `a`",
                "release 1 of `sums`",
                r#""total":18000000000000000000"#,
            ],
        );
        assert!(!stored.contains(" | "));
    }
}

#[test]
fn a_reset_keeps_the_cause_of_a_null_result() {
    let daemon = start_with_failed_group("");
    daemon.call_json("POST", "sums/reset");
    assert_eq!(daemon.call_json("GET", "sums/releases/1")["rejected"], 1);
    assert_response(
        daemon.call("GET", "sums/releases/1?format=csv"),
        200,
        &["a,18000000000000000000,\nb,1,1"],
    );
}

#[test]
fn a_timer_releases_the_other_groups_and_routes_the_failed_one() {
    let timer = "[cells.tick]\ntype = 'timer'\nevery = '1h'\nroute = { AggregationRelease = 'sums', AggregationReset = 'sums' }";
    let routes = "route = { AggregationResult = 'out', Rejected = 'rejects' }";
    let mut daemon = start_with_failed_group(&format!("{routes}\n{OUT}{REJECTS}{timer}"));
    daemon.set_clock("13:00:00");
    assert_eq!(daemon.get_sums(), "");
    assert_eq!(daemon.stop_and_read_output(), "b 1 1");
    assert_mentions(
        &daemon.case.read_text("rejects.jsonl"),
        &["k = `a`", "18000000000000000000"],
    );
}

#[test]
fn a_window_closes_for_the_other_keys_and_the_system_stays_up() {
    let window = "[cells.w]\ntype = 'window'\ntime = 'ts'\nsize = '1m'\nwait = '0s'\ngroup_by = ['k']\n\
                  select.n = 'cast(sum(v) as int)'\nroute.AggregationResult = 'out'";
    let mut daemon = TestDaemon::start(TestCase::new(http_source_spec("'w'") + window + OUT));
    daemon.send_records(OVERFLOWING);
    assert_reports_failed_group(
        &daemon.call_json("GET", "w/state"),
        "2026-05-04T10:00:00Z 2026-05-04T10:01:00Z b 1",
    );
    daemon.send_records("a 1 10:01:00");
    assert_eq!(daemon.call_rows("GET", "w/state"), "10:01:00 10:02:00 a 1");
    assert_mentions(
        &daemon.call_rows("GET", "/v1/systems/spec/rejected"),
        &["k = `a`", r#""sum(v)":18000000000000000000"#],
    );
    assert_eq!(daemon.get_status()["failures"], 0);
    assert_eq!(daemon.stop_and_read_output(), "10:00:00 10:01:00 b 1");
}

#[test]
fn a_rollup_reports_a_failed_bucket_that_is_in_its_table() {
    let rollup = "[cells.r]\ntype = 'rollup'\ntime = 'ts'\nevery = 'day'\ngroup_by = ['k']\nselect.n = 'cast(sum(v) as int)'";
    let mut daemon = TestDaemon::start(TestCase::new(http_source_spec("'r'") + rollup));
    daemon.send_records(OVERFLOWING);
    daemon.restart();
    assert_reports_failed_group(
        &daemon.call_json("GET", "r/state"),
        "day 2026-05-04T00:00:00Z b 1",
    );
}

#[test]
fn the_command_line_warns_of_failed_groups() {
    let daemon = start_with_failed_group("");
    for command in ["query", "release"] {
        let mut command = daemon.case.weir_command(&[command, "spec/sums"]);
        let CommandOutput {
            status,
            stdout,
            stderr,
        } = run_command(
            command
                .env("WEIR_URL", &daemon.api.url)
                .env("WEIR_TOKEN", TOKEN),
        );
        assert_eq!((status, stdout.as_str()), (0, "k,total,narrow\nb,1,1\n"));
        assert_mentions(&stderr, &["cannot be computed: 1", "--json"]);
    }
}
