//! Compares `window` with a naive reference model, including the handling of late records.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use proptest::prelude::*;
use serde_json::{Value, json};
use weir::cell::time::SECOND;
use weir::{MemoryPool, Options};

use crate::aggregate_model::{
    FIELDS, FUNCTIONS, Model, Record, TIME_ORDERED_FUNCTIONS, arbitrary_record, assert_close,
    format_selects, group_by_key,
};
use crate::support::{OUT, REJECTS, TestCase, file_source_spec, seeded_config, test_options};

/// All durations in this file are in seconds.
#[derive(Clone, Copy, Debug)]
enum WindowKind {
    FixedSize { size: i64, slide: i64 },
    Session { gap: i64 },
}

#[derive(Clone, Debug)]
struct TimedRecord {
    /// Seconds since 1970.
    time: i64,
    record: Record,
}

fn generate_window_kind() -> impl Strategy<Value = WindowKind> {
    prop_oneof![
        (1..8_i64).prop_map(|size| WindowKind::FixedSize { size, slide: size }),
        (1..5_i64, 1..12_i64).prop_map(|(slide, overlap)| WindowKind::FixedSize {
            size: slide + overlap,
            slide
        }),
        (1..12_i64).prop_map(|gap| WindowKind::Session { gap }),
    ]
}

/// Generates records whose times increase from before 1970, each delayed by up to `max_delay`.
fn generate_records(max_delay: i64) -> impl Strategy<Value = Vec<TimedRecord>> {
    let interval = prop_oneof![20 => 0..3_i64, 1 => 10..40_i64];
    prop::collection::vec((interval, 0..=max_delay, arbitrary_record()), 0..70).prop_map(
        |arrivals| {
            let mut now = -30;
            let mut records = Vec::new();
            for (interval, delay, record) in arrivals {
                now += interval;
                records.push(TimedRecord {
                    time: now - delay,
                    record,
                });
            }
            records
        },
    )
}

fn create_case(
    records: &[TimedRecord],
    kind: WindowKind,
    wait: Option<i64>,
    functions: &[Model],
) -> TestCase {
    let mut lines = String::new();
    for timed in records {
        let mut line = timed.record.to_json();
        line["ts"] = timed.time.into();
        lines += &format!("{line}\n");
    }
    let mut settings = match kind {
        WindowKind::FixedSize { size, slide } => format!("size = '{size}s'\nslide = '{slide}s'\n"),
        WindowKind::Session { gap } => format!("gap = '{gap}s'\n"),
    };
    if let Some(wait) = wait {
        settings += &format!("wait = '{wait}s'\n");
    }
    settings += &format_selects(functions);
    let cell = format!(
        "[cells.cell]\ntype = 'window'\ntime = 'ts'\ngroup_by = ['k']\n{settings}
         route = {{ AggregationResult = 'out', Rejected = 'rejects' }}"
    );
    let fields = format!("{FIELDS}, ts = {{ type = 'timestamp', unit = 's' }}");
    TestCase::new(file_source_spec("in.jsonl", &fields, "'cell'") + &cell + OUT + REJECTS)
        .with_file("in.jsonl", lines)
}

/// Returns the windows that contain any of the `records` of one key, in ascending order.
fn list_windows(records: &[&TimedRecord], kind: WindowKind) -> Vec<Range<i64>> {
    let mut times: Vec<i64> = records.iter().map(|timed| timed.time).collect();
    times.sort();
    let mut windows = Vec::new();
    match kind {
        WindowKind::FixedSize { size, slide } => {
            for time in times {
                for start in time - size + 1..=time {
                    if start % slide == 0 {
                        windows.push(start..start + size);
                    }
                }
            }
        }
        WindowKind::Session { gap } => {
            for run in times.chunk_by(|earlier, later| later - earlier < gap) {
                windows.push(run[0]..run[run.len() - 1] + gap);
            }
        }
    }
    windows.sort_by_key(|window| window.start);
    windows.dedup();
    windows
}

/// Returns the end of the window that determines whether `timed` is late: the session of the
/// `accepted` records that contains it, or else the earliest window that it would have alone.
fn find_deciding_end(timed: &TimedRecord, accepted: &[&TimedRecord], kind: WindowKind) -> i64 {
    let mut windows = Vec::new();
    if let WindowKind::Session { .. } = kind {
        let mut same_key = accepted.to_vec();
        same_key.retain(|other| other.record.key == timed.record.key);
        windows = list_windows(&same_key, kind);
    }
    windows.extend(list_windows(&[timed], kind));
    let window = windows.iter().find(|window| window.contains(&timed.time));
    window.unwrap().end
}

/// Returns the expected row for the `records` of one key in `window`.
fn compute_row(window: &Range<i64>, records: &[&TimedRecord], functions: &[Model]) -> Value {
    let mut records = records.to_vec();
    records.retain(|timed| window.contains(&timed.time));
    let by_arrival: Vec<_> = records.iter().map(|timed| &timed.record).collect();
    records.sort_by_key(|timed| timed.time);
    let by_event_time: Vec<_> = records.iter().map(|timed| &timed.record).collect();
    let format_time = |second: i64| weir::cell::Value::Time(second * SECOND).to_string();
    let mut row = json!({
        "window_start": format_time(window.start),
        "window_end": format_time(window.end),
        "k": by_arrival[0].key,
    });
    for (call, compute_result) in functions {
        let uses_event_time = TIME_ORDERED_FUNCTIONS
            .iter()
            .any(|(other_call, _)| other_call == call);
        row[*call] = compute_result(if uses_event_time {
            &by_event_time
        } else {
            &by_arrival
        });
    }
    row
}

struct ExpectedOutput {
    rows: Vec<Value>,
    /// In the format of [`TestCase::summarize_rejects`].
    rejects: String,
}

fn run_model(
    records: &[TimedRecord],
    kind: WindowKind,
    wait: Option<i64>,
    functions: &[Model],
) -> ExpectedOutput {
    let mut accepted = Vec::new();
    let mut rejects = Vec::new();
    let mut firing_time = i64::MIN;
    for (line_number, timed) in (1..).zip(records) {
        if find_deciding_end(timed, &accepted, kind) <= firing_time {
            rejects.push(format!("late {line_number}"));
            continue;
        }
        accepted.push(timed);
        if let Some(wait) = wait {
            firing_time = firing_time.max(timed.time - wait);
        }
    }
    let mut rows = Vec::new();
    for group in group_by_key(accepted.iter().map(|timed| &timed.record)) {
        let mut same_key = accepted.clone();
        same_key.retain(|timed| timed.record.key == group[0].key);
        for window in list_windows(&same_key, kind) {
            rows.push(compute_row(&window, &same_key, functions));
        }
    }
    ExpectedOutput {
        rows: sort_rows(rows),
        rejects: rejects.join(", "),
    }
}

/// Sorts `rows` by window and key, and checks that each pair occurs once.
fn sort_rows(rows: Vec<Value>) -> Vec<Value> {
    let mut sorted = BTreeMap::new();
    for row in rows {
        let sort_key = ["window_end", "window_start", "k"].map(|name| row[name].to_string());
        let duplicate = sorted.insert(sort_key, row);
        assert_eq!(duplicate, None, "a window was emitted twice");
    }
    sorted.into_values().collect()
}

proptest! {
    #![proptest_config(seeded_config(100))]

    #[test]
    fn windows_and_late_records_match_the_model(
        records in prop_oneof![generate_records(3), generate_records(25)],
        kind in generate_window_kind(),
        wait in prop::option::weighted(0.8, 0..8_i64),
        functions in prop::sample::subsequence([FUNCTIONS, TIME_ORDERED_FUNCTIONS].concat(), 1..4),
        worker_count in 1..4_usize,
        batch_rows in 1..8_usize,
        is_restarting in any::<bool>(),
        budget_bytes in prop::sample::select(vec![usize::MAX, usize::MAX, 10_000]),
    ) {
        let case = create_case(&records, kind, wait, &functions);
        let expected = run_model(&records, kind, wait, &functions);
        let single_batch_rows = case.run_for_rows(&test_options(1, 1000)).unwrap();
        prop_assert!(single_batch_rows.is_sorted_by_key(|row| row["window_end"].to_string()));
        assert_close(&sort_rows(single_batch_rows.clone()), &expected.rows);

        let options = test_options(worker_count, batch_rows);
        let small_batch_rows = if is_restarting {
            case.run_restarting(&options)
        } else {
            let memory = Arc::new(MemoryPool::new(budget_bytes));
            case.run_for_rows(&Options { memory, ..options }).unwrap()
        };
        assert_close(&small_batch_rows, &single_batch_rows);
        prop_assert_eq!(case.summarize_rejects(), expected.rejects);
    }

    #[test]
    fn reordering_within_wait_does_not_change_the_results(
        unordered_records in generate_records(6),
        kind in generate_window_kind(),
        batch_rows in 1..8_usize,
    ) {
        let mut ordered_records = unordered_records.clone();
        ordered_records.sort_by_key(|timed| timed.time);
        let functions = [&FUNCTIONS[..1], &FUNCTIONS[5..6], TIME_ORDERED_FUNCTIONS].concat();
        let run_window = |records: &[TimedRecord]| {
            let case = create_case(records, kind, Some(6), &functions);
            let rows = case.run_for_rows(&test_options(2, batch_rows)).unwrap();
            assert_eq!(case.summarize_rejects(), "");
            sort_rows(rows)
        };
        prop_assert_eq!(run_window(&unordered_records), run_window(&ordered_records));
    }
}
