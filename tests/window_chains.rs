//! A window whose input is the output of another window.

use proptest::prelude::*;
use weir::cell::Value;
use weir::cell::time::SECOND;

use crate::live::{LiveSystem, parse_instant};
use crate::support::{OUT, TestCase, file_source_spec, seeded_config};

const MINUTES: &str = "time = 'ts'\nsize = '1m'\nwait = '0s'";

fn build_window(name: &str, settings: &str, target: &str) -> String {
    format!(
        "[cells.{name}]\ntype = 'window'\nselect.v = 'sum(v)'\nroute.AggregationResult = '{target}'\n{settings}\n"
    )
}

/// The downstream window is `cell`, which is restored from a checkpoint after each epoch. A late
/// row fails the test.
fn start_chain(upstream_cells: &str, downstream_settings: &str) -> LiveSystem {
    let downstream = build_window(
        "cell",
        &format!("wait = '0s'\n{downstream_settings}"),
        "out",
    );
    let spec = file_source_spec("in.csv", LiveSystem::FIELDS, "'upstream'")
        + upstream_cells
        + &downstream
        + OUT;
    LiveSystem::start(TestCase::new(spec).with_file("in.csv", ""), "10:00:10")
}

#[test]
fn downstream_window_closes_when_input_is_idle() {
    let upstream = build_window(
        "upstream",
        &format!("{MINUTES}\nselect.ts = 'max(ts)'"),
        "cell",
    );
    for time_field in ["window_start", "window_end", "ts"] {
        let mut live = start_chain(&upstream, &format!("time = '{time_field}'\nsize = '5m'"));
        live.send_record("in", "10:00:10", 1);
        assert_eq!(live.advance_clock("10:04:59"), "");
        assert_eq!(live.advance_clock("10:05:00"), "10:00:00 10:05:00 1");
    }
}

#[test]
fn downstream_window_waits_for_an_open_upstream_window() {
    let upstream = build_window("upstream", "time = 'ts'\nsize = '1m'\nwait = '10m'", "cell");
    let mut live = start_chain(&upstream, "time = 'window_start'\nsize = '5m'");
    live.send_record("in", "10:00:10", 1);
    assert_eq!(live.advance_clock("10:14:30"), "");
    live.send_record("in", "10:04:59", 2);
    assert_eq!(live.advance_clock("10:15:00"), "");
    assert_eq!(live.advance_clock("10:30:00"), "10:00:00 10:05:00 3");
}

#[test]
fn downstream_window_waits_for_an_open_session() {
    let upstream = build_window("upstream", "time = 'ts'\ngap = '3m'\nwait = '0s'", "cell");
    let mut live = start_chain(&upstream, "time = 'window_start'\nsize = '5m'");
    live.send_record("in", "10:00:10", 1);
    for time in ["10:04:00", "10:06:00", "10:08:00", "10:10:00"] {
        assert_eq!(live.advance_clock(time), "");
        live.send_record("in", time, 2);
    }
    assert_eq!(live.advance_clock("10:13:00"), "10:00:00 10:05:00 9");
}

#[test]
fn time_that_a_map_has_shifted_back_does_not_become_late() {
    let shift = "[cells.shift]\ntype = 'map'\nroute.Record = 'cell'\n\
                 set = { ts = \"window_start - interval '1 hour'\" }\n";
    let mut live = start_chain(
        &(build_window("upstream", MINUTES, "shift") + shift),
        "time = 'ts'\nsize = '5m'",
    );
    live.send_record("in", "10:00:10", 1);
    assert_eq!(live.advance_clock("10:04:30"), "");
    live.send_record("in", "10:04:30", 2);
    assert_eq!(live.advance_clock("10:06:00"), "09:00:00 09:05:00 3");
}

#[test]
fn chain_of_three_windows_closes_when_input_is_idle() {
    let middle = build_window(
        "middle",
        "time = 'window_start'\nsize = '5m'\nwait = '0s'",
        "cell",
    );
    let mut live = start_chain(
        &(build_window("upstream", MINUTES, "middle") + &middle),
        "time = 'window_start'\nsize = '1h'",
    );
    live.send_record("in", "10:00:10", 1);
    assert_eq!(live.advance_clock("10:59:59"), "");
    assert_eq!(live.advance_clock("11:00:00"), "10:00:00 11:00:00 1");
}

#[test]
fn upstream_window_without_records_does_not_block_the_downstream_window() {
    let unused_source = file_source_spec("in.csv", LiveSystem::FIELDS, "'unused'")
        .replace("cells.in", "cells.unused_source");
    let upstream = build_window("upstream", MINUTES, "cell")
        + &unused_source
        + &build_window("unused", MINUTES, "cell");
    let mut live = start_chain(&upstream, "time = 'window_start'\nsize = '5m'");
    live.send_record("in", "10:00:10", 1);
    assert_eq!(live.advance_clock("10:05:00"), "10:00:00 10:05:00 1");
}

#[test]
fn historical_records_after_an_idle_start_are_not_late_downstream() {
    let mut live = start_chain(
        &build_window("upstream", MINUTES, "cell"),
        "time = 'window_start'\nsize = '5m'",
    );
    assert_eq!(live.advance_clock("11:00:00"), "");
    live.send_record("in", "08:00:00", 1);
    assert_eq!(live.advance_clock("11:05:00"), "08:00:00 08:05:00 1");
}

proptest! {
    #![proptest_config(seeded_config(24))]

    /// Each record arrives after a random pause, and is at most `wait` behind the clock.
    #[test]
    fn every_upstream_row_is_counted_downstream_before_the_input_ends(
        arrivals in prop::collection::vec((0..400_i64, 0..=30_i64), 1..12),
        (window_settings, windows_per_record) in prop::sample::select(vec![
            ("size = '1m'", 1),
            ("size = '7m'", 1),
            ("size = '3m'\nslide = '1m'", 3),
            ("gap = '2m'", 1),
        ]),
        time_field in prop::sample::select(vec!["window_start", "window_end"]),
    ) {
        let upstream_settings = format!("time = 'ts'\nwait = '30s'\n{window_settings}");
        let upstream = build_window("upstream", &upstream_settings, "cell");
        let mut live = start_chain(&upstream, &format!("time = '{time_field}'\nsize = '2m'"));
        let format_time = |instant| Value::Time(instant).to_string();
        let mut now = parse_instant("10:00:10");
        let mut outputs = Vec::new();
        for &(pause, delay) in &arrivals {
            now += pause * SECOND;
            outputs.push(live.advance_clock(&format_time(now)));
            live.send_record("in", &format_time(now - delay * SECOND), 1);
        }
        outputs.push(live.advance_clock("14:00:00"));
        let mut total = 0;
        for row in outputs.iter().flat_map(|rows| rows.split_terminator(" | ")) {
            let (_, sum) = row.rsplit_once(' ').unwrap();
            total += sum.parse::<usize>().unwrap();
        }
        prop_assert_eq!(total, arrivals.len() * windows_per_record);
    }
}
