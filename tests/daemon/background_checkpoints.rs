//! A system keeps working while one of its checkpoints, releases or ticks is blocked.

use std::fs;
use std::path::Path;
use std::time::Duration;

use weir::Access;
use weir::daemon::Settings;

use super::gate_cell::{Blocked, Gate, create_registry};
use super::{
    JSON_LINES_HEADER, SUMS, TestDaemon, assert_response, http_source_spec, list_files,
    sum_by_key_case, to_json_lines, wait_until,
};
use crate::support::{OUT, TestCase};

const ROLLUP: &str = "[cells.history]
                      type = 'rollup'
                      time = 'ts'
                      every = 'hour'
                      select.total = 'sum(v)'\n";
const TIMER: &str = "[cells.tick]
                     type = 'timer'
                     every = '1h'
                     route.AggregationRelease = 'sums'
                     route.AggregationReset = 'sums'\n";

fn create_case(spec: &str) -> TestCase {
    TestCase {
        registry: create_registry,
        ..TestCase::new(spec)
    }
}

/// Makes only commands, ticks and output cause a checkpoint.
fn disable_periodic_checkpoints(settings: &mut Settings, _: &mut Access) {
    settings.checkpoint_every = Duration::MAX;
    settings.watchdog_clock = std::sync::Arc::new(|| 0);
}

/// Starts a daemon whose records pass `gate`, and each of whose requests starts a checkpoint.
fn start_with_gated_input(gate: &Gate, target: &str, cells: &str) -> TestDaemon {
    let spec = http_source_spec("'gate'") + &gate.format_spec(target) + cells;
    TestDaemon::start_with(create_case(&spec), |settings, access| {
        disable_periodic_checkpoints(settings, access);
        settings.checkpoint_every = Duration::ZERO;
    })
}

/// Returns a case in which the results of `sums` pass `gate`, and go to a sink.
fn create_gated_output_case(gate: &Gate, cells: &str) -> TestCase {
    let sums = format!("{SUMS}route.AggregationResult = 'gate'\n");
    create_case(&(http_source_spec("'sums'") + &sums + &gate.format_spec("out") + cells + OUT))
}

fn copy_directory(source: &Path, destination: &Path) {
    fs::create_dir_all(destination).unwrap();
    for entry in source.read_dir().unwrap() {
        let path = entry.unwrap().path();
        let target = destination.join(path.file_name().unwrap());
        if path.is_dir() {
            copy_directory(&path, &target);
        } else {
            fs::copy(path, target).unwrap();
        }
    }
}

/// Returns a case with the files that killing `daemon` would leave. It must be blocked.
fn copy_state(daemon: &TestDaemon) -> TestCase {
    let case = create_case(&daemon.case.spec);
    copy_directory(&daemon.case.path("weir-state"), &case.path("weir-state"));
    case
}

#[test]
fn records_and_queries_proceed_while_a_commit_is_blocked() {
    let gate = Gate::create();
    let mut daemon = start_with_gated_input(&gate, "sums", SUMS);
    let closed = gate.close(Blocked::Commits);
    daemon.post_with_key("in/records", "first", "a 1");
    closed.wait_until_reached();
    let checkpoint_count = daemon.get_status()["checkpoints"].clone();

    daemon.send_records("a 2, b 4");
    assert_response(daemon.post_with_key("in/records", "first", "a 1"), 200, &[]);
    assert_eq!(daemon.get_sums(), "a 3 | b 4");
    assert_eq!(daemon.get_status()["checkpoints"], checkpoint_count);

    drop(closed);
    daemon.restart();
    assert_response(daemon.post_with_key("in/records", "first", "a 1"), 200, &[]);
    assert_eq!(daemon.get_sums(), "a 3 | b 4");
}

#[test]
fn kill_between_barrier_and_commit_loses_nothing_in_sqlite() {
    let gate = Gate::create();
    let daemon = start_with_gated_input(&gate, "sums", SUMS);
    let closed = gate.close(Blocked::Commits);
    daemon.post_with_key("in/records", "first", "a 1");
    closed.wait_until_reached();
    daemon.send_records("a 2");
    let killed = copy_state(&daemon);
    drop(closed);

    let restarted = TestDaemon::start_with(killed, disable_periodic_checkpoints);
    restarted.post_with_key("in/records", "first", "a 1");
    assert_eq!(restarted.get_sums(), "a 3");
}

#[test]
fn failed_background_commit_restores_all_acknowledged_records() {
    let gate = Gate::create();
    let daemon = start_with_gated_input(&gate, "sums", SUMS);
    let closed = gate.close(Blocked::Commits);
    daemon.send_records("a 1");
    closed.wait_until_reached();
    daemon.send_records("a 2");

    closed.fail_commit();
    wait_until(|| daemon.get_status()["failures"] == 1);
    daemon.send_records("a 4");
    assert_eq!(daemon.get_sums(), "a 7");
}

#[test]
fn rollup_query_includes_the_buckets_of_a_pending_commit() {
    let gate = Gate::create();
    let daemon = start_with_gated_input(&gate, "history", ROLLUP);
    let closed = gate.close(Blocked::Commits);
    daemon.send_records("a 1");
    closed.wait_until_reached();
    let api = &daemon.api;
    std::thread::scope(|scope| {
        let query = scope.spawn(|| api.call_rows("GET", "history/state"));
        (0..20).for_each(|_| api.send_records("a 0"));
        drop(closed);
        assert_eq!(query.join().unwrap(), "hour 10:00:00 1");
    });
}

#[test]
fn full_sqlite_log_makes_records_wait_for_the_commit() {
    let gate = Gate::create();
    let spec = http_source_spec("'gate'") + &gate.format_spec("sums") + SUMS;
    let daemon = TestDaemon::start_with(create_case(&spec), |settings, access| {
        disable_periodic_checkpoints(settings, access);
        settings.budgets.log = 2000;
    });
    let closed = gate.close(Blocked::Commits);
    let api = &daemon.api;
    let measure_log = || -> u64 {
        let segments = list_files(&daemon.case.path("weir-state/ingest"));
        let sizes = segments.iter().map(|path| path.metadata().unwrap().len());
        sizes.sum()
    };
    std::thread::scope(|scope| {
        scope.spawn(|| (0..200).for_each(|_| api.send_records("a 1")));
        wait_until(|| measure_log() > 2000);
        wait_until(|| api.get_status()["log_bytes"].as_u64().unwrap() > 1500);
        assert!(measure_log() < 6000);
        drop(closed);
    });
    assert_eq!(daemon.get_sums(), "a 200");
}

#[test]
fn records_during_a_release_are_acknowledged_and_belong_to_the_next_release() {
    let gate = Gate::create();
    let case = create_gated_output_case(&gate, "");
    let mut daemon = TestDaemon::start_with(case, disable_periodic_checkpoints);
    daemon.send_records("a 1");
    let api = &daemon.api;
    std::thread::scope(|scope| {
        let closed = gate.close(Blocked::Input);
        let release = scope.spawn(|| api.call_rows("POST", "sums/release?reset=true"));
        closed.wait_until_reached();
        for _ in 0..2 {
            assert_response(api.post_with_key("in/records", "key", "a 10"), 200, &[]);
            api.send_records("a 100");
        }
        drop(closed);
        assert_eq!(release.join().unwrap(), "a 1");
    });
    assert_eq!(daemon.get_sums(), "a 210");

    daemon.restart();
    daemon.post_with_key("in/records", "key", "a 10");
    assert_eq!(daemon.call_rows("POST", "sums/release?reset=true"), "a 210");
    assert_eq!(daemon.stop_and_read_output(), "a 1 | a 210");
}

#[test]
fn records_are_acknowledged_while_a_cell_is_stalled() {
    // Each request takes at least 32 KiB of a channel's 8 MiB, so these would fill two channels.
    const REQUEST_COUNT: usize = 600;
    let gate = Gate::create();
    let spec = http_source_spec("'gate'") + &gate.format_spec("sums") + SUMS;
    let daemon = TestDaemon::start_with(create_case(&spec), disable_periodic_checkpoints);
    let closed = gate.close(Blocked::Input);
    (0..REQUEST_COUNT).for_each(|_| daemon.send_records("a 1"));
    drop(closed);
    assert_eq!(daemon.get_sums(), format!("a {REQUEST_COUNT}"));
}

#[test]
fn kill_during_a_tick_keeps_later_records_out_of_its_release_in_sqlite() {
    let gate = Gate::create();
    let case = create_gated_output_case(&gate, TIMER);
    let mut daemon = TestDaemon::start_with(case, disable_periodic_checkpoints);
    daemon.send_records("a 1");
    let closed = gate.close(Blocked::Input);
    daemon.set_clock("13:00:00");
    closed.wait_until_reached();
    daemon.send_records("a 10");
    let killed = copy_state(&daemon);
    drop(closed);
    assert_eq!(daemon.get_sums(), "a 10");
    assert_eq!(daemon.stop_and_read_output(), "a 1");

    let restarted = TestDaemon::start_with(killed, disable_periodic_checkpoints);
    assert_eq!(restarted.get_sums(), "a 10");
    assert_eq!(restarted.call_rows("GET", "sums/releases/1"), "a 1");
}

#[test]
fn another_system_proceeds_while_a_release_is_blocked() {
    let gate = Gate::create();
    let case =
        create_gated_output_case(&gate, "").with_file("other.toml", sum_by_key_case("").spec);
    let other_spec = case.path("other.toml");
    let daemon = TestDaemon::start_with(case, |settings, access| {
        disable_periodic_checkpoints(settings, access);
        settings.specs.push(other_spec);
    });
    daemon.send_records("a 1");
    let api = &daemon.api;
    std::thread::scope(|scope| {
        let closed = gate.close(Blocked::Commits);
        scope.spawn(|| api.call_rows("POST", "sums/release?reset=true"));
        closed.wait_until_reached();
        let body = to_json_lines("b 2");
        let path = "/v1/systems/other/cells/in/records";
        let response = api.try_call("POST", path, &[JSON_LINES_HEADER], body.as_bytes());
        assert_response(response.unwrap(), 200, &[]);
        let path = "/v1/systems/other/cells/sums/release?reset=true";
        assert_eq!(api.call_rows("POST", path), "b 2");
    });
}

#[test]
fn records_are_acknowledged_while_sqlite_is_locked() {
    let daemon = TestDaemon::start_with(sum_by_key_case(""), disable_periodic_checkpoints);
    let database = rusqlite::Connection::open(daemon.case.path("weir-state/weir.db")).unwrap();
    database.execute_batch("BEGIN IMMEDIATE").unwrap();
    assert_response(daemon.post_with_key("in/records", "key", "a 1"), 200, &[]);
    assert_eq!(daemon.get_sums(), "a 1");
}
