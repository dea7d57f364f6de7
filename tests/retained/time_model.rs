//! Compares a `window` and a `rollup` with `id` with a list of their current records.

use std::collections::BTreeMap;
use std::fmt::Write;

use proptest::prelude::*;

use super::{format_results, format_settings};
use crate::live::strip_dates;
use crate::support::{TestCase, seeded_config, summarize_rows, test_options};

/// In seconds.
const WAIT: i64 = 5;
/// No window starts before the hour of the records.
const FIRST_SECOND: i64 = 120;

#[derive(Clone, Copy, Debug)]
struct Event {
    id: u32,
    is_void: bool,
    key: i64,
    value: i64,
    /// Seconds since 10:00.
    time: i64,
}

/// Generates events whose times increase, apart from some disorder.
fn generate_events() -> impl Strategy<Value = Vec<Event>> {
    let event = (
        0..12_u32,
        prop::bool::weighted(0.2),
        0..3_i64,
        0..9_i64,
        -16..8_i64,
    );
    prop::collection::vec(event, 1..50).prop_map(|events| {
        let create_event = |(index, (id, is_void, key, value, delay))| Event {
            id,
            is_void,
            key,
            value,
            time: FIRST_SECOND + index * 2 + delay,
        };
        (0_i64..).zip(events).map(create_event).collect()
    })
}

fn format_time(time: i64) -> String {
    format!("10:{:02}:{:02}", time / 60, time % 60)
}

fn create_case(events: &[Event], kind: &str, settings: &str) -> TestCase {
    let mut csv = String::from("op,id,k,v,ts,anchor\n");
    for Event {
        id,
        is_void,
        key,
        value,
        time,
    } in events
    {
        let (time, anchor) = (format_time(*time), format_time(*key * 3));
        match is_void {
            true => writeln!(csv, "void,{id},,,,"),
            false => writeln!(
                csv,
                "set,{id},{key},{value},2026-05-04T{time}Z,2026-05-04T{anchor}Z"
            ),
        }
        .unwrap();
    }
    let fields =
        "op = 'string', id = 'int', k = 'int', v = 'int', ts = 'timestamp', anchor = 'timestamp'";
    TestCase::through_cell_with_rejects(fields, &csv, kind, &format!("time = 'ts'\n{settings}"))
}

fn assert_output(case: &TestCase, expected_rows: &[String]) -> Result<(), TestCaseError> {
    let expected = expected_rows.join(" | ");
    prop_assert_eq!(strip_dates(&case.summarize_output()), &*expected);
    let rows = case.run_restarting(&test_options(2, 3));
    prop_assert_eq!(strip_dates(&summarize_rows(&rows)), expected);
    Ok(())
}

#[derive(Clone, Copy, Debug)]
struct Windows {
    size: i64,
    slide: i64,
    /// Whether the windows of each key count from its own anchor.
    is_anchored: bool,
    moves_late_records: bool,
}

impl Windows {
    fn format_settings(self) -> String {
        let mut settings = format!("size = '{}s'\nwait = '{WAIT}s'\n", self.size);
        if self.slide != self.size {
            settings += &format!("slide = '{}s'\n", self.slide);
        }
        if self.is_anchored {
            settings += "anchor = 'anchor'\n";
        }
        if self.moves_late_records {
            settings += "late = 'next'\n";
        }
        settings
    }

    /// Returns the ends of the windows that contain `event`, in ascending order.
    fn list_ends(self, event: &Event) -> impl Iterator<Item = i64> + use<> {
        let anchor = if self.is_anchored { event.key * 3 } else { 0 };
        (event.time + 1..=event.time + self.size)
            .filter(move |end| (end - anchor) % self.slide == 0)
    }

    /// Returns the rows of the windows that end after `min_end`, and at or before `max_end`.
    fn format_rows(
        self,
        records: &[Event],
        min_end: i64,
        max_end: i64,
        is_recomputed: bool,
    ) -> Vec<String> {
        let mut groups = BTreeMap::<(i64, i64), Vec<i64>>::new();
        for record in records {
            for end in self
                .list_ends(record)
                .filter(|&end| min_end < end && end <= max_end)
            {
                groups
                    .entry((end, record.key))
                    .or_default()
                    .push(record.value);
            }
        }
        let format_row = |((end, key), values): ((i64, i64), Vec<i64>)| {
            let results = format_results(&values, is_recomputed);
            format!(
                "{} {} {key} {results}",
                format_time(end - self.size),
                format_time(end)
            )
        };
        groups.into_iter().map(format_row).collect()
    }

    fn compute_expected_rows(self, events: &[Event], is_recomputed: bool) -> Vec<String> {
        let mut records: Vec<Event> = Vec::new();
        let mut rows = Vec::new();
        let mut firing_time = 0;
        for event in events {
            let mut record = *event;
            if !event.is_void && self.list_ends(event).any(|end| end <= firing_time) {
                if !self.moves_late_records {
                    continue;
                }
                record.time = firing_time;
            }
            records.retain(|other| other.id != event.id);
            if !event.is_void {
                records.push(record);
                let next_firing_time = firing_time.max(event.time - WAIT);
                rows.extend(self.format_rows(
                    &records,
                    firing_time,
                    next_firing_time,
                    is_recomputed,
                ));
                firing_time = next_firing_time;
            }
        }
        rows.extend(self.format_rows(&records, firing_time, i64::MAX, is_recomputed));
        rows
    }
}

fn generate_windows() -> impl Strategy<Value = Windows> {
    let create_tumbling = |(is_anchored, moves_late_records)| Windows {
        size: 10,
        slide: 10,
        is_anchored,
        moves_late_records,
    };
    let sliding = Windows {
        size: 30,
        slide: 10,
        is_anchored: false,
        moves_late_records: false,
    };
    prop_oneof![2 => any::<(bool, bool)>().prop_map(create_tumbling), 1 => Just(sliding)]
}

proptest! {
    #![proptest_config(seeded_config(32))]

    #[test]
    fn a_window_has_the_records_that_were_current_when_it_fired(
        events in generate_events(),
        windows in generate_windows(),
        is_recomputed: bool,
    ) {
        let case = create_case(&events, "window", &(windows.format_settings() + &format_settings(is_recomputed)));
        assert_output(&case, &windows.compute_expected_rows(&events, is_recomputed))?;
    }

    #[test]
    fn each_bucket_has_its_current_records(events in generate_events(), is_recomputed: bool) {
        let mut records: Vec<Event> = Vec::new();
        for event in &events {
            records.retain(|other| other.id != event.id);
            records.extend((!event.is_void).then_some(*event));
        }
        let mut groups = BTreeMap::<_, Vec<i64>>::new();
        for (unit, size) in [("second", 1), ("minute", 60), ("hour", 3600)] {
            for record in &records {
                groups.entry((unit, record.time / size * size, record.key)).or_default().push(record.value);
            }
        }
        let mut expected_rows = Vec::new();
        for ((unit, start, key), values) in groups {
            expected_rows.push(format!("{unit} {} {key} {}", format_time(start), format_results(&values, is_recomputed)));
        }
        let settings = format!("every = 'second..hour'\nrelease_on_end_data = true\n{}", format_settings(is_recomputed));
        assert_output(&create_case(&events, "rollup", &settings), &expected_rows)?;
    }
}
