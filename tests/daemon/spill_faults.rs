//! Crashes and a full disk while state is spilled, compacted or erased, and its backup.

use std::fs;
use std::process::Stdio;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use serde_json::json;

use super::crashes::FAULT_LIBRARY;
use super::erasure::{ERASE_PATH, ERASED, assert_no_file_has_erased_value, erase_value};
use super::{ApiClient, DaemonProcess, http_source_spec, list_files, wait_until};
use crate::support::{TestCase, assert_mentions, run_command};

/// Enough keys for a checkpoint to spill the table.
const SPILLING_KEY_COUNT: usize = 66_000;
/// With a tiny memory budget, each request with this many keys is spilled.
const REQUEST_KEY_COUNT: usize = 300;
const REQUEST_COUNT: usize = 5;

fn create_case() -> TestCase {
    let sums = "[cells.sums]\ntype = 'aggregate'\ngroup_by = ['k', 'v']\nselect.n = 'count(*)'";
    TestCase::new(http_source_spec("'sums'") + sums)
}

fn send_keys(api: &ApiClient, key: &str, key_count: usize) {
    let rows: String = (0..key_count).map(|v| format!("{key},{v},\n")).collect();
    let body = format!("k,v,ts\n{rows}");
    let headers = [("Content-Type", "text/csv")];
    let response = api.try_call("POST", "in/records", &headers, body.as_bytes());
    assert_eq!(response.unwrap().status, 200);
}

/// A killed daemon whose state has one small run, and whose log has `REQUEST_COUNT` requests.
static TEMPLATE: LazyLock<Vec<(String, Vec<u8>)>> = LazyLock::new(|| {
    let case = create_case();
    let mut command = DaemonProcess::serve_command(&case, &["--checkpoint-every", "1h"]);
    let daemon = DaemonProcess::spawn(&mut command).unwrap();
    send_keys(&daemon.api, "filler", SPILLING_KEY_COUNT);
    daemon.api.send_records(&format!("{ERASED} 1"));
    erase_value(&daemon.api, "filler");
    assert_eq!(count_runs(&case), 1);
    for _ in 0..REQUEST_COUNT {
        send_keys(&daemon.api, "kept", REQUEST_KEY_COUNT);
    }
    drop(daemon);
    let read_file = |path: std::path::PathBuf| {
        let name = path.strip_prefix(case.directory.path()).unwrap();
        (name.display().to_string(), fs::read(&path).unwrap())
    };
    let paths = list_files(&case.path("weir-state"));
    paths.into_iter().map(read_file).collect()
});

fn copy_template() -> TestCase {
    let case = create_case();
    for (name, contents) in &*TEMPLATE {
        fs::create_dir_all(case.path(name).parent().unwrap()).unwrap();
        fs::write(case.path(name), contents).unwrap();
    }
    case
}

fn count_runs(case: &TestCase) -> usize {
    list_files(&case.path("weir-state/files")).len()
}

/// Starts a daemon that spills each request of its log. `faults` configures `write_faults.c`.
fn spawn_spilling(case: &TestCase, faults: &[(&str, &str)]) -> Option<DaemonProcess> {
    let mut command = DaemonProcess::serve_command(case, &["--memory-budget", "1KiB"]);
    command
        .env("LD_PRELOAD", &*FAULT_LIBRARY)
        .envs(faults.iter().copied());
    DaemonProcess::spawn(command.stderr(Stdio::null()))
}

#[track_caller]
fn assert_kept_keys_are_intact(api: &ApiClient) {
    let state = api.call_json("GET", "sums/state?where=k = 'kept'");
    let rows = state["rows"].as_array().unwrap();
    assert_eq!(rows.len(), REQUEST_KEY_COUNT);
    assert!(rows.iter().all(|row| row["n"] == REQUEST_COUNT));
    assert_eq!(api.get_status()["rejected_rows"], 0);
}

/// Spills, compacts and erases until the write `point`. Returns whether the daemon crashed.
fn crash_and_recover(point: usize) -> bool {
    let case = copy_template();
    let body = json!({ "key": { "k": ERASED } }).to_string();
    // An erasure waits for the compactions that the replay has started.
    let response = spawn_spilling(&case, &[("CRASH_AT", &point.to_string())]).and_then(|daemon| {
        daemon
            .api
            .try_call("POST", ERASE_PATH, &[], body.as_bytes())
            .ok()
    });
    if let Some(response) = &response {
        assert_eq!(response.status, 200, "{}", response.body);
        assert_no_file_has_erased_value(&case);
    }

    let daemon = DaemonProcess::start(&case);
    assert_kept_keys_are_intact(&daemon.api);
    erase_value(&daemon.api, ERASED);
    assert_no_file_has_erased_value(&case);
    assert_eq!(count_runs(&case), 1, "after a crash at write {point}");
    response.is_none()
}

#[test]
fn a_crash_at_any_write_of_a_spill_compaction_or_erasure_loses_no_other_key() {
    let next_point = AtomicUsize::new(1);
    std::thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| while crash_and_recover(next_point.fetch_add(1, SeqCst)) {});
        }
    });
    assert!(next_point.into_inner() > 20);
}

#[test]
fn a_full_disk_during_a_spill_rejects_no_record() {
    let case = copy_template();
    fs::write(case.path("full"), "").unwrap();
    let daemon = spawn_spilling(&case, &[("FULL_WHILE", "full"), ("FULL_SUFFIX", ".run")]).unwrap();
    assert_mentions(&daemon.api.get_status()["problem"].to_string(), &["space"]);

    fs::remove_file(case.path("full")).unwrap();
    wait_until(|| daemon.api.call("GET", "sums/state?limit=0").status == 200);
    assert_kept_keys_are_intact(&daemon.api);
}

#[test]
fn a_backup_restores_spilled_state_and_the_database_alone_does_not() {
    let case = copy_template();
    let daemon = DaemonProcess::start(&case);
    let response = daemon.api.send_request("GET", "/v1/backup", &[], b"");
    let backup = response.unwrap().into_body().read_to_vec().unwrap();
    assert_eq!(daemon.terminate(), Some(0));

    fs::remove_dir_all(case.path("weir-state/files")).unwrap();
    let output = run_command(&mut DaemonProcess::serve_command(&case, &[]));
    assert_eq!(output.status, 1);
    assert_mentions(&output.stderr, &[".run is missing", "backup"]);

    fs::remove_dir_all(case.path("weir-state")).unwrap();
    fs::create_dir(case.path("weir-state")).unwrap();
    fs::write(case.path("weir-state/weir.db"), backup).unwrap();
    let daemon = DaemonProcess::start(&case);
    assert_kept_keys_are_intact(&daemon.api);
    assert_eq!(
        erase_value(&daemon.api, ERASED)["cells"]["sums"]["groups"],
        1
    );
}
