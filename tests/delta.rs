//! The `delta` cell: growth per key, late readings, and readings that decrease.

use crate::live::LiveSystem;
use crate::support::{TestCase, test_options};

fn build_case(ty: &str, readings: &str, settings: &str) -> TestCase {
    let csv = format!("v\n{}\n", readings.replace(' ', "\n"));
    TestCase::through_cell_with_rejects(
        &format!("v = '{ty}'"),
        &csv,
        "delta",
        &format!("set.v = 'v'\n{settings}"),
    )
}

/// The growths after the first reading. They must be the same if the cell is restored after each
/// record.
#[track_caller]
fn compute_growths(case: &TestCase) -> String {
    let rows = case.collect_rows();
    assert_eq!(case.run_restarting(&test_options(2, 1)), rows);
    format_values(&rows[1..])
}

#[track_caller]
fn assert_growths(readings: &str, expected: &str) {
    assert_eq!(
        compute_growths(&build_case("int", readings, "")),
        expected,
        "{readings}"
    );
}

#[test]
fn small_decrease_is_jitter_and_keeps_the_baseline() {
    assert_growths("1000 999 901 1005", "0 0 5");
    assert_eq!(
        compute_growths(&build_case("decimal(12,1)", "640.4 640.3 640.9", "")),
        "0.0 0.5"
    );
    assert_eq!(
        compute_growths(&build_case("float", "640.5 640.25 641", "")),
        "0.0 0.5"
    );
}

#[test]
fn dropout_adds_no_growth() {
    assert_eq!(
        compute_growths(&build_case(
            "decimal(12,1)",
            "71020.5 71020.9 0 71021.6",
            ""
        )),
        "0.4 0.0 0.7"
    );
    assert_growths("1000 0 0 0 1100", "0 0 0 100");
    assert_growths("71000 71001 7100 71003", "1 0 2");
    assert_growths("71000 0 70999 71001", "0 0 1");
}

#[test]
fn dropout_subtracts_the_growth_that_its_decrease_reported() {
    assert_growths("1000 1010 3 1020", "10 3 7");
}

#[test]
fn large_decrease_is_a_restart_from_zero() {
    assert_growths("700 705 2 6", "5 2 4");
    assert_growths("700 705 2", "5 2");
    assert_growths("1000 900 910", "900 10");
    assert_growths("1000 0 1101", "0 1101");
}

#[test]
fn restart_to_a_high_reading_counts_when_it_is_confirmed() {
    assert_growths("71000 71001 7100 7102", "1 0 7102");
}

#[test]
fn on_fall_restart_treats_every_decrease_as_a_restart() {
    assert_eq!(
        compute_growths(&build_case("int", "1000 999 0 1001", "on_fall = 'restart'")),
        "999 0 1001"
    );
}

#[test]
fn negative_reading_is_rejected_and_changes_nothing() {
    for settings in ["", "on_fall = 'restart'"] {
        let case = build_case("int", "10 -5 12", settings);
        assert_eq!(compute_growths(&case), "2");
        assert_eq!(case.summarize_rejects(), "malformed 3");
    }
}

/// Two interleaved counters. The reading in line 6 is late, and the reading in line 7 is null.
fn build_keyed_case() -> TestCase {
    let csv = "ts,k,v
2026-05-04T10:00:00,a,50
2026-05-04T10:00:10,b,7
2026-05-04T10:00:30,a,53
2026-05-04T10:01:00,a,58
2026-05-04T10:00:45,a,55
2026-05-04T10:01:10,a,
2026-05-04T10:01:30,a,60
2026-05-04T10:02:00,a,67
2026-05-04T10:02:10,b,2
";
    let fields = "ts = 'timestamp', k = 'string', v = 'int'";
    TestCase::through_cell_with_rejects(
        fields,
        csv,
        "delta",
        "by = ['k']\ntime = 'ts'\nset.v = 'v'",
    )
}

fn format_values(rows: &[serde_json::Value]) -> String {
    let values: Vec<_> = rows.iter().map(|row| row["v"].to_string()).collect();
    values.join(" ")
}

#[test]
fn growth_is_per_key_and_a_late_reading_is_rejected() {
    let case = build_keyed_case();
    let rows = case.collect_rows();
    assert_eq!(format_values(&rows), "null null 3 5 null 2 7 2");
    assert_eq!(case.summarize_rejects(), "late 6");
    assert_eq!(case.run_restarting(&test_options(2, 1)), rows);
}

#[test]
fn window_counts_growth_at_the_time_of_the_later_reading() {
    let mut case = build_keyed_case();
    case.spec = case
        .spec
        .replace("route.Record = 'out'", "route.Record = 'minutes'");
    case.spec += "[cells.minutes]
        type = 'window'
        time = 'ts'
        size = '1m'
        where = \"k = 'a'\"
        select.v = 'sum(v)'
        route.AggregationResult = 'out'";
    assert_eq!(format_values(&case.collect_rows()), "3 7 7");
}

#[test]
fn a_key_without_records_for_its_ttl_is_forgotten() {
    let case = TestCase::through_cell(LiveSystem::FIELDS, "", "delta", "set.v = 'v'\nttl = '1h'");
    let mut system = LiveSystem::start(case, "10:00:00");
    for (now, reading, expected_output) in [
        ("10:00:00", 100, "10:00:00 null"),
        ("10:59:59", 103, "10:59:59 3"),
        ("11:59:58", 107, "11:59:58 4"),
        ("12:59:58", 112, "12:59:58 null"),
        ("13:00:00", 118, "13:00:00 6"),
    ] {
        system.advance_clock(now);
        system.send_record("in", now, reading);
        assert_eq!(system.advance_clock(now), expected_output);
    }
}
