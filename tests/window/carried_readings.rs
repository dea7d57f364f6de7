//! Carried readings, when the windows of a key overlap or a record is removed.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::Arc;

use proptest::prelude::*;
use weir::cell::Value;
use weir::cell::time::{HOUR, MINUTE};
use weir::{MemoryPool, Options};

use super::list_rows;
use crate::live::parse_instant;
use crate::support::{TestCase, seeded_config, test_options};

const FIELDS: &str =
    "id = 'int', ts = 'timestamp', k = 'string', v = 'int', since = 'timestamp', tz = 'string'";
const ID_SETTINGS: &str = "id = ['id']\ndelete_when = 'v is null'\n";

fn create_case(csv_rows: &str, settings: &str) -> TestCase {
    let settings =
        format!("time = 'ts'\ngroup_by = ['k']\nselect.area = \"integral(v, 'hour')\"\n{settings}");
    let csv = format!("id,ts,k,v,since,tz\n{csv_rows}");
    TestCase::through_cell_with_rejects(FIELDS, &csv, "window", &settings)
}

#[test]
fn reading_ends_at_the_next_one_after_a_zone_change() {
    for zone in ["America/New_York", "Asia/Tokyo"] {
        let csv_rows =
            format!("1,2026-05-01T00:00:00Z,a,100,,UTC\n2,2026-05-02T00:00:00Z,a,0,,{zone}\n");
        let rows = create_case(&csv_rows, "size = '1 month'\ntimezone_field = 'tz'").collect_rows();
        let areas: Vec<_> = rows.iter().map(|row| row["area"].to_string()).collect();
        assert_eq!(areas, ["2400.0", "0.0"], "{zone}");
    }
}

#[test]
fn removed_record_does_not_extend_the_windows_of_other_keys() {
    let kept = "1,2026-05-04T10:00:00Z,a,10,,\n2,2026-05-04T11:10:00Z,b,0,,\n";
    let removed = format!("{kept}3,2026-05-04T15:00:00Z,b,20,,\n3,,,,,\n");
    for settings in [
        "",
        "wait = '1d'",
        "slide = '30m'",
        "timezone_field = 'tz'\ntimezone = 'UTC'",
    ] {
        let settings = format!("{ID_SETTINGS}size = '1h'\n{settings}");
        let case = create_case(&removed, &settings);
        assert_eq!(list_rows(&case), list_rows(&create_case(kept, &settings)));
        assert_eq!(
            case.run_restarting(&test_options(2, 1)),
            case.collect_rows()
        );
    }
}

#[derive(Clone, Copy, Debug)]
struct Event {
    id: usize,
    time: i64,
    key: usize,
    /// `None` removes the record with this `id`.
    value: Option<i64>,
    anchor: i64,
}

/// Generates events around the end of February, where monthly windows differ most in length.
fn generate_events() -> impl Strategy<Value = Vec<Event>> {
    let interval_hours = prop_oneof![1 => Just(0), 6 => 0..200_i64, 1 => 0..1500_i64];
    let delay_hours = prop_oneof![2 => Just(0), 1 => 0..300_i64];
    let anchor_hours = prop::sample::select(&[0, 0, 0, 300, 660, 700, 730][..]);
    let value = prop::option::weighted(0.85, 0..4_i64);
    let arrival = (
        interval_hours,
        delay_hours,
        anchor_hours,
        0..2_usize,
        value,
        0..12_usize,
    );
    prop::collection::vec(arrival, 1..25).prop_map(|arrivals| {
        let mut now = parse_instant("2025-02-01T00:00:00Z");
        let mut events = Vec::new();
        for (interval_hours, delay_hours, anchor_hours, key, value, id) in arrivals {
            now += interval_hours * HOUR;
            events.push(Event {
                id,
                time: now - delay_hours * HOUR,
                key,
                value,
                anchor: parse_instant("2024-12-01T00:00:00Z") + anchor_hours * 60 * MINUTE,
            });
        }
        events
    })
}

fn create_anchored_case(events: &[Event], settings: &str) -> TestCase {
    let mut csv_rows = String::new();
    for event in events {
        let [time, anchor] = [event.time, event.anchor].map(Value::Time);
        let value = event.value.map_or(String::new(), |value| value.to_string());
        writeln!(
            csv_rows,
            "{},{time},k{},{value},{anchor},",
            event.id, event.key
        )
        .unwrap();
    }
    let settings =
        format!("size = '1 month'\nanchor = 'since'\nmax_ahead = '10 years'\n{settings}");
    create_case(&csv_rows, &settings)
}

/// Returns the events that no later event replaces or removes, in the order of arrival.
fn list_live_events(events: &[Event]) -> Vec<Event> {
    let is_live = |&(index, event): &(usize, &Event)| {
        event.value.is_some() && events[index + 1..].iter().all(|later| later.id != event.id)
    };
    events
        .iter()
        .enumerate()
        .filter(is_live)
        .map(|(_, event)| *event)
        .collect()
}

/// Returns the integral in hours of the readings of `key`, up to `end`.
fn integrate_events(events: &[Event], key: usize, end: i64) -> i64 {
    let own_events = events.iter().filter(|event| event.key == key);
    let readings: BTreeMap<i64, i64> = own_events
        .filter_map(|event| Some((event.time, event.value?)))
        .collect();
    let next_times = readings.keys().skip(1).chain([&end]);
    let periods = readings.iter().zip(next_times);
    periods
        .map(|((time, value), next_time)| value * (next_time - time) / HOUR)
        .sum()
}

proptest! {
    #![proptest_config(seeded_config(40))]

    #[test]
    fn overlapping_windows_add_up_to_the_integral(events in generate_events(), has_id: bool) {
        let case = create_anchored_case(&events, if has_id { ID_SETTINGS } else { "" });
        let rows = case.collect_rows();
        let live_events = if has_id { list_live_events(&events) } else { events };
        for key in 0..2 {
            let own_rows = rows.iter().filter(|row| row["k"] == format!("k{key}"));
            let ends = own_rows.clone().map(|row| parse_instant(row["window_end"].as_str().unwrap()));
            let expected = integrate_events(&live_events, key, ends.max().unwrap_or(0));
            let total: f64 = own_rows.filter_map(|row| row["area"].as_f64()).sum();
            prop_assert_eq!(total, expected as f64);
        }
    }

    #[test]
    fn overlapping_windows_do_not_depend_on_batches_budget_or_restarts(
        events in generate_events(),
        has_id: bool,
        late in prop::sample::select(&["reject", "next"][..]),
    ) {
        let id_settings = if has_id { ID_SETTINGS } else { "" };
        let case = create_anchored_case(&events, &format!("{id_settings}wait = '1h'\nlate = '{late}'"));
        let rows = case.run_for_rows(&test_options(1, 16_384)).unwrap();
        let without_memory = Options {
            memory: Arc::new(MemoryPool::new(0)),
            ..test_options(3, 1)
        };
        prop_assert_eq!(&case.run_for_rows(&without_memory).unwrap(), &rows);
        prop_assert_eq!(&case.run_restarting(&test_options(2, 4)), &rows);
    }
}
