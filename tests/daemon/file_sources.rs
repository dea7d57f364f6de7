//! A `file_source` without `follow` in a daemon, which reads each line once.

use std::fs;

use super::{TestDaemon, assert_response, sum_by_key_case};

fn write_input(daemon: &TestDaemon, name: &str, rows: &str) {
    fs::write(
        daemon.case.path("old").join(name),
        format!("k,v,ts\n{rows}"),
    )
    .unwrap();
}

/// Starts a daemon that has read `a,1,` from `old/1.csv`, and has restarted since.
fn start_with_file() -> TestDaemon {
    let source = "[cells.old]
                  type = 'file_source'
                  path = 'old/*'
                  fields = { ts = 'timestamp', k = 'string', v = 'int' }
                  route.Record = 'sums'";
    let mut daemon =
        TestDaemon::start(sum_by_key_case(source).with_file("old/1.csv", "k,v,ts\na,1,\n"));
    daemon.restart();
    daemon
}

#[test]
fn only_new_lines_and_new_files_are_read_after_a_reload_and_a_restart() {
    let mut daemon = start_with_file();
    daemon.send_records("a 2");
    write_input(&daemon, "1.csv", "a,1,\na,4,");
    write_input(&daemon, "0.csv", "a,8,\n");
    daemon.call_json("POST", "/v1/reload");
    daemon.restart();
    assert_eq!(daemon.get_sums(), "a 15");
}

#[test]
fn renaming_the_source_is_refused() {
    assert_response(
        start_with_file().reload("cells.old", "cells.new", ""),
        409,
        &["`new` would count its files again"],
    );
}

#[test]
fn a_rotated_and_then_compressed_file_is_not_read_again() {
    let mut daemon = start_with_file();
    let rotated_path = daemon.case.path("old/2.csv");
    fs::rename(daemon.case.path("old/1.csv"), &rotated_path).unwrap();
    write_input(&daemon, "1.csv", "a,16,\n");
    daemon.restart();
    let compressed = zstd::encode_all(&*fs::read(&rotated_path).unwrap(), 0).unwrap();
    fs::write(daemon.case.path("old/3.csv.zst"), compressed).unwrap();
    fs::remove_file(rotated_path).unwrap();
    daemon.restart();
    daemon.restart();
    assert_eq!(daemon.get_sums(), "a 17");
}

#[test]
fn a_change_to_a_line_that_has_been_read_is_refused() {
    let daemon = start_with_file();
    write_input(&daemon, "1.csv", "a,2,\n");
    assert_response(
        daemon.call("POST", "/v1/reload"),
        409,
        &["1.csv has changed"],
    );
}

#[test]
fn extending_a_last_line_that_has_been_read_is_refused() {
    let mut daemon = start_with_file();
    write_input(&daemon, "1.csv", "a,1,\na,4,");
    daemon.restart();
    write_input(&daemon, "1.csv", "a,1,\na,4,2026-05-04T10:00:00Z\n");
    assert_response(
        daemon.call("POST", "/v1/reload"),
        409,
        &["1.csv has changed"],
    );
}

#[test]
fn totals_remain_when_the_files_are_deleted() {
    let mut daemon = start_with_file();
    fs::remove_dir_all(daemon.case.path("old")).unwrap();
    daemon.restart();
    assert_eq!(daemon.get_sums(), "a 1");
}
