//! Compares `running` with a recomputation of each frame.

use std::collections::BTreeSet;
use std::fmt::Write;

use proptest::prelude::*;
use serde_json::{Value, json};

use super::{format_cell, format_time};
use crate::support::{TestCase, seeded_config, test_options};

const SELECT: &str = "select.n = 'count(*)'
    select.total = 'sum(v)'
    select.mean = 'avg(v)'
    select.low = 'min(v)'
    select.high = \"max(cast(v as string))\"
    select.oldest = 'first(v)'
    select.odd = 'count(*) filter (where v % 2 = 1)'
    select.unique = 'count(distinct v)'
    select.values = 'list(v)'
    select.before = 'lag(v, 2)'
    select.position = 'row_number()'";

#[derive(Clone, Copy, Debug)]
struct Event {
    key: Option<i64>,
    value: Option<i64>,
    seconds: i64,
}

#[derive(Clone, Copy, Debug)]
enum Frame {
    Unbounded,
    Rows(usize),
    Range(i64),
}

/// Returns the output row of the last of `history`, which has the accepted events of one key.
fn compute_row(history: &[Event], frame: Frame) -> Value {
    let current = history[history.len() - 1];
    let start = match frame {
        Frame::Unbounded => 0,
        Frame::Rows(row_count) => history.len().saturating_sub(row_count),
        Frame::Range(length) => {
            history.partition_point(|event| event.seconds < current.seconds - length)
        }
    };
    let values: Vec<i64> = history[start..]
        .iter()
        .filter_map(|event| event.value)
        .collect();
    let total = values.iter().copied().reduce(|total, value| total + value);
    json!({
        "k": current.key,
        "v": current.value,
        "t": format_time(current.seconds),
        "n": history.len() - start,
        "total": total,
        "mean": total.map(|total| total as f64 / values.len() as f64),
        "low": values.iter().min(),
        "high": values.iter().map(i64::to_string).max(),
        "oldest": values.first(),
        "odd": values.iter().filter(|&value| value % 2 == 1).count(),
        "unique": values.iter().collect::<BTreeSet<_>>().len(),
        "values": total.map(|_| &values),
        "before": history.len().checked_sub(3).and_then(|index| history[index].value),
        "position": history.len(),
    })
}

fn run_model(events: &[Event], frame: Frame) -> Vec<Value> {
    let mut accepted: Vec<Event> = Vec::new();
    let mut rows = Vec::new();
    for &event in events {
        let mut history = accepted.clone();
        history.retain(|other| other.key == event.key);
        let is_late = history
            .last()
            .is_some_and(|last| event.seconds < last.seconds);
        if !(is_late && matches!(frame, Frame::Range(_))) {
            accepted.push(event);
            history.push(event);
            rows.push(compute_row(&history, frame));
        }
    }
    rows
}

/// Rounds each `mean`, because parsing JSON may change its last bit.
fn round_means(mut rows: Vec<Value>) -> Vec<Value> {
    for row in &mut rows {
        row["mean"] = json!(row["mean"].as_f64().map(|mean| format!("{mean:.9}")));
    }
    rows
}

fn generate_events() -> impl Strategy<Value = Vec<Event>> {
    let event = (
        prop::option::weighted(0.9, 0..2_i64),
        prop::option::weighted(0.8, 0..12_i64),
        0..3_i64,
    );
    prop::collection::vec(event, 1..100).prop_map(|events| {
        let create_event = |(index, (key, value, delay)): (i64, (_, _, i64))| Event {
            key,
            value,
            seconds: index - delay,
        };
        (0..).zip(events).map(create_event).collect()
    })
}

proptest! {
    #![proptest_config(seeded_config(24))]

    #[test]
    fn rows_match_the_model(
        events in generate_events(),
        frame in prop_oneof![
            Just(Frame::Unbounded),
            (1..8_usize).prop_map(Frame::Rows),
            (0..12_i64).prop_map(Frame::Range),
        ],
    ) {
        let mut csv = String::from("k,v,t\n");
        for Event { key, value, seconds } in &events {
            writeln!(csv, "{},{},{}", format_cell(*key), format_cell(*value), format_time(*seconds)).unwrap();
        }
        let frame_settings = match frame {
            Frame::Unbounded => String::new(),
            Frame::Rows(row_count) => format!("rows = {row_count}"),
            Frame::Range(length) => format!("time = 't'\nrange = '{length}s'"),
        };
        let settings = format!("group_by = ['k']\n{frame_settings}\n{SELECT}");
        let fields = "k = 'int', v = 'int', t = 'timestamp'";
        let case = TestCase::through_cell_with_rejects(fields, &csv, "running", &settings);
        let expected_rows = round_means(run_model(&events, frame));
        prop_assert_eq!(&round_means(case.collect_rows()), &expected_rows);
        prop_assert_eq!(case.read_rows("rejects.jsonl").len(), events.len() - expected_rows.len());
        prop_assert_eq!(&round_means(case.run_restarting(&test_options(2, 5))), &expected_rows);
    }
}
