//! State that is torn, damaged, old or copied.

use std::collections::BTreeMap;
use std::fs;

use super::{ApiClient, DaemonProcess, TestDaemon, assert_response, list_files, sum_by_key_case};
use crate::support::{CommandOutput, TestCase, assert_mentions, run_command};

#[test]
fn a_torn_tail_of_the_log_loses_only_its_own_request() {
    let case = sum_by_key_case("");
    let daemon = DaemonProcess::spawn(&mut DaemonProcess::serve_command(
        &case,
        &["--checkpoint-every", "1h"],
    ))
    .unwrap();
    daemon.api.send_records("a 1");
    let log = list_files(&case.path("weir-state/ingest")).remove(0);
    let first_request_end = log.metadata().unwrap().len() as usize;
    daemon.api.send_records("a 2");
    drop(daemon);
    let bytes = fs::read(&log).unwrap();
    let database_files =
        ["weir-state/weir.db", "weir-state/weir.db-wal"].map(|name| case.path(name));
    let database_bytes = database_files
        .each_ref()
        .map(|path| fs::read(path).unwrap());
    let flipped = [&bytes[..bytes.len() - 9], b"different"].concat();
    for (tail, expected_sums) in [
        (&bytes[..first_request_end + 10], "a 5"),
        (&bytes[..bytes.len() - 1], "a 5"),
        (&flipped, "a 5"),
        (&[&bytes[..], &[7; 5000]].concat(), "a 7"),
    ] {
        for later_segment in list_files(&case.path("weir-state/ingest")) {
            fs::remove_file(later_segment).unwrap();
        }
        fs::write(&log, tail).unwrap();
        for (path, bytes) in database_files.iter().zip(&database_bytes) {
            fs::write(path, bytes).unwrap();
        }
        let daemon = DaemonProcess::start(&case);
        daemon.api.send_records("a 4");
        assert_eq!(daemon.api.get_sums(), expected_sums);
    }
}

#[test]
fn damaged_state_is_refused_and_never_treated_as_empty() {
    let case = sum_by_key_case("");
    let daemon = DaemonProcess::start(&case);
    let path = case.path("weir-state/weir.db");
    daemon.api.send_records("a 1");
    daemon.api.call_json("POST", "sums/release");
    daemon.api.send_records("a 2");
    daemon.api.send_records("a 4");
    drop(daemon);
    let execute_sql = |sql: &str| {
        rusqlite::Connection::open(&path)
            .unwrap()
            .execute_batch(sql)
            .unwrap()
    };
    execute_sql("PRAGMA wal_checkpoint(TRUNCATE)");
    let intact_bytes = fs::read(&path).unwrap();
    let assert_start_fails = |expected_text: &str| {
        let CommandOutput {
            status,
            stdout: listening,
            stderr: message,
        } = run_command(&mut DaemonProcess::serve_command(&case, &[]));
        assert_eq!((status, &*listening), (1, ""), "{message}");
        assert_mentions(&message, &[expected_text]);
        let _ = fs::remove_file(case.path("weir-state/weir.db-wal"));
        fs::write(&path, &intact_bytes).unwrap();
    };
    for (sql, expected_text) in [
        (
            "UPDATE parts SET bytes = cast(x'00' || bytes AS BLOB) WHERE part = 2",
            "fails its checksum",
        ),
        (
            "DELETE FROM parts WHERE id = (SELECT max(id) FROM parts WHERE part = 2)",
            "is missing",
        ),
        (
            "UPDATE systems SET head = substr(head, 2)",
            "fails its checksum",
        ),
        ("UPDATE systems SET head = NULL", "has no metadata"),
        ("DELETE FROM systems", "damaged"),
        ("PRAGMA user_version = 3", "needs a newer Weir"),
    ] {
        execute_sql(sql);
        assert_start_fails(expected_text);
    }
    let segment = list_files(&case.path("weir-state/ingest")).pop().unwrap();
    let intact_segment = fs::read(&segment).unwrap();
    for (offset, expected_text) in [(0, "is missing"), (30, "fails its checksum")] {
        let mut bytes = intact_segment.clone();
        bytes[offset] ^= 1;
        fs::write(&segment, bytes).unwrap();
        assert_start_fails(expected_text);
    }
    fs::write(&segment, intact_segment).unwrap();
    fs::rename(case.path("weir-state/ingest"), case.path("moved")).unwrap();
    assert_start_fails("ingest log");
    fs::rename(case.path("moved"), case.path("weir-state/ingest")).unwrap();
    for bytes in [&intact_bytes[..0], &intact_bytes[..4096], &[7; 8192]] {
        fs::write(&path, bytes).unwrap();
        assert_start_fails("damaged");
    }
    fs::remove_file(&path).unwrap();
    assert_start_fails("missing or empty");
    assert_eq!(DaemonProcess::start(&case).api.get_sums(), "a 7");
}

fn create_every_state_case() -> TestCase {
    TestCase::new(include_str!("../fixtures/every_state.toml"))
        .with_file("names.csv", "k,name\na,Ann\nb,Bob\n")
}

/// Fills each table of the store: a checkpoint, a log, idempotency keys, releases, rejected rows
/// and unsent rows.
fn start_with_filled_store() -> TestDaemon {
    let daemon = TestDaemon::start_with(create_every_state_case(), |settings, _| {
        settings.checkpoint_every = std::time::Duration::MAX
    });
    // A directory in place of its file keeps the rows of the sink unsent.
    fs::remove_file(daemon.case.path("out.jsonl"))
        .and_then(|()| fs::create_dir(daemon.case.path("out.jsonl")))
        .unwrap();
    daemon.send_records("a 1 07:00:00, b 2 07:00:30, a-rather-long-key 3 07:10:00");
    daemon.post_with_key("sums/release?reset=true", "close", "");
    daemon.send_records("a 5 09:30:00, b 4 09:00:00, c 9 09:30:10");
    daemon.call_json("POST", "sums/release");
    daemon.post_with_key("in/records", "logged", "b 6 09:30:20");
    daemon.get_sums();
    daemon
}

/// Everything that a client can observe of a system.
#[derive(Debug, PartialEq)]
struct Observation {
    /// The rows of each stateful cell.
    states: BTreeMap<&'static str, String>,
    first_release: String,
    rejected_rows: String,
    repeated_release: String,
    sink_rows: String,
}

fn observe_after_more_records(mut daemon: TestDaemon) -> Observation {
    assert_response(
        daemon.post_with_key("in/records", "logged", "c 100"),
        422,
        &[],
    );
    daemon.send_records("a 1 07:00:00, a 12 09:30:40, b 7 11:00:00");
    let mut states = BTreeMap::new();
    for cell in [
        "sums", "grand", "all", "minutes", "visits", "grown", "periods", "history",
    ] {
        states.insert(cell, daemon.call_rows("GET", &format!("{cell}/state")));
    }
    Observation {
        states,
        first_release: daemon.call_rows("GET", "sums/releases/1"),
        rejected_rows: daemon.call_rows("GET", "/v1/systems/spec/rejected"),
        repeated_release: daemon
            .post_with_key("sums/release?reset=true", "close", "")
            .body,
        sink_rows: daemon.stop_and_read_output(),
    }
}

/// Unblocks the sink of a daemon from [`start_with_filled_store`], and observes the daemon.
fn observe_original(daemon: TestDaemon) -> Observation {
    fs::remove_dir(daemon.case.path("out.jsonl")).unwrap();
    let observation = observe_after_more_records(daemon);
    assert_eq!(observation.states["sums"], "a 17 | b 17 | c 9");
    assert_eq!(observation.states["grand"], "24");
    assert_eq!(
        observation.sink_rows,
        "a 1 | a-rather-long-key 3 | b 2 | a 5 | b 4 | c 9"
    );
    observation
}

fn restore_backup(database: &[u8]) -> TestDaemon {
    TestDaemon::start(create_every_state_case().with_file("weir-state/weir.db", database))
}

fn download_backup(api: &ApiClient) -> Vec<u8> {
    api.send_request("GET", "/v1/backup", &[], b"")
        .unwrap()
        .into_body()
        .read_to_vec()
        .unwrap()
}

#[test]
fn a_restored_backup_continues_like_the_original() {
    let daemon = start_with_filled_store();
    let backup = download_backup(&daemon);
    // This creates the fixture of a new store format.
    if let Some(path) = std::env::var_os("WEIR_TEST_WRITE_FIXTURE") {
        fs::write(path, &backup).unwrap();
    }
    let expected = observe_original(daemon);
    assert_eq!(
        observe_after_more_records(restore_backup(&backup)),
        expected
    );
}

#[test]
fn a_format_1_backup_continues_like_a_new_store_with_the_same_requests() {
    let mut expected = observe_original(start_with_filled_store());
    // A stored rejection keeps the message with which it was written.
    expected.rejected_rows = "minutes late its time 09:00:00 is late: its window had closed, as \
         event time had reached 09:30:00; a longer `wait` would take it, or on live input a longer \
         `idle` in, record 5 {\"ts\":\"09:00:00\",\"k\":\"b\",\"v\":4}"
        .to_owned();
    let backup = fs::read(concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/tests/fixtures/format_1.db"
    ))
    .unwrap();
    assert_eq!(
        observe_after_more_records(restore_backup(&backup)),
        expected
    );
}
