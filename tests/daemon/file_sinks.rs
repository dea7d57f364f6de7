//! Changes to the file of a `file_sink` while a daemon appends to it.

use std::fs;

use super::{TestDaemon, assert_response, sum_by_key_case, wait_until};

/// Sends `records`, and waits until their release is in `out.csv`.
fn write_release(daemon: &TestDaemon, records: &str) {
    daemon.send_records(records);
    daemon.call_json("POST", "sums/release?reset=true");
    wait_until(|| daemon.get_status()["unsent_bytes"] == 0);
}

/// Starts a daemon that has written the row `a,1` to `out.csv`.
fn start_with_output() -> TestDaemon {
    let sink = "route.AggregationResult = 'out'\n[cells.out]\ntype = 'file_sink'\npath = 'out.csv'";
    let daemon = TestDaemon::start(sum_by_key_case(sink));
    write_release(&daemon, "a 1");
    daemon
}

#[test]
fn a_rotated_file_is_replaced_by_a_new_one_with_a_header() {
    let daemon = start_with_output();
    fs::rename(daemon.case.path("out.csv"), daemon.case.path("out.old")).unwrap();
    write_release(&daemon, "b 2");
    assert_eq!(daemon.case.read_text("out.old"), "k,total\na,1\n");
    assert_eq!(daemon.case.read_text("out.csv"), "k,total\nb,2\n");
}

#[test]
fn text_that_another_program_appends_is_kept() {
    let daemon = start_with_output();
    fs::write(daemon.case.path("out.csv"), "k,total\na,1\nnote").unwrap();
    write_release(&daemon, "b 2");
    assert_eq!(
        daemon.case.read_text("out.csv"),
        "k,total\na,1\nnote\nb,2\n"
    );
}

#[test]
fn a_file_with_other_columns_is_renamed() {
    let mut daemon = start_with_output();
    assert_response(
        daemon.reload("select.total", "select.n = 'count(*)'\nselect.total", ""),
        200,
        &[],
    );
    write_release(&daemon, "b 2");
    assert_eq!(daemon.case.read_text("out.1.csv"), "k,total\na,1\n");
    assert_eq!(daemon.case.read_text("out.csv"), "k,n,total\nb,1,2\n");
}
