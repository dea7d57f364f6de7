//! Compares `stream_join` with a nested loop.

use std::fmt::Write;

use proptest::prelude::*;
use serde_json::{Value, json};

use super::{format_cell, format_split_join, format_time};
use crate::support::{OUT, REJECTS, TestCase, file_source_spec, seeded_config, test_options};

const FIELDS: &str = "n = 'int', is_left = 'bool', k = 'int', t = 'timestamp'";

#[derive(Clone, Copy, Debug)]
struct Event {
    number: usize,
    is_left: bool,
    key: Option<i64>,
    seconds: i64,
}

#[derive(Clone, Copy, Debug)]
struct Join {
    lower: i64,
    upper: i64,
    wait: Option<i64>,
    is_left_join: bool,
    has_condition: bool,
}

impl Join {
    fn format_settings(self) -> String {
        let mut settings = format!(
            "on.k = 'k'\ntime = ['t', 't']\nbetween = ['{}s', '{}s']\nroute.Rejected = 'rejects'
            select.l = \"'left record ' || cast(left.n as string)\"\nselect.r = 'right.n'\n",
            self.lower, self.upper
        );
        if let Some(wait) = self.wait {
            writeln!(settings, "wait = '{wait}s'").unwrap();
        }
        if self.is_left_join {
            settings += "kind = 'left'\n";
        }
        if self.has_condition {
            settings += "where = '(left.n + right.n) % 3 > 0'\n";
        }
        settings
    }

    fn is_match(self, left: Event, right: Event) -> bool {
        left.key.is_some()
            && left.key == right.key
            && (self.lower..=self.upper).contains(&(right.seconds - left.seconds))
            && !(self.has_condition && (left.number + right.number).is_multiple_of(3))
    }

    /// Returns the output rows in order, and the number of late records.
    fn run_model(self, events: &[Event]) -> (Vec<Value>, usize) {
        let mut rows = Vec::new();
        let mut accepted: Vec<Event> = Vec::new();
        let mut pending: Vec<Event> = Vec::new();
        let mut cutoff = i64::MIN;
        for &event in events.iter() {
            if event.seconds < cutoff {
                continue;
            }
            cutoff = cutoff.max(self.wait.map_or(i64::MIN, |wait| event.seconds - wait));
            let is_due = |left: &mut Event| left.seconds + self.upper < cutoff;
            rows.extend(
                pending
                    .extract_if(.., is_due)
                    .map(|left| create_row(left, None)),
            );
            match event.key {
                _ if !(self.is_left_join && event.is_left) => {}
                Some(_) => pending.push(event),
                None => rows.push(create_row(event, None)),
            }
            for &other in accepted
                .iter()
                .filter(|other| other.is_left != event.is_left)
            {
                let (left, right) = if event.is_left {
                    (event, other)
                } else {
                    (other, event)
                };
                if self.is_match(left, right) {
                    rows.push(create_row(left, Some(right)));
                    pending.retain(|event| event.number != left.number);
                }
            }
            accepted.push(event);
            accepted.sort_by_key(|event| event.seconds);
            pending.sort_by_key(|event| event.seconds);
            rows.extend(
                pending
                    .extract_if(.., is_due)
                    .map(|left| create_row(left, None)),
            );
        }
        rows.extend(pending.into_iter().map(|left| create_row(left, None)));
        (rows, events.len() - accepted.len())
    }
}

fn create_row(left: Event, right: Option<Event>) -> Value {
    json!({ "l": format!("left record {}", left.number), "r": right.map(|right| right.number) })
}

fn format_csv<'a>(events: impl IntoIterator<Item = &'a Event>) -> String {
    let mut csv = String::from("n,is_left,k,t\n");
    for event in events {
        let (key, time) = (format_cell(event.key), format_time(event.seconds));
        writeln!(csv, "{},{},{key},{time}", event.number, event.is_left).unwrap();
    }
    csv
}

/// Generates events whose times advance by a second, and are up to 8 seconds out of order.
fn generate_events() -> impl Strategy<Value = Vec<Event>> {
    let event = (
        any::<bool>(),
        prop::option::weighted(0.9, 0..3_i64),
        0..8_i64,
    );
    prop::collection::vec(event, 1..50).prop_map(|events| {
        let create_event = |(number, (is_left, key, delay)): (usize, (bool, _, i64))| Event {
            number,
            is_left,
            key,
            seconds: number as i64 - delay,
        };
        events.into_iter().enumerate().map(create_event).collect()
    })
}

fn generate_join() -> impl Strategy<Value = Join> {
    let wait = prop::option::weighted(0.8, 0..8_i64);
    let settings = (
        -8..4_i64,
        0..10_i64,
        wait,
        prop::bool::weighted(0.7),
        any::<bool>(),
    );
    settings.prop_map(|(lower, width, wait, is_left_join, has_condition)| Join {
        lower,
        upper: lower + width,
        wait,
        is_left_join,
        has_condition,
    })
}

fn sort_rows(mut rows: Vec<Value>) -> Vec<Value> {
    rows.sort_by_key(Value::to_string);
    rows
}

proptest! {
    #![proptest_config(seeded_config(32))]

    #[test]
    fn rows_of_one_source_match_the_model_in_order(events in generate_events(), join in generate_join()) {
        let spec = file_source_spec("in.csv", FIELDS, "['lefts', 'rights']")
            + &format_split_join("is_left", &join.format_settings())
            + OUT
            + REJECTS;
        let case = TestCase::new(spec).with_file("in.csv", format_csv(&events));
        let (expected_rows, late_count) = join.run_model(&events);
        prop_assert_eq!(&case.collect_rows(), &expected_rows);
        prop_assert_eq!(case.read_rows("rejects.jsonl").len(), late_count);
        prop_assert_eq!(&case.run_restarting(&test_options(2, 3)), &expected_rows);
    }

    #[test]
    fn rows_of_two_files_match_the_model(
        events in generate_events(),
        join in generate_join(),
        is_left_first in any::<bool>(),
    ) {
        // With this `wait`, no record is late.
        let join = Join { wait: join.wait.map(|_| 8), ..join };
        let names = if is_left_first { ["lefts", "rights"] } else { ["rights", "lefts"] };
        let mut spec = String::new();
        for name in names {
            spec += &file_source_spec(&format!("{name}.csv"), FIELDS, "'cell'")
                .replace("cells.in", &format!("cells.{name}"));
        }
        spec += "[cells.cell]\ntype = 'stream_join'\nleft = 'lefts'\nright = 'rights'\nroute.Record = 'out'\n";
        let case = TestCase::new(spec + &join.format_settings() + OUT + REJECTS)
            .with_file("lefts.csv", format_csv(events.iter().filter(|event| event.is_left)))
            .with_file("rights.csv", format_csv(events.iter().filter(|event| !event.is_left)));
        let rows = case.collect_rows();
        prop_assert_eq!(&case.run_restarting(&test_options(2, 3)), &rows);
        prop_assert_eq!(sort_rows(rows), sort_rows(join.run_model(&events).0));
    }
}
