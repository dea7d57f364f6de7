//! The file descriptors that a daemon uses.

use std::process::Command;

use super::{DaemonProcess, JSON_LINES_HEADER, TOKEN, sum_by_key_case, to_json_lines};
use crate::support::TestCase;

/// Starts 200 systems, each with `extra_cells`, after `ulimit` with `ulimit_flags`, and posts a record to the last.
fn assert_many_systems_start(ulimit_flags: &str, extra_cells: impl Fn(usize) -> String) {
    let mut case = TestCase::new("");
    for index in 0..200 {
        case = case.with_file(
            &format!("specs/s{index}.toml"),
            sum_by_key_case(&extra_cells(index)).spec,
        );
    }
    let script = format!(
        "ulimit {ulimit_flags} && exec \"$0\" serve specs --listen 127.0.0.1:0 --workers 1 --log error"
    );
    let mut command = Command::new("sh");
    command
        .args(["-c", &script, env!("CARGO_BIN_EXE_weir")])
        .current_dir(case.path(""))
        .env("WEIR_TOKEN", TOKEN);
    let daemon = DaemonProcess::spawn(&mut command).unwrap();
    let response = daemon.api.try_call(
        "POST",
        "/v1/systems/s199/cells/in/records",
        &[JSON_LINES_HEADER],
        to_json_lines("a 1").as_bytes(),
    );
    assert_eq!(response.unwrap().status, 200);
    assert_eq!(
        daemon
            .api
            .call_rows("GET", "/v1/systems/s199/cells/sums/state"),
        "a 1"
    );
}

#[test]
fn system_without_connectors_holds_no_file_descriptor() {
    assert_many_systems_start("-n 128", |_| String::new());
}

#[test]
fn soft_limit_on_file_descriptors_is_raised() {
    assert_many_systems_start("-S -n 16", |index| {
        format!(
            "route.AggregationResult = 'out'\n[cells.out]\ntype = 'file_sink'\npath = 'out{index}.jsonl'"
        )
    });
}
