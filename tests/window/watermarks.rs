//! The progress of event time: idle partitions, the clock, and several input files.

use super::{SELECT_SUM, list_rows, start_live_window};
use crate::live::LiveSystem;
use crate::support::{OUT, TestCase, file_source_spec};

const MINUTE_WINDOWS: &str = "time = 'ts'\nsize = '1m'\nwait = '0s'\n";

#[test]
fn last_window_fires_when_input_is_idle() {
    let mut live = start_live_window(&format!("{MINUTE_WINDOWS}idle = '2s'"), "10:00:41");
    live.send_record("in", "10:00:05", 2);
    live.send_record("in", "10:00:40", 3);
    // Event time follows the clock with the lag of the last record, which is 1 second.
    assert_eq!(live.advance_clock("10:01:00"), "");
    assert_eq!(live.advance_clock("10:01:01"), "10:00:00 10:01:00 5");
    assert_eq!(live.advance_clock("10:09:00"), "");

    live.send_record("in", "10:00:50", 7);
    let (final_rows, case) = live.finish();
    assert_eq!(final_rows, "");
    assert_eq!(case.summarize_rejects(), "late 7");
}

#[test]
fn source_without_records_blocks_the_watermark_only_until_it_is_idle() {
    let unused_source = file_source_spec("none.csv", LiveSystem::FIELDS, "'cell'")
        .replace("cells.in", "cells.unused");
    let settings = format!("{SELECT_SUM}{MINUTE_WINDOWS}idle = '2s'\n{unused_source}");
    let case = TestCase::through_cell(LiveSystem::FIELDS, "", "window", &settings);
    let mut live = LiveSystem::start(case, "10:01:10");
    live.send_record("in", "10:00:05", 5);
    assert_eq!(live.advance_clock("10:01:11"), "");
    live.send_record("in", "10:01:10", 1);
    assert_eq!(live.advance_clock("10:01:11.9"), "");
    assert_eq!(live.advance_clock("10:01:12"), "10:00:00 10:01:00 5");
}

#[test]
fn historical_records_are_not_late_for_being_behind_the_clock() {
    let mut live = start_live_window(MINUTE_WINDOWS, "10:00:00");
    for (now, event_time, value) in [
        ("10:00:01", "2019-06-01T08:00:10Z", 1),
        ("10:00:59", "2019-06-01T08:00:50Z", 2),
        ("10:01:50", "2019-06-01T08:01:05Z", 4),
    ] {
        assert_eq!(live.advance_clock(now), "");
        live.send_record("in", event_time, value);
    }
    let (rows, _) = live.finish();
    assert_eq!(
        rows.replace("2019-06-01T", ""),
        "08:00:00 08:01:00 3 | 08:01:00 08:02:00 4"
    );
}

#[test]
fn arrival_time_windows_follow_a_forward_jump_of_the_clock() {
    let mut live = start_live_window("size = '1m'", "10:00:10");
    live.send_record("in", "00:00:00", 3);
    assert_eq!(live.advance_clock("15:00:00"), "10:00:00 10:01:00 3");
    assert_eq!(live.advance_clock("15:00:10"), "");
    live.send_record("in", "00:00:00", 4);
    assert_eq!(live.advance_clock("15:00:59"), "");
    assert_eq!(live.advance_clock("15:01:00"), "15:00:00 15:01:00 4");
}

#[test]
fn future_records_never_advance_the_watermark_past_the_clock() {
    let live = start_live_window("time = 'ts'\nsize = '1m'\nwait = '30s'", "10:01:10");
    live.send_record("in", "10:00:10", 1);
    // The first is beyond `max_ahead` and is rejected. The second is accepted.
    live.send_record("in", "2096-01-01", 64);
    live.send_record("in", "18:00:00", 8);
    live.send_record("in", "10:00:20", 2);
    live.send_record("in", "10:01:10", 4);
    let (rows, case) = live.finish();
    assert_eq!(
        rows,
        "10:00:00 10:01:00 3 | 10:01:00 10:02:00 4 | 18:00:00 18:01:00 8"
    );
    assert_eq!(case.summarize_rejects(), "future 64");
}

#[test]
fn each_file_is_a_partition_and_windows_wait_for_all_partitions() {
    let window = format!(
        "[cells.cell]\ntype = 'window'\n{MINUTE_WINDOWS}{SELECT_SUM}route.AggregationResult = 'out'"
    );
    let create_csv =
        |value: i64| format!("ts,v\n2026-05-04T10:00:10Z,{value}\n2026-05-04T10:05:00Z,{value}\n");
    let case =
        TestCase::new(file_source_spec("*.csv", LiveSystem::FIELDS, "'cell'") + &window + OUT)
            .with_file("a.csv", create_csv(1))
            .with_file("b.csv", create_csv(2));
    assert_eq!(
        list_rows(&case),
        ["10:00:00 10:01:00 3", "10:05:00 10:06:00 3"]
    );
}
