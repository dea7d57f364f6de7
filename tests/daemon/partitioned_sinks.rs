//! `file_sink` with `partition_by`, in a daemon.

use super::{TestDaemon, http_source_spec, list_files, wait_until};
use crate::partitioned_output::summarize_files;
use crate::support::TestCase;

fn create_case(format: &str) -> TestCase {
    TestCase::new(format!(
        "{}[cells.values]\ntype = 'map'\nkeep = ['k', 'v']\nroute.Record = 'out'
        [cells.out]\ntype = 'file_sink'\npath = 'out'\nformat = '{format}'\npartition_by = ['k']",
        http_source_spec("'values'")
    ))
}

#[test]
fn each_batch_adds_a_binary_file_to_its_partitions() {
    let mut daemon = TestDaemon::start(create_case("arrow"));
    for records in ["a 1, b 2", "b 3", "a 1"] {
        daemon.send_records(records);
        daemon.restart();
    }
    daemon.stop();
    let expected = [
        "a/part-00000001",
        "a/part-00000002",
        "b/part-00000001",
        "b/part-00000002",
    ];
    let expected = expected.map(|name| daemon.case.path(&format!("out/k={name}.arrow")));
    assert_eq!(list_files(&daemon.case.path("out")), expected);
}

#[test]
fn a_value_that_is_too_long_rejects_only_its_row() {
    let mut daemon = TestDaemon::start(create_case("csv"));
    daemon.send_records(&format!("a 1, {} 2, a 3", "x".repeat(300)));
    let get_rejected = || daemon.call_rows("GET", "/v1/systems/spec/rejected");
    wait_until(|| get_rejected().contains("255 bytes"));
    daemon.stop();
    assert_eq!(
        summarize_files(&daemon.case, "out"),
        ["k=a/part.csv: v 1 3"]
    );
}

#[cfg(target_os = "linux")]
#[test]
fn each_row_is_written_once_after_a_crash_at_any_write_on_sqlite() {
    use std::collections::BTreeMap;

    use super::crashes::FAULT_LIBRARY;
    use super::{DaemonProcess, JSON_LINES_HEADER, to_json_lines};

    let case = create_case("csv");
    let mut expected = BTreeMap::new();
    for crash_at in 1_usize.. {
        // Each batch has a partition of the previous batch, and a new one.
        let keys = [crash_at - 1, crash_at].map(|key| format!("{key:03}"));
        let body = to_json_lines(&format!("{} {crash_at}, {} {crash_at}", keys[0], keys[1]));
        let send_records = |daemon: &DaemonProcess| {
            let headers = [JSON_LINES_HEADER, ("Idempotency-Key", &keys[1])];
            let response = daemon
                .api
                .try_call("POST", "in/records", &headers, body.as_bytes());
            response.is_ok_and(|response| response.status == 200)
        };
        let mut command = DaemonProcess::serve_command(&case, &[]);
        command
            .env("LD_PRELOAD", &*FAULT_LIBRARY)
            .env("CRASH_AT", crash_at.to_string())
            .stderr(std::process::Stdio::null());
        let has_survived = DaemonProcess::spawn(&mut command)
            .is_some_and(|daemon| send_records(&daemon) && daemon.terminate() == Some(0));

        let daemon = DaemonProcess::start(&case);
        assert!(send_records(&daemon));
        assert_eq!(daemon.terminate(), Some(0));
        for key in &keys {
            let header = format!("k={key}/part.csv: v");
            *expected.entry(key.clone()).or_insert(header) += &format!(" {crash_at}");
        }
        let expected_files: Vec<String> = expected.values().cloned().collect();
        assert_eq!(summarize_files(&case, "out"), expected_files);
        if has_survived {
            break;
        }
    }
}
