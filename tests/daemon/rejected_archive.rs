//! Rejected rows past `rejected_budget` move to files, and valid records are still accepted.

use serde_json::Value;

use super::{TestDaemon, sum_by_key_case, wait_until};

const BUDGET_BYTES: u64 = 4000;

fn read_archived_rows(daemon: &TestDaemon) -> Vec<Value> {
    let directory = daemon.case.path("weir-state/rejected/spec");
    let mut paths: Vec<_> = directory
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .collect();
    paths.sort();
    paths
        .iter()
        .flat_map(|path| daemon.case.read_rows(path.to_str().unwrap()))
        .collect()
}

/// Sends ten requests, each with ten records that divide by zero and one valid record.
fn serve_past_budget() -> TestDaemon {
    let daemon = TestDaemon::start_with(sum_by_key_case("where = '10 / v > 0'"), |settings, _| {
        settings.budgets.rejected = BUDGET_BYTES
    });
    for request in 0..10 {
        let bad_records: Vec<_> = (0..10)
            .map(|index| format!("k{} 0", request * 10 + index))
            .collect();
        daemon.send_records(&(bad_records.join(",") + ",a 1"));
        daemon.call_json("GET", "/v1/systems/spec/rejected?limit=0");
    }
    wait_until(|| daemon.get_status()["rejected_bytes"].as_u64().unwrap() <= BUDGET_BYTES);
    daemon
}

#[test]
fn valid_records_are_accepted_past_the_budget() {
    assert_eq!(serve_past_budget().get_sums(), "a 10");
}

#[test]
fn each_rejected_row_is_in_the_store_or_in_one_file() {
    let daemon = serve_past_budget();
    let mut rows = read_archived_rows(&daemon);
    assert!(!rows.is_empty());
    rows.append(
        daemon.call_json("GET", "/v1/systems/spec/rejected")["rows"]
            .as_array_mut()
            .unwrap(),
    );

    assert_eq!(rows.len(), 100);
    for (index, row) in rows.iter().enumerate() {
        assert!(
            row.to_string().contains(&format!("k{index}\\\"")),
            "row {index} is {row}"
        );
    }
}

#[test]
fn the_status_names_the_directory_after_a_restart() {
    let mut daemon = serve_past_budget();
    daemon.restart();

    assert_eq!(
        daemon.get_status()["rejected_files"],
        daemon
            .case
            .path("weir-state/rejected/spec")
            .to_str()
            .unwrap()
    );
}
