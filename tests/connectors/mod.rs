//! Sources and sinks that call a service or follow files. Each test starts the servers that it
//! needs, on loopback.

mod billing_year;
mod columnar;
mod downtime;
mod failover;
mod follow;
mod group;
mod kafka;
mod kafka_broker;
mod kafka_log;
mod kafka_run;
mod kafka_security;
mod kafka_table;
mod log_sessions;
mod mqtt;
mod rollup_sessions;
pub mod servers;
mod sql;
mod state_files;
mod store;
mod webhook;

use std::time::Instant;

use serde_json::Value;

use crate::daemon::{ApiClient, DaemonProcess, POLL_INTERVAL, SUMS, TIMEOUT};
use crate::support::TestCase;

/// A source `in` with these keys and the fields `k` and `v`, whose records `sums` adds up.
fn summing_source_case(keys: &str) -> TestCase {
    TestCase::new(format!(
        "[cells.in]\n{keys}\nfields = {{ k = 'string', v = 'int' }}\nroute.Record = 'sums'\n{SUMS}"
    ))
}

/// Posted records go straight to a sink `out` with these keys.
fn sink_case(keys: &str) -> TestCase {
    TestCase::new(format!(
        "{}[cells.out]\n{keys}\n",
        crate::daemon::http_source_spec("'out'")
    ))
}

/// The status of a cell.
fn get_cell_status(api: &ApiClient, name: &str) -> Value {
    api.get_status()["cells"]
        .as_array()
        .unwrap()
        .iter()
        .find(|cell| cell["name"] == name)
        .unwrap()
        .clone()
}

/// Waits until the problem of the cell `name` contains `expected_text`, and returns the problem.
#[track_caller]
fn wait_until_down(api: &ApiClient, name: &str, expected_text: &str) -> String {
    let has_expected_problem = |status: &Value| {
        let problem = status["problem"].as_str().unwrap_or_default();
        !problem.is_empty() && problem.contains(expected_text)
    };
    let status = poll_until(|| get_cell_status(api, name), has_expected_problem);
    assert!(
        has_expected_problem(&status),
        "`{expected_text}` is not in {status}"
    );
    assert_eq!(status["up"], false);
    status["problem"].as_str().unwrap().to_owned()
}

/// Waits until the sink `out` has no unsent rows and `row_count` rejected ones, and returns a
/// summary of those.
#[track_caller]
fn wait_for_rejected_rows(api: &ApiClient, row_count: usize) -> String {
    let read_counts = || {
        let sink = get_cell_status(api, "out");
        format!(
            "{} {} {}",
            sink["unsent"],
            sink["records"]["rejected"],
            api.get_status()["rejected_rows"]
        )
    };
    wait_for_value(read_counts, &format!("0 {row_count} {row_count}"));
    api.call_rows("GET", "/v1/systems/spec/rejected")
}

/// Returns the first result of `read` that is accepted, or else its last result before the timeout.
fn poll_until<T>(mut read: impl FnMut() -> T, is_accepted: impl Fn(&T) -> bool) -> T {
    let deadline = Instant::now() + TIMEOUT;
    loop {
        let value = read();
        if is_accepted(&value) || Instant::now() > deadline {
            return value;
        }
        std::thread::sleep(POLL_INTERVAL);
    }
}

/// Waits until `read` returns `expected`. A failure shows the last result.
#[track_caller]
fn wait_for_value(read: impl FnMut() -> String, expected: &str) {
    assert_eq!(poll_until(read, |value| value == expected), expected);
}

/// Posts the records `a 1` to `a 600`, and kills the daemon after each hundred. They
/// add up to 180,300.
fn post_between_kills(case: &TestCase) -> DaemonProcess {
    for hundred in 0..6 {
        let daemon = DaemonProcess::start(case);
        for ten in 0..10 {
            daemon.api.send_records(
                &(1..=10)
                    .map(|one| format!("a {}", hundred * 100 + ten * 10 + one))
                    .collect::<Vec<_>>()
                    .join(","),
            );
            if ten % 3 == hundred % 3 {
                // This forces a checkpoint, which passes the rows to the sink.
                daemon.api.call_json("POST", "/v1/systems/spec/resume");
            }
        }
    }
    let daemon = DaemonProcess::start(case);
    wait_for_value(
        || get_cell_status(&daemon.api, "out")["unsent"].to_string(),
        "0",
    );
    daemon
}
