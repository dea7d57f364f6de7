//! A crash at each write to SQLite, during requests that wait for their counts and during a retry.

use std::process::Stdio;

use super::crashes::FAULT_LIBRARY;
use super::live_tables::create_rated_case;
use super::{ApiResponse, DaemonProcess, JSON_LINES_HEADER};

/// The path and the body of each request, and a part of its expected response.
const STEPS: [(&str, &str, &str); 4] = [
    (
        "in/records?wait=processed",
        "{\"k\":\"a\",\"v\":1}\n{\"k\":\"b\",\"v\":2}",
        "\"rejected\":2,\"duplicates\":0",
    ),
    (
        "rates/records",
        "{\"k\":\"a\",\"rate\":10}",
        "\"records\":1",
    ),
    (
        "/v1/systems/spec/rejected/retry",
        "",
        "\"retried\":2,\"rejected\":1",
    ),
    (
        "in/records?wait=processed",
        "{\"k\":\"a\",\"v\":4}",
        "\"rejected\":0,\"duplicates\":0",
    ),
];

/// Executes [`STEPS`] on a daemon that crashes at its write number `crash_at`, and repeats the
/// interrupted step after a restart. Returns whether the daemon reached that write.
fn run_steps(crash_at: usize) -> bool {
    let case = create_rated_case("unmatched = 'reject'");
    let mut command = DaemonProcess::serve_command(&case, &[]);
    command
        .env("LD_PRELOAD", &*FAULT_LIBRARY)
        .env("CRASH_AT", crash_at.to_string())
        .stderr(Stdio::null());
    let mut daemon = DaemonProcess::spawn(&mut command);
    let mut has_crashed = false;
    for (index, (path, body, expected_text)) in STEPS.into_iter().enumerate() {
        let key = index.to_string();
        let headers = [JSON_LINES_HEADER, ("Idempotency-Key", &key)];
        let call = |daemon: &DaemonProcess| {
            let response = daemon.api.try_call("POST", path, &headers, body.as_bytes());
            response.ok()
        };
        let ApiResponse { body, .. } = daemon.as_ref().and_then(call).unwrap_or_else(|| {
            daemon = None;
            has_crashed = true;
            call(daemon.insert(DaemonProcess::start(&case))).unwrap()
        });
        assert!(body.contains(expected_text), "crash at {crash_at}: {body}");
    }
    drop(daemon);
    let daemon = DaemonProcess::start(&case);
    assert_eq!(daemon.api.get_sums(), "a 50", "crash at {crash_at}");
    let rejected = daemon.api.call_json("GET", "/v1/systems/spec/rejected");
    assert_eq!(rejected["rows"].as_array().unwrap().len(), 1);
    has_crashed
}

#[test]
fn crash_at_any_sqlite_write_changes_no_response_and_no_total() {
    let crash_count = (1..).take_while(|&point| run_steps(point)).count();
    assert!(crash_count > 10, "{crash_count}");
}
