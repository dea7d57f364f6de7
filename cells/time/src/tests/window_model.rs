//! Compares `window` with a model that stores the records of each open window.

use proptest::prelude::*;

use super::driver::{CellDriver, EventOutput};
use super::events::{
    Condition, Event, Execution, KEY_COUNT, Record, create_config, format_customer,
    generate_events, generate_execution, get_region,
};

/// All durations are in seconds.
#[derive(Clone, Copy, Debug)]
enum WindowKind {
    FixedSize { size: i64, slide: i64, keep: i64 },
    Session { gap: i64 },
}

/// A wait that no record reaches.
const LONG_WAIT: i64 = 100_000;

fn format_settings(kind: WindowKind, wait: i64) -> String {
    let bounds = match kind {
        WindowKind::FixedSize { size, slide, keep } => {
            let bounds = format!("size = '{size}s'\nslide = '{slide}s'");
            match keep {
                0 => bounds,
                _ => format!("{bounds}\nlate = 'update'\nkeep = '{keep}s'"),
            }
        }
        WindowKind::Session { gap } => format!("gap = '{gap}s'"),
    };
    format!(
        "{bounds}\nwait = '{wait}s'\nselect = {{ n = 'count(*)', total = 'sum(v)', last = 'last(v)' }}"
    )
}

/// The records of one key in one window.
struct Group {
    key: i64,
    start: i64,
    end: i64,
    records: Vec<Record>,
}

impl Group {
    fn format_row(&self) -> String {
        let Self {
            key,
            start,
            end,
            records,
        } = self;
        let total: i64 = records.iter().map(|record| record.value).sum();
        // The values increase with the order of arrival.
        let last = records
            .iter()
            .max_by_key(|record| (record.time, record.value));
        let key_fields = format!("{} {}", get_region(*key), format_customer(*key));
        format!(
            "{start} {end} {key_fields} {} {total} {}",
            records.len(),
            last.unwrap().value
        )
    }
}

struct Model {
    kind: WindowKind,
    wait: i64,
    firing_time: i64,
    groups: Vec<Group>,
    /// For each key, the end of the last window that the watermark has closed.
    last_fired_ends: Vec<i64>,
    output: EventOutput,
}

impl Model {
    fn new(kind: WindowKind, wait: i64) -> Self {
        Self {
            kind,
            wait,
            firing_time: i64::MIN,
            groups: Vec::new(),
            last_fired_ends: vec![i64::MIN; KEY_COUNT as usize],
            output: EventOutput::default(),
        }
    }

    /// Returns whether `record` is accepted.
    fn add_to_fixed_windows(&mut self, record: Record, size: i64, slide: i64, keep: i64) -> bool {
        let starts = (record.time - size + 1..=record.time).filter(|start| start % slide == 0);
        for start in starts {
            let end = start + size;
            if end + keep <= self.firing_time {
                return false;
            }
            let is_same = |group: &mut Group| group.key == record.key && group.start == start;
            let previous = self
                .groups
                .extract_if(.., is_same)
                .flat_map(|group| group.records);
            let group = Group {
                key: record.key,
                start,
                end,
                records: previous.chain([record]).collect(),
            };
            if end <= self.firing_time {
                self.output.rows.push(group.format_row());
            }
            self.groups.push(group);
        }
        true
    }

    /// Returns whether `record` is accepted.
    fn add_to_session(&mut self, record: Record, gap: i64) -> bool {
        let Record { key, time, .. } = record;
        let has_record =
            |group: &Group| group.key == key && (group.start..group.end).contains(&time);
        let is_closed = time + gap <= self.firing_time || time < self.last_fired_ends[key as usize];
        if is_closed && !self.groups.iter().any(has_record) {
            return false;
        }
        let mut merged = Group {
            key,
            start: time,
            end: time + gap,
            records: vec![record],
        };
        let overlaps =
            |group: &mut Group| group.key == key && group.start < time + gap && time < group.end;
        for group in self.groups.extract_if(.., overlaps) {
            merged.start = merged.start.min(group.start);
            merged.end = merged.end.max(group.end);
            merged.records.extend(group.records);
        }
        self.groups.push(merged);
        true
    }

    fn fire_windows(&mut self, firing_time: i64) {
        for group in &self.groups {
            if self.firing_time < group.end && group.end <= firing_time {
                self.output.rows.push(group.format_row());
                let last_end = &mut self.last_fired_ends[group.key as usize];
                *last_end = group.end.max(*last_end);
            }
        }
        self.firing_time = self.firing_time.max(firing_time);
        let keep = match self.kind {
            WindowKind::FixedSize { keep, .. } => keep,
            WindowKind::Session { .. } => 0,
        };
        self.groups
            .retain(|group| group.end + keep > self.firing_time);
    }

    fn add_record(&mut self, record: Record) {
        let is_accepted = match self.kind {
            WindowKind::FixedSize { size, slide, keep } => {
                self.add_to_fixed_windows(record, size, slide, keep)
            }
            WindowKind::Session { gap } => self.add_to_session(record, gap),
        };
        if is_accepted {
            self.fire_windows(record.time - self.wait);
        } else {
            self.output.rejected_count += 1;
        }
    }

    fn emit_groups(&mut self, condition: Condition, min_end: i64) {
        for group in &self.groups {
            if condition.is_match(group.key) && group.end > min_end {
                self.output.rows.push(group.format_row());
            }
        }
    }

    fn run_to_end(mut self, events: &[Event]) -> Vec<EventOutput> {
        let mut outputs = Vec::new();
        for event in events {
            match *event {
                Event::Records(ref records) => {
                    records.iter().for_each(|&record| self.add_record(record))
                }
                Event::Close(condition) => {
                    self.emit_groups(condition, i64::MIN);
                    self.groups.retain(|group| !condition.is_match(group.key));
                }
                Event::Query(condition) => self.emit_groups(condition, self.firing_time),
                Event::Erase(key) => {
                    self.groups.retain(|group| group.key != key);
                    self.last_fired_ends[key as usize] = i64::MIN;
                }
            }
            outputs.push(std::mem::take(&mut self.output));
        }
        self.fire_windows(i64::MAX);
        outputs.push(self.output);
        outputs
    }
}

fn sort_rows(mut outputs: Vec<EventOutput>) -> Vec<EventOutput> {
    for output in &mut outputs {
        output.rows.sort();
    }
    outputs
}

fn check_window(kind: WindowKind, wait: i64, events: &[Event], execution: Execution) {
    let settings = format_settings(kind, wait);
    let in_memory = CellDriver::start(&settings, Execution::IN_MEMORY).run_to_end(events);
    assert_eq!(
        CellDriver::start(&settings, execution).run_to_end(events),
        in_memory
    );
    let expected = Model::new(kind, wait).run_to_end(events);
    assert_eq!(sort_rows(in_memory), sort_rows(expected));
}

fn generate_wait() -> impl Strategy<Value = i64> {
    prop_oneof![3 => 0..6_i64, 1 => Just(LONG_WAIT)]
}

fn generate_keep() -> impl Strategy<Value = i64> {
    prop_oneof![2 => Just(0), 1 => 1..8_i64]
}

proptest! {
    #![proptest_config(create_config(30))]

    #[test]
    fn tumbling_windows_match_the_model(
        size in 1..8_i64,
        keep in generate_keep(),
        wait in generate_wait(),
        events in generate_events(),
        execution in generate_execution(),
    ) {
        check_window(WindowKind::FixedSize { size, slide: size, keep }, wait, &events, execution);
    }

    #[test]
    fn sliding_windows_match_the_model(
        slide in 1..4_i64,
        overlap in 1..5_i64,
        keep in generate_keep(),
        wait in generate_wait(),
        events in generate_events(),
        execution in generate_execution(),
    ) {
        let kind = WindowKind::FixedSize { size: slide + overlap, slide, keep };
        check_window(kind, wait, &events, execution);
    }

    #[test]
    fn sessions_match_the_model(
        gap in 1..6_i64,
        wait in generate_wait(),
        events in generate_events(),
        execution in generate_execution(),
    ) {
        check_window(WindowKind::Session { gap }, wait, &events, execution);
    }
}
