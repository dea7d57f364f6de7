//! `stream_join` and `running` in a daemon: kills, reloads and erasure.

use std::fmt::Write;

use super::{format_split_join, format_time};
use crate::daemon::erasure::{ERASED, assert_no_file_has_erased_value, erase_value};
use crate::daemon::{
    DaemonProcess, JSON_LINES_HEADER, TestDaemon, assert_response, http_source_spec, wait_until,
};
use crate::support::{OUT, TestCase, test_options};

/// A left join of the odd values of `in` with its even ones.
fn format_join_spec() -> String {
    let settings = "kind = 'left'\non.k = 'k'\ntime = ['ts', 'ts']\nbetween = ['-2s', '5s']\nwait = '3s'\nidle = '1d'
        select = { l = 'left.v', r = 'right.v' }";
    http_source_spec("['lefts', 'rights']") + &format_split_join("v % 2 = 1", settings) + OUT
}

fn format_running_spec(settings: &str) -> String {
    http_source_spec("'cell'")
        + "[cells.cell]\ntype = 'running'\ngroup_by = ['k']\nroute.Record = 'out'\n"
        + settings
        + OUT
}

/// Asserts that a daemon that is killed after every few requests writes the rows of a batch run.
fn assert_kills_change_nothing(spec: &str) {
    let mut requests = vec![String::new(); 20];
    for value in 0..200_i64 {
        // The last record makes all earlier ones due.
        let seconds = if value == 199 {
            1000
        } else {
            value - value % 3
        };
        let time = format_time(seconds);
        let key = value * value % 11;
        let value = if value == 199 { 200 } else { value };
        let request = &mut requests[(value as usize / 10).min(19)];
        writeln!(request, r#"{{"ts":"{time}","k":"{key}","v":{value}}}"#).unwrap();
    }
    let batch_spec = spec.replace(
        "type = 'http_source'",
        "type = 'file_source'\npath = 'in.jsonl'",
    );
    let batch_case = TestCase::new(batch_spec).with_file("in.jsonl", requests.concat());
    batch_case.run_for_report(&test_options(1, 1024)).unwrap();
    let expected = batch_case.read_text("out.jsonl");

    let case = TestCase::new(spec);
    for requests in requests.chunks(5) {
        let daemon = DaemonProcess::start(&case);
        for (index, request) in requests.iter().enumerate() {
            let response = daemon.api.try_call(
                "POST",
                "in/records",
                &[JSON_LINES_HEADER],
                request.as_bytes(),
            );
            assert_response(response.unwrap(), 200, &[]);
            // An erasure takes a checkpoint.
            if index == 2 {
                erase_value(&daemon.api, "absent");
            }
        }
    }
    let _daemon = DaemonProcess::start(&case);
    wait_until(|| case.read_text("out.jsonl").len() >= expected.len());
    assert_eq!(case.read_text("out.jsonl"), expected);
}

#[test]
fn kills_do_not_change_the_rows_of_a_join() {
    assert_kills_change_nothing(&format_join_spec());
}

#[test]
fn kills_do_not_change_the_rows_of_a_sliding_frame() {
    let settings = "time = 'ts'\nrange = '30s'\nselect = { total = 'sum(v)', oldest = 'first(v)', before = 'lag(v)' }";
    assert_kills_change_nothing(&format_running_spec(settings));
}

#[test]
fn a_reload_keeps_the_rows_of_a_join_unless_they_lack_a_field() {
    let mut daemon = TestDaemon::start(TestCase::new(format_join_spec()));
    daemon.send_records("a 1 10:00:10");
    assert_response(
        daemon.reload("r = 'right.v'", "r = 'right.ts'", ""),
        409,
        &["stored fields"],
    );
    assert_response(daemon.reload("'5s'", "'6s'", ""), 409, &["between"]);
    assert_response(
        daemon.reload("r = 'right.v'", "r = 'right.v * 10'", ""),
        200,
        &[],
    );
    // The rows before 10:00:07 may have been freed, so a longer `wait` does not admit them.
    assert_response(daemon.reload("wait = '3s'", "wait = '1h'", ""), 200, &[]);
    daemon.send_records("a 3 10:00:06, a 2 10:00:11");
    assert_eq!(daemon.stop_and_read_output(), "1 20");
}

#[test]
fn a_call_that_a_reload_adds_counts_from_then_on() {
    for frame in ["", "rows = 5"] {
        let spec = format_running_spec(&format!("{frame}\nselect.v = 'sum(v)'"));
        let mut daemon = TestDaemon::start(TestCase::new(spec));
        daemon.send_records("a 1");
        let reload = daemon.reload("'sum(v)'", "'sum(v) + count(*)'", "");
        assert_response(reload, 409, &["counted more records"]);
        let reload = daemon.reload("select.v", "select.ts = 'count(*)'\nselect.v", "");
        assert_response(reload, 200, &[]);
        daemon.send_records("a 2");
        assert_response(daemon.call("POST", "cell/reset?where=k = 'a'"), 200, &[]);
        daemon.send_records("a 4");
        assert_eq!(
            daemon.stop_and_read_output(),
            "10:00:00 a 1 | 1 a 3 | 1 a 4"
        );
    }
}

#[test]
fn a_late_record_of_a_join_can_be_retried_after_a_reload() {
    let mut daemon = TestDaemon::start(TestCase::new(format_join_spec()));
    daemon.send_records("a 1 10:00:10, a 2 10:00:00");
    let reload = daemon.reload(
        "['-2s', '5s']\nwait = '3s'",
        "['-1m', '5s']\nwait = '1m'",
        "discard=cell",
    );
    assert_response(reload, 200, &[]);
    daemon.send_records("a 3 10:00:10");
    let retry = daemon.call_json("POST", "/v1/systems/spec/rejected/retry");
    assert_eq!([&retry["retried"], &retry["rejected"]], [1, 0]);
    assert_eq!(daemon.stop_and_read_output(), "3 2");
}

#[test]
fn an_erasure_removes_the_stored_rows_and_timers_of_a_join() {
    let mut daemon = TestDaemon::start(TestCase::new(format_join_spec()));
    daemon.send_records(&format!("{ERASED} 1, b 3"));
    daemon.restart();
    erase_value(&daemon, ERASED);
    assert_no_file_has_erased_value(&daemon.case);
    daemon.send_records("c 2 11:00:00");
    assert_eq!(daemon.stop_and_read_output(), "3 null");
}
