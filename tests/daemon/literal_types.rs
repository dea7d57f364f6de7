//! A format 1 store opens with the same totals, though the types of its expressions have changed.

use std::fs;

use super::{ApiClient, DaemonProcess};
use crate::support::{CommandOutput, TestCase, assert_mentions, run_command};

const SCRIPT: &str = "function count(stream)
    return stream:aggregate(map { n = 0 }, function(total) total.n = total.n + 1 return total end)
end";
const CELLS: [&str; 10] = [
    "calls", "bands", "grand", "unique", "grown", "hours", "closed", "visits", "history", "script",
];

/// The spec of the fixture, with the cast that a changed argument of `approx_distinct` needs.
fn build_case() -> TestCase {
    let spec = include_str!("../fixtures/literal_types.toml");
    let spec = spec.replace(
        "approx_distinct(v / 2.0)",
        "approx_distinct(cast(v / 2.0 as float))",
    );
    TestCase::new(spec).with_file("count.lua", SCRIPT)
}

fn build_case_with_fixture() -> TestCase {
    let path = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/tests/fixtures/format_1_literal_types.db"
    );
    build_case().with_file("weir-state/weir.db", fs::read(path).unwrap())
}

/// The requests that made the fixture. The last one is only in its log.
fn send_fixture_requests(api: &ApiClient) {
    api.send_records("a 1 07:00:00, b 4 07:10:00, a 5 07:20:00, b 9 07:30:00");
    api.call_json("POST", "bands/release");
    api.send_records("a 5 08:00:00, b 6 08:30:00, a 2 09:10:00");
    api.call_json("POST", "bands/release");
    api.send_records("b 10 09:20:00");
}

/// The state of each cell as text, which has every digit.
fn read_states(api: &ApiClient) -> Vec<String> {
    CELLS
        .iter()
        .map(|cell| format!("{cell}: {:?}", api.call("GET", &format!("{cell}/state"))))
        .collect()
}

#[test]
fn converted_state_equals_that_of_a_new_store_with_the_same_records() {
    let new_case = build_case();
    let expected = DaemonProcess::start(&new_case);
    send_fixture_requests(&expected.api);
    let old_case = build_case_with_fixture();
    let mut converted = DaemonProcess::start(&old_case);
    assert_mentions(
        &read_states(&converted.api)[0],
        &["6.500000000000000000", "19.5000"],
    );

    for records in ["a 5 09:40:00, b 7 10:30:00", "a 3 12:00:00, b 11 12:10:00"] {
        assert_eq!(read_states(&converted.api), read_states(&expected.api));
        for api in [&converted.api, &expected.api] {
            api.send_records(records);
            api.call_json("POST", "bands/release");
        }
        drop(converted);
        converted = DaemonProcess::start(&old_case);
    }
    assert_eq!(read_states(&converted.api), read_states(&expected.api));
}

#[test]
fn a_state_that_cannot_be_converted_is_refused() {
    let case = TestCase {
        spec: include_str!("../fixtures/literal_types.toml").into(),
        ..build_case_with_fixture()
    };
    let CommandOutput {
        status,
        stderr: message,
        ..
    } = run_command(&mut DaemonProcess::serve_command(&case, &[]));
    assert_ne!(status, 0);
    assert_mentions(&message, &["spec/calls", "approx_distinct(v / 2.0)"]);
}

#[test]
fn replaying_the_log_with_the_stored_spec_does_not_drop_such_a_state() {
    let mut case = build_case_with_fixture();
    case.spec =
        include_str!("../fixtures/literal_types.toml").replace("select.n =", "select.renamed =");
    let CommandOutput {
        status,
        stderr: message,
        ..
    } = run_command(&mut DaemonProcess::serve_command(&case, &[]));
    assert_ne!(status, 0);
    assert_mentions(
        &message,
        &["spec/calls", "`approx_distinct(v / 2.0)`, of float"],
    );
}

#[test]
fn a_cast_keeps_the_format_1_type_of_a_key() {
    let mut case = build_case_with_fixture();
    case.spec = case.spec.replace(
        "floor(v / 4.0) * 0.5",
        "cast(floor(v / 4.0) * 0.5 as float)",
    );
    assert_eq!(
        DaemonProcess::start(&case)
            .api
            .call_rows("GET", "grand/state"),
        "0.0 0.3 | 0.5 2.0 | 1.0 0.9"
    );
}

#[test]
fn a_type_change_after_the_upgrade_is_refused() {
    let mut case = build_case_with_fixture();
    assert_eq!(DaemonProcess::start(&case).terminate(), Some(0));
    case.spec = case
        .spec
        .replace("set.tax = \"v * 0.075\"", "set.tax = \"v * 0.07\"");
    let CommandOutput {
        status,
        stderr: message,
        ..
    } = run_command(&mut DaemonProcess::serve_command(&case, &[]));
    assert_ne!(status, 0);
    assert_mentions(&message, &["spec/calls", "does not fit"]);
}
