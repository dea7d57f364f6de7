//! `POST …/records?wait=processed`.

use serde_json::{Value, json};

use super::gate_cell::{Blocked, Gate, create_registry};
use super::{
    ApiClient, ApiResponse, DaemonProcess, JSON_LINES_HEADER, SUMS, TOKEN, TestDaemon,
    assert_response, http_source_spec, to_json_lines,
};
use crate::support::{TestCase, run_command};

const WAIT_PATH: &str = "in/records?wait=processed";

/// Drops the repeats of a record, and rejects a record whose `v` is 0 in the last cell.
fn format_cells() -> String {
    let dedupe = "[cells.once]\ntype = 'dedupe'\nby = ['k', 'v']\nttl = '1d'\n";
    format!("{dedupe}route.Record = 'sums'\n{SUMS}where = '1000 / v > 0'\n")
}

fn create_case() -> TestCase {
    TestCase::new(http_source_spec("'once'") + &format_cells())
}

#[track_caller]
fn parse_response(response: ApiResponse) -> Value {
    assert_eq!(response.status, 200, "{}", response.body);
    serde_json::from_str(&response.body).unwrap()
}

#[track_caller]
fn send_and_wait(api: &ApiClient, records: &str) -> Value {
    let body = to_json_lines(records);
    let response = api.try_call("POST", WAIT_PATH, &[JSON_LINES_HEADER], body.as_bytes());
    parse_response(response.unwrap())
}

fn build_counts(records: usize, duplicates: usize, rejected: usize) -> Value {
    json!({ "records": records, "duplicates": duplicates, "rejected": rejected })
}

#[test]
fn concurrent_requests_each_get_their_own_counts() {
    let daemon = TestDaemon::start(create_case());
    let api = &daemon.api;
    let run_client = |client: usize| {
        for index in 0..10 {
            // Each request has one new record, `client` repeats of it, and maybe a rejected one.
            let key = format!("{client}-{index}");
            let mut records = vec![format!("{key} 1"); client + 1];
            records.extend((index % 2 == 1).then(|| format!("{key} 0")));
            if index % 3 == 2 {
                api.send_records(&records.join(","));
            } else {
                let expected = build_counts(records.len(), client, index % 2);
                assert_eq!(send_and_wait(api, &records.join(",")), expected);
            }
        }
    };
    std::thread::scope(|scope| {
        for client in 0..6 {
            scope.spawn(move || run_client(client));
        }
    });
    assert_eq!(daemon.get_sums().split(" | ").count(), 60);
}

#[test]
fn repeated_key_gets_the_first_counts_before_and_after_a_kill_and_a_checkpoint() {
    let case = create_case();
    let send_first = |daemon: &DaemonProcess| {
        let response = daemon.api.post_with_key(WAIT_PATH, "key", "a 1, a 1, b 2");
        assert_eq!(parse_response(response), build_counts(3, 1, 0));
    };
    let mut command = DaemonProcess::serve_command(&case, &["--checkpoint-every", "1h"]);
    let daemon = DaemonProcess::spawn(&mut command).unwrap();
    send_first(&daemon);
    send_first(&daemon);
    drop(daemon);
    let daemon = DaemonProcess::start(&case);
    send_first(&daemon);
    assert_eq!(daemon.terminate(), Some(0));
    let daemon = DaemonProcess::start(&case);
    send_first(&daemon);
    assert_eq!(daemon.api.get_sums(), "a 1 | b 2");
}

#[test]
fn key_may_be_repeated_with_another_wait() {
    let daemon = TestDaemon::start(create_case());
    assert_response(daemon.post_with_key("in/records", "plain", "a 1"), 200, &[]);
    let response = daemon.post_with_key(WAIT_PATH, "plain", "a 1");
    assert_eq!(response.status, 202);
    assert_eq!(response.body, "{\"records\":1,\"rejected\":0}");

    assert_response(daemon.post_with_key(WAIT_PATH, "waits", "a 2"), 200, &[]);
    assert_response(daemon.post_with_key("in/records", "waits", "a 2"), 200, &[]);
    let response = daemon.post_with_key("in/records?wait=true", "invalid", "a 4");
    assert_response(response, 400, &["processed"]);
    assert_eq!(daemon.get_sums(), "a 3");
}

#[test]
fn response_follows_the_last_cell_and_later_requests_are_not_blocked() {
    let gate = Gate::create();
    let daemon = TestDaemon::start(TestCase {
        registry: create_registry,
        ..TestCase::new(http_source_spec("'gate'") + &gate.format_spec("once") + &format_cells())
    });
    let api = &daemon.api;
    let closed = gate.close(Blocked::Input);
    std::thread::scope(|scope| {
        let first = scope.spawn(|| send_and_wait(api, "a 1, a 0"));
        closed.wait_until_reached();
        let second = scope.spawn(|| send_and_wait(api, "a 1, a 1, a 2"));
        api.send_records("b 0, b 0");
        assert!(!first.is_finished() && !second.is_finished());
        drop(closed);
        assert_eq!(first.join().unwrap(), build_counts(2, 0, 1));
        assert_eq!(second.join().unwrap(), build_counts(3, 2, 0));
    });
}

#[test]
fn malformed_records_and_those_that_make_a_cell_panic_count_as_rejected() {
    let cells = "route.Rejected = 'rejects'\n[cells.trail]\ntype = 'trail'";
    let daemon = TestDaemon::start(TestCase {
        registry: crate::typed::registry,
        ..TestCase::new(http_source_spec("'trail'") + cells + crate::support::REJECTS)
    });
    let counts = send_and_wait(&daemon, "a 1, a -2, a true, a 4");
    assert_eq!(counts, build_counts(3, 0, 2));
}

#[test]
fn send_command_prints_the_counts() {
    let case = create_case().with_file("in.jsonl", to_json_lines("a 1, a 1, a 1, a 0"));
    let daemon = TestDaemon::start(case);
    let mut command = daemon
        .case
        .weir_command(&["send", "spec/in", "in.jsonl", "--wait"]);
    let output = run_command(command.env("WEIR_TOKEN", TOKEN));
    assert_eq!(output.stderr, "4 records taken, 2 duplicates, 1 rejected\n");
}
