//! Compares anchored windows, `late = "next"`, early closes and time-weighted functions with a
//! naive model.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::ops::Range;
use std::sync::Arc;

use proptest::prelude::*;
use weir::cell::Value;
use weir::cell::time::{DAY, Duration, HOUR, MINUTE, SECOND, TimeGrid, Zone};
use weir::{MemoryPool, Options};
use weir_core::time::AnchoredGrid;

use crate::live::parse_instant;
use crate::support::{OUT, REJECTS, TestCase, file_source_spec, seeded_config, test_options};

const ZONES: [&str; 7] = [
    "UTC",
    "+05:45",
    "Europe/Paris",
    "America/Havana",
    "Australia/Lord_Howe",
    "Pacific/Apia",
    "Africa/Casablanca",
];
const CUSTOMER_COUNT: usize = 3;
/// A record with this value closes the windows of its customer.
const CLOSE_VALUE: i64 = 9;
const START_TIME: &str = "2025-02-01T00:00:00Z";

#[derive(Clone, Debug)]
struct Customer {
    anchor: i64,
    zone_name: &'static str,
}

#[derive(Clone, Copy, Debug)]
struct Event {
    time: i64,
    customer: usize,
    value: i64,
}

#[derive(Clone, Debug)]
struct Settings {
    size: Duration,
    has_anchor: bool,
    has_zone_field: bool,
    wait: Option<i64>,
    moves_late_records: bool,
    is_time_weighted: bool,
}

/// Returns the window of `size` from `anchor` that contains `time`, by a linear search.
fn find_anchored_window(zone: &Zone, anchor: i64, size: Duration, time: i64) -> Range<i64> {
    let get_boundary = |index| zone.add_duration(anchor, size.multiply_by(index));
    let end_index = (1..).find(|&index| get_boundary(index) > time).unwrap();
    get_boundary(end_index - 1)..get_boundary(end_index)
}

impl Settings {
    fn find_window(&self, customer: &Customer, time: i64) -> Range<i64> {
        let zone: Zone = match self.has_zone_field {
            true => customer.zone_name.parse().unwrap(),
            false => Zone::default(),
        };
        // This day starts a week, a month and a quarter.
        let calendar_start = zone.resolve_wall_time(parse_instant("2024-01-01T00:00:00Z"));
        let anchor = if self.has_anchor {
            customer.anchor
        } else {
            calendar_start.earlier
        };
        find_anchored_window(&zone, anchor, self.size, time)
    }

    fn to_toml(&self) -> String {
        let wait = self.wait.map(|wait| format!("wait = '{}s'", wait / SECOND));
        let lines = [
            self.has_anchor.then_some("anchor = 'since'"),
            self.has_zone_field.then_some("timezone_field = 'tz'"),
            wait.as_deref(),
            self.moves_late_records.then_some("late = 'next'"),
            self.is_time_weighted.then_some(
                "select.area = \"integral(v, 'second')\"\nselect.mean = 'time_weighted_avg(v)'",
            ),
        ];
        let lines: Vec<&str> = lines.into_iter().flatten().collect();
        format!("size = '{}'\n{}", self.size, lines.join("\n"))
    }
}

/// An accepted event, with the start of the window in which it counts.
#[derive(Clone, Copy)]
struct AssignedEvent {
    event: Event,
    window_start: i64,
}

struct Model<'a> {
    settings: &'a Settings,
    customers: &'a [Customer],
    /// The events of each customer since the last close.
    accepted: [Vec<AssignedEvent>; CUSTOMER_COUNT],
    /// The starts of each customer's windows that have been emitted by a close.
    closed_starts: [BTreeSet<i64>; CUSTOMER_COUNT],
    max_time: i64,
    rows: Vec<String>,
    rejects: Vec<String>,
}

impl Model<'_> {
    fn apply_event(&mut self, event: Event, line: usize) {
        if event.value == CLOSE_VALUE {
            return self.close_customer(event.customer);
        }
        let settings = self.settings;
        let customer = &self.customers[event.customer];
        if settings.has_anchor && event.time < customer.anchor {
            return self.rejects.push(format!("malformed {line}"));
        }
        let firing_time = settings.wait.map_or(0, |wait| self.max_time - wait);
        let closed_starts = &self.closed_starts[event.customer];
        let mut window = settings.find_window(customer, event.time);
        if !settings.moves_late_records && window.end <= firing_time {
            return self.rejects.push(format!("late {line}"));
        }
        while settings.moves_late_records
            && (window.end <= firing_time || closed_starts.contains(&window.start))
        {
            window = settings.find_window(customer, window.end);
        }
        self.max_time = self.max_time.max(event.time);
        self.accepted[event.customer].push(AssignedEvent {
            event,
            window_start: window.start,
        });
    }

    /// Appends all rows of the customer `index` since its last close.
    fn close_customer(&mut self, index: usize) {
        let events = std::mem::take(&mut self.accepted[index]);
        let starts = events.iter().map(|assigned| assigned.window_start);
        let (Some(mut start), Some(last_start)) = (starts.clone().min(), starts.max()) else {
            return;
        };
        while start <= last_start.max(self.max_time) {
            let window = self.settings.find_window(&self.customers[index], start);
            if let Some(results) = self.compute_results(&events, &window) {
                let [start, end] = [window.start, window.end].map(Value::Time);
                self.rows.push(format!("{end} {start} c{index} {results}"));
                self.closed_starts[index].insert(window.start);
            }
            start = window.end;
        }
    }

    /// Returns the results of one customer's `events` in `window`, if that has a row.
    fn compute_results(&self, events: &[AssignedEvent], window: &Range<i64>) -> Option<String> {
        let own_events = events
            .iter()
            .filter(|assigned| assigned.window_start == window.start);
        let count = own_events.count();
        if !self.settings.is_time_weighted {
            return (count > 0).then(|| count.to_string());
        }
        let mut readings = events.to_vec();
        readings.retain(|assigned| assigned.window_start <= window.start);
        readings.sort_by_key(|assigned| assigned.event.time);
        if count == 0 && (readings.last()?.event.value == 0 || window.start > self.max_time) {
            return None;
        }
        let mut area = 0;
        let mut covered_seconds = 0;
        for (index, assigned) in readings.iter().enumerate() {
            let next_time = readings
                .get(index + 1)
                .map_or(window.end, |next| next.event.time);
            let seconds = (next_time - assigned.event.time.max(window.start)).max(0) / SECOND;
            area += assigned.event.value * seconds;
            covered_seconds += seconds;
        }
        let mean = area as f64 / covered_seconds as f64;
        Some(format!("{count} {:.4} {mean:.4}", area as f64))
    }
}

fn create_case(settings: &Settings, customers: &[Customer], events: &[Event]) -> TestCase {
    let mut csv = "ts,v,k,since,tz\n".to_owned();
    for event in events {
        let Customer { anchor, zone_name } = customers[event.customer];
        let [time, anchor] = [event.time, anchor].map(Value::Time);
        let Event {
            value, customer, ..
        } = event;
        writeln!(csv, "{time},{value},c{customer},{anchor},{zone_name}").unwrap();
    }
    let fields = "ts = 'timestamp', v = 'int', k = 'string', since = 'timestamp', tz = 'string'";
    let cells = format!(
        "[cells.trigger]
         type = 'trigger'
         release_when = 'v = {CLOSE_VALUE}'
         reset_when = 'v = {CLOSE_VALUE}'
         by = ['k']
         route = {{ Record = 'cell', AggregationRelease = 'cell', AggregationReset = 'cell' }}
         [cells.cell]
         type = 'window'
         time = 'ts'
         max_ahead = '10 years'
         group_by = ['k']
         select.n = 'count(*)'
         route = {{ AggregationResult = 'out', Rejected = 'rejects' }}
         {}",
        settings.to_toml()
    );
    TestCase::new(file_source_spec("in.csv", fields, "'trigger'") + &cells + OUT + REJECTS)
        .with_file("in.csv", csv)
}

fn format_row(row: &serde_json::Value) -> String {
    let [end, start, key] =
        ["window_end", "window_start", "k"].map(|name| row[name].as_str().unwrap());
    let mut text = format!("{end} {start} {key} {}", row["n"]);
    for value in ["area", "mean"].iter().filter_map(|name| row.get(name)) {
        write!(text, " {:.4}", value.as_f64().unwrap()).unwrap();
    }
    text
}

fn generate_customer() -> impl Strategy<Value = Customer> {
    // Most anchors are near the end of a month, and some are after the first events.
    let day = prop_oneof![3 => -4..1_i64, 1 => -70..20_i64];
    (day, 0..48_i64, prop::sample::select(&ZONES[..])).prop_map(|(day, half_hours, zone_name)| {
        Customer {
            anchor: parse_instant(START_TIME) + day * DAY + half_hours * 30 * MINUTE,
            zone_name,
        }
    })
}

fn generate_events() -> impl Strategy<Value = Vec<Event>> {
    let interval_hours = prop_oneof![1 => Just(0), 10 => 0..200_i64, 1 => 500..1500_i64];
    let delay_hours = prop_oneof![3 => Just(0), 1 => 0..900_i64];
    let value = prop_oneof![12 => -1..4_i64, 1 => Just(CLOSE_VALUE)];
    let arrival = (interval_hours, delay_hours, 0..CUSTOMER_COUNT, value);
    prop::collection::vec(arrival, 0..45).prop_map(|arrivals| {
        let mut now = parse_instant(START_TIME);
        let mut events = Vec::new();
        for (interval_hours, delay_hours, customer, value) in arrivals {
            // The watermark cannot pass the clock of the test, which is two years after the start.
            now = (now + interval_hours * HOUR).min(parse_instant(START_TIME) + 600 * DAY);
            let time = now - delay_hours * HOUR;
            events.push(Event {
                time,
                customer,
                value,
            });
        }
        events
    })
}

fn generate_settings() -> impl Strategy<Value = Settings> {
    let sizes = prop::sample::select(&["1 week", "1 month", "3 months"][..]);
    let wait_days = prop::option::weighted(0.85, 0..10_i64);
    (sizes, wait_days, any::<[bool; 4]>()).prop_map(|(size, wait_days, flags)| Settings {
        size: size.parse().unwrap(),
        wait: wait_days.map(|days| days * DAY),
        has_anchor: flags[0],
        has_zone_field: flags[1],
        moves_late_records: flags[2],
        is_time_weighted: flags[3],
    })
}

proptest! {
    #![proptest_config(seeded_config(28))]

    #[test]
    fn periods_match_the_model_with_any_workers_budget_and_restarts(
        settings in generate_settings(),
        customers in prop::collection::vec(generate_customer(), CUSTOMER_COUNT),
        events in generate_events(),
        batch_rows in 1..8_usize,
    ) {
        let mut model = Model {
            settings: &settings,
            customers: &customers,
            accepted: Default::default(),
            closed_starts: Default::default(),
            max_time: 0,
            rows: Vec::new(),
            rejects: Vec::new(),
        };
        for (line, &event) in (2..).zip(&events) {
            model.apply_event(event, line);
        }
        (0..CUSTOMER_COUNT).for_each(|index| model.close_customer(index));
        model.rows.sort();

        let case = create_case(&settings, &customers, &events);
        let rows = case.run_for_rows(&test_options(1, 16_384)).unwrap();
        let mut formatted_rows: Vec<String> = rows.iter().map(format_row).collect();
        formatted_rows.sort();
        prop_assert_eq!(formatted_rows, model.rows);
        prop_assert_eq!(case.summarize_rejects(), model.rejects.join(", "));
        let without_memory = Options {
            memory: Arc::new(MemoryPool::new(0)),
            ..test_options(3, batch_rows)
        };
        prop_assert_eq!(&case.run_for_rows(&without_memory).unwrap(), &rows);
        prop_assert_eq!(&case.run_restarting(&test_options(2, batch_rows)), &rows);
    }
}

proptest! {
    #![proptest_config(seeded_config(600))]

    #[test]
    fn anchored_grid_matches_calendar_addition(
        zone_name in prop::sample::select(&ZONES[..]),
        size in prop::sample::select(&["1 day", "10 days", "1 month", "5 months", "1 year"][..]),
        anchor_day in prop_oneof![-400..400_i64, 15_000..21_000_i64, 51_000..56_000_i64],
        anchor_half_hours in 0..48_i64,
        distances in prop::collection::vec(0..400 * DAY, 4),
    ) {
        let zone: Zone = zone_name.parse().unwrap();
        let size: Duration = size.parse().unwrap();
        let grid = AnchoredGrid::new(TimeGrid::new(size, Duration::default(), zone.clone()).unwrap());
        let anchor = anchor_day * DAY + anchor_half_hours * 30 * MINUTE;
        for distance in distances {
            let expected = find_anchored_window(&zone, anchor, size, anchor + distance);
            for time in [expected.start, anchor + distance, expected.end - 1] {
                prop_assert_eq!(grid.bucket_bounds(anchor, time), expected.clone());
            }
        }
    }
}
