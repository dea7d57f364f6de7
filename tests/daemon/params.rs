//! Parameter values stay out of the store, and still apply to the log after a crash.

use std::fs;

use super::{DaemonProcess, SUMS, http_source_spec, sum_by_key_case};
use crate::support::{CommandOutput, TestCase, assert_mentions, run_command};

const SECRET: &str = "correct-horse-battery";
const SPEC_WITH_SECRET: &str = include_str!("../fixtures/params.toml");

fn start_with_param(case: &TestCase, param: &str) -> DaemonProcess {
    DaemonProcess::spawn(&mut DaemonProcess::serve_command(
        case,
        &["--checkpoint-every", "1h", "-p", param],
    ))
    .unwrap()
}

/// Uses SQLite even if the other tests run on PostgreSQL, so that the store's files can be searched.
fn start_on_sqlite_with_secret(case: &TestCase) -> DaemonProcess {
    let mut command = DaemonProcess::serve_command(
        case,
        &[
            "--checkpoint-every",
            "1h",
            "-p",
            &format!("secret={SECRET}"),
        ],
    );
    DaemonProcess::spawn(command.env_remove("WEIR_STORE")).unwrap()
}

fn contains_secret(bytes: &[u8]) -> bool {
    bytes
        .windows(SECRET.len())
        .any(|window| window == SECRET.as_bytes())
}

#[track_caller]
fn assert_state_has_no_secret(case: &TestCase) {
    for path in super::list_files(&case.path("weir-state")) {
        assert!(
            !contains_secret(&fs::read(&path).unwrap()),
            "{} contains the value",
            path.display()
        );
    }
}

/// Multiplies each record by the parameter `rate`, and leaves `a 1` in the log with a rate of 1000.
fn crash_with_unreplayed_log() -> TestCase {
    let map = "[cells.price]\ntype = 'map'\nset.v = 'v * ${rate}'\nroute.Record = 'sums'\n";
    let case = TestCase::new(http_source_spec("'price'") + map + SUMS);
    start_with_param(&case, "rate=1000").api.send_records("a 1");
    case
}

#[test]
fn store_and_backup_hold_no_parameter_value() {
    let case = TestCase::new(SPEC_WITH_SECRET);
    let daemon = start_on_sqlite_with_secret(&case);
    daemon.api.send_records("a 1, bad 2");
    assert_mentions(
        &daemon.api.call("GET", "/v1/systems/spec/rejected").body,
        &["${secret}"],
    );
    daemon.api.send_records("a 2");
    let backup = daemon
        .api
        .send_request("GET", "/v1/backup", &[], b"")
        .unwrap()
        .into_body()
        .read_to_vec()
        .unwrap();
    drop(daemon);
    assert!(!contains_secret(&backup));
    assert_state_has_no_secret(&case);
    assert_eq!(start_on_sqlite_with_secret(&case).api.get_sums(), "a 3");
}

#[test]
fn stored_rejected_results_hold_no_parameter_value() {
    let case = sum_by_key_case("select.code = \"cast(k || '${secret}' as int)\"");
    let daemon = start_on_sqlite_with_secret(&case);
    daemon.api.send_records("a 1");
    daemon.api.call("POST", "sums/release?reset=true");
    assert_mentions(
        &daemon.api.call("GET", "/v1/systems/spec/rejected").body,
        &["${secret}"],
    );
    drop(daemon);
    assert_state_has_no_secret(&case);
}

#[test]
fn state_fits_when_a_value_moves_from_a_parameter_into_the_spec() {
    let mut case = TestCase::new(SPEC_WITH_SECRET);
    start_with_param(&case, &format!("secret={SECRET}"))
        .api
        .send_records("a 1");
    case.spec = case.spec.replace("${secret}", SECRET);
    assert_eq!(DaemonProcess::start(&case).api.get_sums(), "a 1");
}

#[test]
fn log_is_replayed_with_the_parameters_that_accepted_it() {
    let case = crash_with_unreplayed_log();
    let daemon = start_with_param(&case, "rate=2000");
    daemon.api.send_records("a 1");
    assert_eq!(daemon.api.get_sums(), "a 3000");
}

#[test]
fn replay_without_the_key_needs_the_previous_parameters() {
    let case = crash_with_unreplayed_log();
    fs::remove_file(case.path("weir-state/params.key")).unwrap();
    let CommandOutput {
        status,
        stderr: message,
        ..
    } = run_command(&mut DaemonProcess::serve_command(
        &case,
        &["-p", "rate=2000"],
    ));
    assert_eq!(status, 2);
    assert_mentions(&message, &["start once with the previous values"]);
    assert_eq!(
        start_with_param(&case, "rate=1000").api.get_sums(),
        "a 1000"
    );
}

#[test]
fn upgrade_from_format_1_removes_parameter_values() {
    let database = include_bytes!("../fixtures/format_1_params.db");
    assert!(contains_secret(database));
    let case = TestCase::new(SPEC_WITH_SECRET).with_file("weir-state/weir.db", database);
    let daemon = start_on_sqlite_with_secret(&case);
    assert_state_has_no_secret(&case);
    assert_eq!(daemon.api.get_sums(), "a 3");
    assert_mentions(
        &daemon.api.call("GET", "/v1/systems/spec/rejected").body,
        &["${secret}"],
    );
}
