//! Signals, stalled sinks, panics and exhausted budgets, none of which may lose a record.

use std::io::{BufRead, BufReader};

use super::{
    ApiClient, DaemonProcess, JSON_LINES_HEADER, SUMS, TestDaemon, assert_response,
    http_source_spec, sum_by_key_case, to_json_lines, wait_until,
};
use crate::live::strip_dates;
use crate::support::{CommandOutput, OUT, TestCase, assert_mentions, run_command, summarize_rows};

#[test]
fn acknowledged_records_survive_sigterm_and_sigkill() {
    for is_killed in [false, true] {
        let case = sum_by_key_case("select.n = 'count(*)'");
        let daemon = DaemonProcess::start(&case);
        daemon.api.send_records("a 4");
        daemon.api.send_records("a 6");
        if is_killed {
            drop(daemon)
        } else {
            assert_eq!(daemon.terminate(), Some(0))
        }
        let daemon = DaemonProcess::start(&case);
        daemon.api.send_records("a 5");
        assert_eq!(daemon.api.call_rows("POST", "sums/release"), "a 15 3");
    }
}

/// Kills a daemon with the rollup `history` and the window `minutes` after the window of 10:59 has
/// closed. Then restarts it, and sends a record for that window and one for 11:30.
fn send_late_record_after_a_kill(case: &TestCase) -> DaemonProcess {
    let daemon = DaemonProcess::start(case);
    daemon.api.send_records("a 1 10:59:58, a 2 11:00:01");
    wait_until(|| !case.read_text("out.jsonl").is_empty());
    drop(daemon);
    let daemon = DaemonProcess::start(case);
    daemon.api.send_records("a 8 10:59:59, a 4 11:30:00");
    daemon
}

fn create_rollup_and_window_case() -> TestCase {
    let cells = "[cells.history]
                 type = 'rollup'
                 time = 'ts'
                 every = 'hour..month'
                 select.total = 'sum(v)'
                 [cells.minutes]
                 type = 'window'
                 time = 'ts'
                 size = '1m'
                 wait = '0s'
                 select.total = 'sum(v)'
                 route.AggregationResult = 'out'";
    TestCase::new(http_source_spec("['history', 'minutes']") + cells + OUT)
}

#[test]
fn rollup_granularities_agree_after_a_kill() {
    let case = create_rollup_and_window_case();
    let daemon = send_late_record_after_a_kill(&case);
    assert_eq!(
        daemon.api.call_rows("GET", "history/state"),
        "hour 10:00:00 9 | hour 11:00:00 6 | day 00:00:00 15 | month 2026-05-01T00:00:00 15"
    );
}

#[test]
fn a_closed_window_stays_closed_after_a_kill() {
    let case = create_rollup_and_window_case();
    let daemon = send_late_record_after_a_kill(&case);
    assert_mentions(
        &daemon.api.call_rows("GET", "/v1/systems/spec/rejected"),
        &["minutes late", "in, record 3"],
    );
    assert_eq!(
        daemon.api.call_rows("POST", "minutes/release"),
        "11:30:00 11:31:00 4"
    );
    // The open window neither delays the stop nor is written by it.
    assert_eq!(daemon.terminate(), Some(0));
    let output = summarize_rows(&case.read_rows("out.jsonl"));
    assert_eq!(
        strip_dates(&output),
        "10:59:00 11:00:00 1 | 11:00:00 11:01:00 2"
    );
}

#[test]
fn a_second_daemon_on_the_same_state_is_refused() {
    let case = sum_by_key_case("");
    let first = DaemonProcess::start(&case);
    let CommandOutput {
        status,
        stderr: message,
        ..
    } = run_command(&mut DaemonProcess::serve_command(&case, &[]));
    assert_eq!(status, 1);
    assert_mentions(&message, &["another Weir", "weir-state"]);
    first.api.send_records("a 1");
    assert_eq!(first.api.get_sums(), "a 1");
}

#[test]
fn a_stalled_sink_blocks_no_request_and_loses_no_row() {
    let case = sum_by_key_case(
        "route.AggregationResult = 'out'\nmeta = ['release']\n[cells.out]\ntype = 'file_sink'\npath = 'pipe'",
    );
    assert!(
        std::process::Command::new("mkfifo")
            .arg(case.path("pipe"))
            .status()
            .unwrap()
            .success()
    );
    let daemon = TestDaemon::start_with(case, |settings, _| {
        settings.options.batch_rows = 1;
        settings.budgets.unsent = 150_000;
    });
    let api = &daemon.api;
    std::thread::scope(|scope| {
        scope.spawn(|| (0..20).for_each(|_| drop(api.call_json("POST", "sums/release"))));
        (0..20).for_each(|batch| {
            api.send_records(
                &(0..50)
                    .map(|key| format!("k{batch}-{key} 1"))
                    .collect::<Vec<_>>()
                    .join(","),
            )
        });
    });
    // Above the budget for unsent rows, records are refused but releases succeed.
    wait_until(|| {
        api.call_json("POST", "sums/release")["rows"]
            .as_array()
            .unwrap()
            .len()
            == 1000
            && api.get_status()["condition"] == "full"
    });
    assert_response(api.try_send_records("a 1"), 429, &["unsent_budget"]);
    let last = api.call_json("POST", "sums/release?reset=true")["release"].to_string();
    let rows = BufReader::new(std::fs::File::open(daemon.case.path("pipe")).unwrap())
        .lines()
        .map(Result::unwrap);
    assert_eq!(
        rows.filter(|row| row.ends_with(&format!(",1,{last}")))
            .take(1000)
            .count(),
        1000
    );
    wait_until(|| api.try_send_records("a 1").status == 200);
}

#[test]
fn a_record_that_panics_a_cell_is_rejected_and_affects_no_other_system() {
    let spec = http_source_spec("['trail', 'sums']") + SUMS + "[cells.trail]\ntype = 'trail'";
    let case = TestCase {
        registry: crate::typed::registry,
        ..TestCase::new(spec).with_file("healthy.toml", sum_by_key_case("").spec)
    };
    let healthy = case.path("healthy.toml");
    let mut daemon = TestDaemon::start_with(case, |settings, _| settings.specs.push(healthy));
    let post_to_healthy_system = |api: &ApiClient, records| {
        api.try_call(
            "POST",
            "/v1/systems/healthy/cells/in/records",
            &[JSON_LINES_HEADER],
            to_json_lines(records).as_bytes(),
        )
        .unwrap()
        .status
    };
    daemon.send_records("a 1");
    assert_eq!(post_to_healthy_system(&daemon, "a -1"), 200);
    daemon.send_records("a 2, a -3, b 4, a -5, a 6");
    daemon.send_records("a 7");
    assert_eq!(post_to_healthy_system(&daemon, "a -2"), 200);
    for _ in 0..2 {
        assert_eq!(
            daemon.call_rows("GET", "trail/state"),
            "a [1, 2, 6, 7] | b [4]"
        );
        assert_eq!(daemon.get_sums(), "a 16 | b 4");
        let rejected = daemon.call_rows("GET", "/v1/systems/spec/rejected");
        assert_mentions(
            &rejected,
            &[
                "`trail` panicked: a negative reading",
                "in, record 3",
                "\"v\":-3",
                "\"v\":-5",
            ],
        );
        assert_eq!(rejected.split(" | ").count(), 2);
        assert_eq!(
            daemon.call_rows("GET", "/v1/systems/healthy/cells/sums/state"),
            "a -3"
        );
        assert_eq!(
            daemon.call_json("GET", "/v1/systems/healthy")["failures"],
            0
        );
        daemon.restart();
    }
}

#[test]
fn a_system_above_its_state_budget_refuses_records_until_a_reset() {
    let daemon = TestDaemon::start_with(sum_by_key_case(""), |settings, _| {
        settings.budgets.state = 2000
    });
    daemon.send_records(
        &(0..300)
            .map(|key| format!("k{key} 1"))
            .collect::<Vec<_>>()
            .join(","),
    );
    daemon.call_json("POST", "sums/release");
    assert_response(
        daemon.try_send_records("a 1"),
        429,
        &["state_budget", "release with reset"],
    );
    assert_eq!(
        daemon.call_json("POST", "sums/release?reset=true")["rows"]
            .as_array()
            .unwrap()
            .len(),
        300
    );
    daemon.send_records("a 1");
}

#[test]
fn a_paused_system_refuses_records_after_a_restart_but_still_releases() {
    let mut daemon = TestDaemon::start(sum_by_key_case(""));
    daemon.send_records("a 1");
    assert_eq!(
        daemon.call_json("POST", "/v1/systems/spec/pause")["condition"],
        "paused"
    );
    daemon.restart();
    assert_response(daemon.try_send_records("a 2"), 429, &["paused"]);
    assert_eq!(daemon.call_rows("POST", "sums/release"), "a 1");
    daemon.call_json("POST", "/v1/systems/spec/resume");
    daemon.send_records("a 4");
    assert_eq!(daemon.get_sums(), "a 5");
}

#[test]
fn a_daemon_above_its_memory_budget_refuses_records_but_still_releases() {
    let daemon = TestDaemon::start(sum_by_key_case(""));
    daemon.send_records("a 1");
    daemon
        .settings
        .budgets
        .is_out_of_memory
        .store(true, std::sync::atomic::Ordering::SeqCst);
    assert_response(daemon.try_send_records("a 100"), 429, &["memory_budget"]);
    assert_eq!(daemon.call_rows("POST", "sums/release?reset=true"), "a 1");
    daemon
        .settings
        .budgets
        .is_out_of_memory
        .store(false, std::sync::atomic::Ordering::SeqCst);
    daemon.send_records("a 2");
    assert_eq!(daemon.get_sums(), "a 2");
}
