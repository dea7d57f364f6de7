//! The tables of joins in a daemon, and the counts of cells.

use std::fs;
use std::time::SystemTime;

use serde_json::Value;

use super::reload::create_join_case;
use super::{ApiClient, DaemonProcess, TestDaemon, assert_response, sum_by_key_case};
use crate::support::{CommandOutput, TestCase, assert_mentions};

const REPEATED_KEY: &str = "k,rate\na,5\na,7\n";

/// Writes the table with an old modification time, so that a refresh does not wait for the file to settle.
fn write_table(case: &TestCase, text: &str) {
    fs::write(case.path("rates.csv"), text).unwrap();
    fs::File::open(case.path("rates.csv"))
        .unwrap()
        .set_modified(SystemTime::UNIX_EPOCH)
        .unwrap();
}

fn get_cell_status(api: &ApiClient, name: &str) -> Value {
    // A query waits until all acknowledged records have been processed.
    api.get_sums();
    api.get_status()["cells"]
        .as_array()
        .unwrap()
        .iter()
        .find(|cell| cell["name"] == name)
        .unwrap()
        .clone()
}

#[test]
fn reload_refuses_a_repeated_key_and_keeps_the_old_table() {
    let daemon = TestDaemon::start(create_join_case());
    write_table(&daemon.case, REPEATED_KEY);
    for path in ["/v1/reload?dry_run=true", "/v1/reload"] {
        assert_response(
            daemon.call("POST", path),
            409,
            &["rates.csv", "line 3", "has the key `a` already"],
        );
    }
    daemon.send_records("a 2");
    assert_eq!(daemon.get_sums(), "a 2");
}

#[test]
fn refresh_refuses_a_repeated_key_until_it_is_removed() {
    let daemon = TestDaemon::start(create_join_case());
    for (now, table, expected_sums) in [
        ("12:01:00", REPEATED_KEY, "a 1"),
        ("12:02:00", "k,rate\na,7\n", "a 8"),
    ] {
        write_table(&daemon.case, table);
        daemon.set_clock(now);
        daemon.get_sums();
        daemon.send_records("a 1");
        assert_eq!(daemon.get_sums(), expected_sums);
    }
    assert_mentions(
        &daemon.get_status()["problem"].to_string(),
        &["has the key `a` already"],
    );
}

#[test]
fn restart_after_a_crash_keeps_the_old_table_if_the_new_one_repeats_a_key() {
    let case = create_join_case();
    DaemonProcess::start(&case).api.send_records("a 1");
    write_table(&case, REPEATED_KEY);
    for expected_sums in ["a 3", "a 5"] {
        let daemon = DaemonProcess::start(&case);
        daemon.api.send_records("a 2");
        assert_eq!(daemon.api.get_sums(), expected_sums);
        assert_mentions(
            &daemon.api.get_status()["problem"].to_string(),
            &["has the key `a` already"],
        );
    }
}

#[test]
fn first_start_fails_on_a_repeated_key() {
    let case = create_join_case().with_file("rates.csv", REPEATED_KEY);
    let CommandOutput {
        status,
        stderr: message,
        ..
    } = crate::support::run_command(&mut DaemonProcess::serve_command(&case, &[]));
    assert_eq!(status, 1);
    assert_mentions(&message, &["has the key `a` already"]);
}

#[test]
fn join_counts_survive_a_restart_and_a_reload() {
    let mut daemon = TestDaemon::start(create_join_case());
    daemon.send_records("a 1, a 2, b 3");
    let expected_counts = get_cell_status(&daemon, "j")["records"].clone();
    assert_eq!(
        [&expected_counts["received"], &expected_counts["passed"]],
        [4, 3]
    );
    daemon.restart();
    assert_eq!(get_cell_status(&daemon, "j")["records"], expected_counts);
    daemon.call_json("POST", "/v1/reload");
    assert_eq!(get_cell_status(&daemon, "j")["records"], expected_counts);

    write_table(&daemon.case, "k,rate\na,1\nb,2\n");
    daemon.call_json("POST", "/v1/reload");
    let counts = &get_cell_status(&daemon, "j")["records"];
    assert_eq!(
        [&counts["received"], &counts["passed"], &counts["absorbed"]],
        [6, 3, 3]
    );
}

#[test]
fn key_count_includes_the_groups_of_a_cumulative_release() {
    let daemon = TestDaemon::start(sum_by_key_case(
        "route.AggregationResult = 'peaks'\n[cells.peaks]\ntype = 'aggregate'\ngroup_by = ['k']\nselect.peak = 'max(total)'",
    ));
    for (records, expected_count) in [("a 1, b 2, c 3", 3), ("a 1, d 4", 4)] {
        daemon.send_records(records);
        daemon.call_json("POST", "sums/release");
        let expected_line =
            format!("weir_cell_keys{{system=\"spec\",cell=\"peaks\"}} {expected_count}");
        assert_mentions(&daemon.call("GET", "/metrics").body, &[&expected_line]);
    }
}

#[test]
fn restart_with_an_edited_spec_keeps_the_old_table_if_the_new_one_repeats_a_key() {
    let mut daemon = TestDaemon::start(create_join_case());
    write_table(&daemon.case, REPEATED_KEY);
    daemon.case.spec += "where = 'v > 1'";
    daemon.restart();
    daemon.send_records("a 1, a 2");
    assert_eq!(daemon.get_sums(), "a 2");
}
