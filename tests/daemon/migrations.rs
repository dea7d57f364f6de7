//! Stores that an earlier version wrote open with all their contents.

use std::path::PathBuf;

use serde_json::Value;

use super::{TestDaemon, assert_response};
use crate::support::TestCase;

/// The path of a file of the format 1 store that was killed.
pub fn get_fixture_path(name: &str) -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR"))
        .join("tests/fixtures/format_1_killed")
        .join(name)
}

fn read_fixture(name: &str) -> Vec<u8> {
    std::fs::read(get_fixture_path(name)).unwrap()
}

/// The fixture's spec and the files that it reads, with no state.
pub fn create_format_1_system() -> TestCase {
    TestCase::new(String::from_utf8(read_fixture("spec.toml")).unwrap())
        .with_file("names.csv", read_fixture("names.csv"))
        .with_file("histogram.lua", read_fixture("histogram.lua"))
}

/// The same, with the SQLite store.
pub fn create_format_1_store() -> TestCase {
    create_format_1_system()
        .with_file("weir-state/lock", "This folder holds the state of Weir.\n")
        .with_file("weir-state/weir.db", read_fixture("weir.db"))
        .with_file("weir-state/weir.db-wal", read_fixture("weir.db-wal"))
}

/// Sends more records, and compares every cell, the past release and the sink with what version 0.1.0 gave.
pub fn assert_continues_like_format_1(mut daemon: TestDaemon) {
    assert_response(
        daemon.post_with_key("in/records", "logged", "c 100"),
        422,
        &["another request"],
    );
    daemon.send_records("a 1 07:00:00, a 12 09:30:40, b 7 11:00:00");
    let expected: Value = serde_json::from_slice(&read_fixture("expected.json")).unwrap();
    for (path, expected_rows) in expected.as_object().unwrap() {
        let mut rows = daemon.call_json("GET", path)["rows"].take();
        for row in rows.as_array_mut().unwrap() {
            row.as_object_mut().unwrap().shift_remove("rough");
        }
        assert_eq!(&rows, expected_rows, "{path}");
    }
    assert_eq!(
        daemon.stop_and_read_output(),
        "a 1 | a-rather-long-key 3 | b 2 | a 5 | b 4 | c 9"
    );
}

#[test]
fn a_killed_format_1_store_opens_with_its_unreplayed_log() {
    assert_continues_like_format_1(TestDaemon::start(create_format_1_store()));
}

#[test]
fn the_key_of_a_format_1_reset_becomes_permanent() {
    let mut daemon = TestDaemon::start(create_format_1_store());
    daemon.set_clock("2027-05-04T12:00:00Z");
    daemon.restart();

    assert_response(
        daemon.post_with_key("sums/release?reset=true", "close", ""),
        410,
        &["expired"],
    );
    assert_eq!(daemon.get_sums(), "a 5 | b 10 | c 16");
}

#[test]
fn a_new_store_has_the_pinned_names() {
    let mut daemon = TestDaemon::start(super::sum_by_key_case(""));
    daemon.stop();
    let database = rusqlite::Connection::open(daemon.case.path("weir-state/weir.db")).unwrap();
    let select_columns = "SELECT t.name || ': ' || group_concat(c.name, ' ' ORDER BY c.cid)
                          FROM sqlite_schema t, pragma_table_info(t.name) c
                          WHERE t.type = 'table' AND t.name NOT LIKE 'sqlite%' GROUP BY t.name ORDER BY t.name";
    let mut statement = database.prepare(select_columns).unwrap();
    let tables: Vec<String> = statement
        .query_map([], |row| row.get(0))
        .unwrap()
        .map(Result::unwrap)
        .collect();

    assert_eq!(
        tables,
        [
            "batches: id system pile cell number rows size bytes",
            "file_chunks: system name number bytes",
            "hidden_batches: batch system is_deleted",
            "log: id bytes",
            "parts: id system cell part size checksum continues bytes",
            "receipts: system key request at answer is_permanent",
            "releases: system cell number at expires released reset has_discards rows key_condition is_evicted key_fields",
            "sinks: system cell position",
            "state_files: system name cell size",
            "systems: id name head",
            "tokens: hash id system cell key_condition key_fields created expires",
        ]
    );
    assert_eq!(
        daemon.case.read_text("weir-state/lock"),
        "This folder holds the state of Weir.\n"
    );
}
