//! Changing the specs of a daemon.

use std::fs;

use super::{
    ApiResponse, DaemonProcess, SUMS, TestDaemon, assert_response, http_source_spec,
    sum_by_key_case,
};
use crate::support::{CommandOutput, OUT, TestCase, assert_mentions, run_command};

fn start_with_records(records: &str) -> TestDaemon {
    let daemon = TestDaemon::start(sum_by_key_case(""));
    daemon.send_records(records);
    daemon
}

#[test]
fn a_new_comment_reloads_nothing() {
    let mut daemon = start_with_records("a 4, a 6");
    assert_response(
        daemon.reload("[cells.sums]", "# Nothing new.\n[cells.sums]", ""),
        200,
        &[r#""reloaded":[]"#],
    );
    assert_eq!(daemon.get_sums(), "a 10");
}

#[test]
fn a_new_sink_keeps_the_totals() {
    let mut daemon = start_with_records("a 4, a 6");
    assert_response(
        daemon.reload("'sums'\n", &format!("['sums', 'out']\n{OUT}"), ""),
        200,
        &[r#""reloaded":["spec"]"#],
    );
    daemon.send_records("a 5");
    assert_eq!(daemon.get_sums(), "a 15");
}

const TOTAL: &str = "select.total = 'sum(v)'";
const MEAN_AND_UNITS: &str = "select.mean = 'avg(v)'\nselect.units = 'SUM( v )'";

#[test]
fn a_dry_run_describes_a_new_result_and_changes_nothing() {
    let mut daemon = start_with_records("a 15");
    assert_response(
        daemon.reload(TOTAL, MEAN_AND_UNITS, "dry_run=true"),
        200,
        &["counts from now on"],
    );
    assert_eq!(daemon.get_sums(), "a 15");
}

#[test]
fn a_new_result_counts_only_later_records_and_a_renamed_one_keeps_its_total() {
    let mut daemon = start_with_records("a 15");
    assert_response(daemon.reload(TOTAL, MEAN_AND_UNITS, ""), 200, &["avg(v)"]);
    daemon.send_records("a 1, a 2");
    daemon.restart();
    // The mean is (1 + 2) / 2, and `units` is 15 + 1 + 2.
    assert_eq!(daemon.get_sums(), "a 1.5 18");
}

#[test]
fn a_change_that_would_lose_state_is_refused() {
    let mut daemon = start_with_records("a 4");
    for ((old, new), expected_status, expected_text) in [
        (
            ("group_by = ['k']", "group_by = ['k', 'ts']"),
            409,
            "`group_by` was `k: string`",
        ),
        (("sum(v)", "max(v)"), 409, "no longer computes `sum(v)`"),
        (("v = 'int'", "v = 'decimal(10,2)'"), 409, "of int"),
        (
            ("'sums'\n[cells.sums]", "'totals'\n[cells.totals]"),
            409,
            "--discard spec/sums",
        ),
        (
            ("[cells.in]", "name = 'other'\n[cells.in]"),
            409,
            "--discard spec`",
        ),
        (
            ("order_by", "having = 'count(*) > 0'\norder_by"),
            409,
            "`count(*)` is newer",
        ),
        (
            ("order_by", "select.mean = 'sum(v) / count(*)'\norder_by"),
            409,
            "beside `sum(v)`",
        ),
        (
            ("order_by", "emit = 'changes'\norder_by"),
            409,
            "would keep older groups from being sent",
        ),
        (("sum(v)", "sum(w)"), 400, "unknown field `w`"),
    ] {
        assert_response(
            daemon.reload(old, new, "discard=in"),
            expected_status,
            &[expected_text],
        );
        assert_eq!(daemon.get_sums(), "a 4");
    }
}

#[test]
fn a_discard_keeps_a_state_that_still_fits() {
    let mut daemon = start_with_records("a 4");
    assert_response(
        daemon.reload("order_by", "limit = 5\norder_by", "discard=sums"),
        200,
        &[],
    );
    assert_eq!(daemon.get_sums(), "a 4");
}

#[test]
fn a_discard_empties_the_cell_and_retains_its_rows_as_a_reset() {
    let mut daemon = start_with_records("a 4");
    assert_response(
        daemon.reload("sum(v)", "max(v)", "discard=sums"),
        200,
        &["starts empty"],
    );
    assert_eq!(daemon.get_sums(), "");
    assert_eq!(daemon.call_rows("GET", "sums/releases/1"), "a 4");
}

#[test]
fn an_emptied_cell_may_change_without_a_discard() {
    let mut daemon = start_with_records("a 4");
    assert_response(daemon.reload("sum(v)", "max(v)", "discard=sums"), 200, &[]);
    assert_response(daemon.reload("max(v)", "min(v)", ""), 200, &[]);
}

#[test]
fn a_start_that_would_lose_state_needs_a_discard() {
    let mut daemon = start_with_records("a 5");
    daemon.call_json("POST", "sums/release");
    daemon.case.spec = daemon.case.spec.replace("sum(v)", "count(*)");
    assert_mentions(
        &daemon.try_restart(&[]).unwrap_err(),
        &["`spec/sums`", "--discard"],
    );
    daemon.try_restart(&["spec/sums"]).unwrap();
    daemon.send_records("a 6");
    // The release numbers continue.
    assert_response(
        daemon.call("POST", "sums/release"),
        200,
        &[r#"{"release":2,"rows":[{"k":"a","total":1}]}"#],
    );
}

const JOIN: &str = "[cells.rates]\ntype = 'file_source'\npath = 'rates.csv'\nfields = { k = 'string', rate = 'int' }\nroute.Record = 'j'\n\
                    [cells.j]\ntype = 'join'\ntable = 'rates'\non = ['k']\nrefresh = '1m'\nroute.Record = 'sums'\n";

/// Sums `v * rate`, where the table `rates.csv` gives the key `a` the rate 1.
pub fn create_join_case() -> TestCase {
    TestCase::new(http_source_spec("'j'") + JOIN + &SUMS.replace("(v)", "(v * rate)"))
        .with_file("rates.csv", "k,rate\na,1\n")
}

#[test]
fn records_in_the_log_count_as_state_after_a_crash() {
    let mut case = create_join_case();
    DaemonProcess::start(&case).api.send_records("a 1");
    case.spec = case.spec.replace("sum(", "max(");
    let output = run_command(&mut DaemonProcess::serve_command(&case, &[]));
    assert_eq!(output.status, 2, "{}", output.stderr);
    assert_mentions(&output.stderr, &["no longer computes"]);
    case.spec = create_join_case().spec;
    assert_eq!(DaemonProcess::start(&case).api.get_sums(), "a 1");
}

#[test]
fn the_log_is_replayed_with_the_spec_and_tables_that_accepted_it() {
    let mut case = create_join_case();
    DaemonProcess::start(&case).api.send_records("a 1, a 2");
    case.spec += "where = 'v > 3'";
    let case = case.with_file("rates.csv", "k,rate\na,100\n");
    let daemon = DaemonProcess::start(&case);
    daemon.api.send_records("a 3, a 4");
    // 1 and 2 have the old rate, 3 is filtered, and 4 has the new rate.
    assert_eq!(daemon.api.get_sums(), "a 403");
    drop(daemon);
    let case = case.with_file("rates.csv", "k,rate\n");
    assert_eq!(DaemonProcess::start(&case).api.get_sums(), "a 403");
}

#[test]
fn a_new_schedule_counts_from_now() {
    let timer = "[cells.t]\ntype = 'timer'\nevery = '1 month'\nroute.AggregationReset = 'sums'";
    let mut daemon = TestDaemon::start(sum_by_key_case(timer));
    daemon.send_records("a 1");
    daemon.set_clock("2026-05-20T12:30:00Z");
    assert_response(daemon.reload("1 month", "1h", ""), 200, &[]);
    assert_eq!(daemon.get_sums(), "a 1");
    daemon.set_clock("2026-05-20T13:00:00Z");
    assert_eq!(daemon.get_sums(), "");
}

/// Starts a daemon on the directory `all`, which has the system `one`.
fn start_on_directory() -> TestDaemon {
    let case = TestCase::new("").with_file("all/one.toml", sum_by_key_case("").spec);
    let directory = case.path("all");
    TestDaemon::start_with(case, |settings, _| settings.specs = vec![directory])
}

fn add_system(daemon: &TestDaemon) -> ApiResponse {
    fs::write(daemon.case.path("all/spec.toml"), sum_by_key_case("").spec).unwrap();
    daemon.call("POST", "/v1/reload")
}

#[test]
fn reload_adds_a_new_system_of_a_directory() {
    let daemon = start_on_directory();
    assert_response(
        add_system(&daemon),
        200,
        &[r#""added":["spec"],"reloaded":[]"#],
    );
    daemon.send_records("a 1");
    assert_eq!(daemon.get_sums(), "a 1");
}

#[test]
fn removing_a_system_with_state_needs_a_discard_and_retains_its_rows() {
    let daemon = start_on_directory();
    assert_response(add_system(&daemon), 200, &[]);
    daemon.send_records("a 1");
    fs::remove_file(daemon.case.path("all/spec.toml")).unwrap();
    assert_response(daemon.call("POST", "/v1/reload"), 409, &["`spec`"]);
    assert_response(
        daemon.call("POST", "/v1/reload?discard=spec"),
        200,
        &[r#""removed":["spec"]"#],
    );
    assert_response(daemon.try_send_records("a 1"), 404, &[]);

    assert_response(add_system(&daemon), 200, &[]);
    assert_eq!(daemon.get_sums(), "");
    assert_eq!(daemon.call_rows("GET", "sums/releases/1"), "a 1");
}

#[test]
fn two_specs_cannot_name_the_same_system() {
    let daemon = start_on_directory();
    let duplicate = "name = 'one'\n".to_owned() + &sum_by_key_case("").spec;
    fs::write(daemon.case.path("all/again.toml"), duplicate).unwrap();
    assert_response(
        daemon.call("POST", "/v1/reload"),
        409,
        &["both have the system `one`"],
    );
}

/// Replaces the table of rates, sets the clock to `now`, and sends a record with the value 1.
fn send_after_table_change(daemon: &TestDaemon, table: &str, now: &str) {
    let path = daemon.case.path("rates.csv");
    fs::write(&path, table).unwrap();
    // A recently modified file counts as still being written.
    fs::File::open(path)
        .unwrap()
        .set_modified(std::time::SystemTime::UNIX_EPOCH)
        .unwrap();
    daemon.set_clock(now);
    // A request makes the supervisor read the clock.
    daemon.get_sums();
    daemon.send_records("a 1");
}

#[test]
fn a_join_table_is_read_again_after_its_refresh_interval() {
    let daemon = TestDaemon::start(create_join_case());
    send_after_table_change(&daemon, "k,rate\na,10\n", "12:00:30");
    assert_eq!(daemon.get_sums(), "a 1");
    send_after_table_change(&daemon, "k,rate\na,10\n", "12:01:00");
    assert_eq!(daemon.get_sums(), "a 11");
}

#[test]
fn a_refresh_keeps_the_old_join_table_if_the_file_is_empty_or_invalid() {
    let daemon = TestDaemon::start(create_join_case());
    send_after_table_change(&daemon, "", "12:01:00");
    assert_eq!(daemon.get_sums(), "a 1");
    send_after_table_change(&daemon, "key\n", "12:02:00");
    assert_eq!(daemon.get_sums(), "a 2");
    assert_mentions(
        &daemon.get_status()["problem"].to_string(),
        &["tables stay as they were", "no column"],
    );
}

#[test]
fn values_from_the_environment_are_never_shown() {
    let case = sum_by_key_case(
        "select.x = \"count(*) filter (where k = '${env.SECRET}')\"\nwhere = \"cast(k || '${env.SECRET}' as int) > 0 or k = 'a'\"",
    );
    let daemon =
        DaemonProcess::spawn(DaemonProcess::serve_command(&case, &[]).env("SECRET", "7734991"))
            .unwrap();
    daemon.api.send_records("1 1, x 2");
    let rejected = daemon.api.call("GET", "/v1/systems/spec/rejected").body;
    assert_eq!(daemon.terminate(), Some(0));
    let CommandOutput {
        status,
        stderr: refusal,
        ..
    } = run_command(DaemonProcess::serve_command(&case, &[]).env("SECRET", "5550123"));
    assert_eq!(status, 2);
    for text in [rejected, refusal] {
        assert!(
            text.contains("${env.SECRET}")
                && !text.contains("7734991")
                && !text.contains("5550123"),
            "{text}"
        );
    }
}
