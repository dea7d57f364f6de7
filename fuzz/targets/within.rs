//! The `within` of a rollup query: one value, or a start and an end separated by `|`.
#![no_main]

use std::sync::{LazyLock, Mutex};

use weir_core::StateQuery;
use weir_core::time::{RepeatedHour, TimeFormat};
use weir_fuzz::{CellHarness, HttpSource};

const FIELDS: &str = "t = 'timestamp'";
const EVENT_TIMES: [&str; 4] = [
    "1969-12-31T23:59:59Z",
    "2011-12-30T10:00:00Z",
    "2026-05-04T10:00:00Z",
    "2026-10-25T01:30:00Z",
];

/// A rollup that has one record at each of [`EVENT_TIMES`].
struct Rollup {
    harness: Mutex<CellHarness>,
    /// Parses timestamps in the zone of the rollup.
    format: TimeFormat,
}

static ROLLUPS: LazyLock<[Rollup; 3]> =
    LazyLock::new(|| ["UTC", "Europe/Paris", "Pacific/Apia"].map(create_rollup));

fn create_rollup(zone: &str) -> Rollup {
    let settings = format!(
        "type = 'rollup'\ntime = 't'\nevery = 'second..year'\ntimezone = '{zone}'\n\
         select.n = 'count(*)'"
    );
    let mut harness = CellHarness::new(FIELDS, &settings);
    let csv = format!("t\n{}", EVENT_TIMES.join("\n"));
    harness
        .run_epoch(HttpSource::new(FIELDS).decode_csv(&csv))
        .unwrap();
    Rollup {
        harness: Mutex::new(harness),
        format: TimeFormat {
            zone: zone.parse().ok(),
            repeated_hour: Some(RepeatedHour::First),
            ..TimeFormat::default()
        },
    }
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    let query = StateQuery {
        within: text.splitn(2, '|').map(str::to_owned).collect(),
        per: Some("second".into()),
        ..StateQuery::default()
    };
    for rollup in &*ROLLUPS {
        let actual_count = rollup.harness.lock().unwrap().count_query_rows(&query).ok();
        let parse_instant = |text: &str| rollup.format.parse(text.trim().as_bytes()).ok();
        let instants = EVENT_TIMES.map(|time| parse_instant(time).unwrap());
        // `None` means that the query must fail.
        let expected_count = match &query.within[..] {
            [start, end] => match (parse_instant(start), parse_instant(end)) {
                (Some(start), Some(end)) if start < end => Some(
                    instants
                        .iter()
                        .filter(|instant| (start..end).contains(*instant))
                        .count(),
                ),
                _ => None,
            },
            // A single timestamp selects the second that it names.
            [time] if parse_instant(time).is_some_and(|instant| instants.contains(&instant)) => {
                Some(1)
            }
            _ => continue,
        };
        assert_eq!(actual_count, expected_count);
    }
});
