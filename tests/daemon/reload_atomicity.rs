//! A reload of several systems changes all of them, or none.

use std::fs;

use super::reload::create_join_case;
use super::{TestDaemon, assert_response, sum_by_key_case};

const FILE_SOURCE: &str = "[cells.old]\ntype = 'file_source'\npath = 'old.csv'\n\
                           fields = { ts = 'timestamp', k = 'string', v = 'int' }\nroute.Record = 'sums'";
const BAD_SINK: &str = "route.AggregationResult = 'out'\n[cells.out]\ntype = 'file_sink'\npath = 'rates.csv/out.jsonl'";

/// Serves the systems `spec` and `tail`, which are reloaded in that order.
fn serve_two_systems() -> TestDaemon {
    let case = sum_by_key_case("")
        .with_file("tail.toml", create_join_case().spec)
        .with_file("rates.csv", "k,rate\na,1\n");
    let directory = case.path("");
    let daemon = TestDaemon::start_with(case, |settings, _| settings.specs = vec![directory]);
    daemon.send_records("a 4, a 6");
    daemon
}

/// Asks for a reload that would reset `spec/sums`, and asserts that it is refused and has no effect.
#[track_caller]
fn assert_reload_has_no_effect(daemon: &mut TestDaemon, expected_words: &[&str]) {
    assert_response(
        daemon.reload("sum(v)", "max(v)", "discard=spec/sums"),
        409,
        expected_words,
    );
    daemon.send_records("a 5");
    assert_eq!(daemon.get_sums(), "a 15");
    assert_eq!(daemon.call("GET", "sums/releases/1").status, 404);
}

#[test]
fn bad_table_of_a_later_system_leaves_the_earlier_unchanged() {
    let mut daemon = serve_two_systems();
    fs::write(daemon.case.path("rates.csv"), "key\n").unwrap();
    assert_reload_has_no_effect(&mut daemon, &["`tail`", "no column"]);
}

#[test]
fn bad_input_file_of_a_new_system_leaves_the_others_unchanged() {
    let mut daemon = serve_two_systems();
    fs::write(daemon.case.path("old.csv"), "key\n").unwrap();
    fs::write(
        daemon.case.path("third.toml"),
        sum_by_key_case(FILE_SOURCE).spec,
    )
    .unwrap();
    assert_reload_has_no_effect(&mut daemon, &["`third`", "no column"]);
    assert_eq!(daemon.call("GET", "/v1/systems/third").status, 404);
}

#[test]
fn bad_sink_of_a_later_system_leaves_the_earlier_unchanged() {
    let mut daemon = serve_two_systems();
    fs::write(
        daemon.case.path("tail.toml"),
        create_join_case().spec + BAD_SINK,
    )
    .unwrap();
    assert_reload_has_no_effect(&mut daemon, &["`tail`", "out.jsonl"]);
}

#[test]
fn failed_reload_does_not_remove_a_system() {
    let daemon = serve_two_systems();
    fs::remove_file(daemon.case.path("spec.toml")).unwrap();
    fs::write(daemon.case.path("rates.csv"), "key\n").unwrap();
    assert_response(
        daemon.call("POST", "/v1/reload?discard=spec"),
        409,
        &["`tail`"],
    );
    assert_eq!(daemon.get_sums(), "a 10");
}

#[test]
fn failed_reload_does_not_reset_the_system_that_fails() {
    let mut daemon = TestDaemon::start(create_join_case());
    daemon.send_records("a 4");
    fs::write(daemon.case.path("rates.csv"), "key\n").unwrap();
    assert_response(
        daemon.reload("sum(", "max(", "discard=sums"),
        409,
        &["no column"],
    );
    assert_eq!(daemon.get_sums(), "a 4");
}
