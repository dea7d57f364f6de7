//! Each spec of `benches/nexmark` gives the same rows in a daemon that is killed halfway as in a run.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;

use serde_json::{Value, json};

use super::{DaemonProcess, JSON_LINES_HEADER, assert_response, list_files};
use crate::support::{TestCase, run_command};

const STREAMS: [&str; 3] = ["person", "auction", "bid"];
const EVENT_COUNT: i64 = 1200;
/// Of each 10 events, one is a person, two are auctions, and the others are bids.
const CYCLE_LENGTH: i64 = 10;
const EVENT_INTERVAL_MILLIS: i64 = 125;
/// 2020-03-01T23:59:00Z, so that the events span two days.
const START_MILLIS: i64 = 1_583_107_140_000;
/// The query whose windows follow the wall clock.
const PROCESSING_TIME_QUERY: u32 = 12;

/// Returns a pseudorandom number below `bound`, which depends on `event` and `salt`.
fn choose_number(event: i64, salt: u64, bound: i64) -> i64 {
    let mixed = (event as u64 + (salt << 32) + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let mixed = (mixed ^ (mixed >> 29)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    (mixed >> 33) as i64 % bound
}

fn format_event_time(event: i64) -> String {
    weir::cell::Value::Time((START_MILLIS + event * EVENT_INTERVAL_MILLIS) * 1000).to_string()
}

/// Returns the record of `event`, if that belongs to `stream`.
fn generate_event(stream: &str, event: i64) -> Option<Value> {
    let cycle = event / CYCLE_LENGTH;
    let offset = event % CYCLE_LENGTH;
    let choose = |salt, bound| choose_number(event, salt, bound);
    let time = format_event_time(event);
    // A reference may precede the person or the auction that it names.
    let person = cycle + 1 - choose(0, 8);
    Some(match (stream, offset) {
        ("person", 0) => json!({
            "id": cycle, "name": format!("name {cycle}"), "city": "Salem",
            "state": (["OR", "WA"][choose(1, 2) as usize]), "dateTime": time,
        }),
        ("auction", 1 | 2) => json!({
            "id": 2 * cycle + offset, "itemName": "lamp", "description": "brass, dented",
            "initialBid": 1, "reserve": 2, "dateTime": time,
            "expires": format_event_time(event + choose(1, 60)), "seller": person,
            "category": 10 + choose(2, 3), "extra": format!("auction {event}"),
        }),
        ("bid", 3..) => json!({
            "auction": 2 * cycle + 3 - choose(1, 6), "bidder": person,
            "price": 3_i64.pow(choose(2, 16) as u32),
            "channel": (["Apple", "other"][choose(3, 2) as usize]),
            "url": format!("https://example.com/a/b/{event}/item?query=1&channel_id={offset}"),
            "dateTime": time, "extra": format!("content {event}"),
        }),
        _ => return None,
    })
}

fn generate_json_lines(stream: &str, events: Range<i64>) -> String {
    let records = events.filter_map(|event| generate_event(stream, event));
    records.map(|record| record.to_string() + "\n").collect()
}

fn create_case(spec: &str) -> TestCase {
    let format_row = |key| format!("{{\"key\":{key},\"value\":\"value {key}\"}}\n");
    TestCase::new(spec).with_file("side.jsonl", (0..200).map(format_row).collect::<String>())
}

/// Returns the sorted lines of the output, each after the name of its file.
fn read_output_lines(case: &TestCase, query: u32) -> Vec<String> {
    let directory = case.path(&format!("q{query}"));
    let files = match directory.is_dir() {
        true => list_files(&directory),
        false => vec![directory.with_extension("csv")],
    };
    let mut lines = Vec::new();
    for file in files {
        let name = file.strip_prefix(case.path("")).unwrap().display();
        let text = std::fs::read_to_string(&file).unwrap();
        lines.extend(text.lines().map(|line| format!("{name}: {line}")));
    }
    lines.sort();
    lines
}

/// Adds up the second column of `lines` for each value of the first.
fn sum_counts(lines: &[String]) -> BTreeMap<&str, u64> {
    let mut totals = BTreeMap::new();
    for line in lines {
        let cells: Vec<_> = line.split(',').collect();
        *totals.entry(cells[0]).or_default() += cells[1].parse::<u64>().unwrap_or(0);
    }
    totals
}

fn run_on_files(spec: &str, query: u32) -> Vec<String> {
    let mut case = create_case(spec);
    for stream in STREAMS {
        let records = generate_json_lines(stream, 0..EVENT_COUNT);
        case = case.with_file(&format!("{stream}.jsonl"), records);
    }
    let output = run_command(&mut case.weir_command(&["run", "spec.toml"]));
    assert_eq!(output.status, 0, "q{query}: {}", output.stderr);
    read_output_lines(&case, query)
}

fn run_in_daemon(spec: &str, query: u32) -> Vec<String> {
    // With a short `idle`, a stall of the test could advance the watermark.
    let mut spec = spec.replace("idle = \"1s\"\n", "");
    let mut streams = Vec::new();
    for stream in STREAMS {
        let file_source = format!("type = \"file_source\"\npath = \"${{{stream}}}\"");
        if spec.contains(&file_source) {
            spec = spec.replace(&file_source, "type = \"http_source\"");
            spec = spec.replace(&format!("{stream} = \"{stream}.jsonl\"\n"), "");
            streams.push(stream);
        }
    }
    let case = create_case(&spec);
    let send_quarter = |daemon: &DaemonProcess, quarter: i64| {
        let start = quarter * EVENT_COUNT / 4;
        // The order of the streams alternates, so that each is ahead at some point.
        for index in 0..streams.len() {
            let stream = streams[(index + quarter as usize) % streams.len()];
            let body = generate_json_lines(stream, start..start + EVENT_COUNT / 4);
            let path = format!("{stream}s/records");
            let response =
                daemon
                    .api
                    .try_call("POST", &path, &[JSON_LINES_HEADER], body.as_bytes());
            assert_response(response.unwrap(), 200, &[]);
        }
    };

    // After the kill, the first quarter is in a checkpoint, and the second may be only in the log.
    let daemon = DaemonProcess::start(&case);
    send_quarter(&daemon, 0);
    assert_eq!(daemon.terminate(), Some(0));
    let daemon = DaemonProcess::start(&case);
    send_quarter(&daemon, 1);
    drop(daemon);

    let daemon = DaemonProcess::start(&case);
    send_quarter(&daemon, 2);
    send_quarter(&daemon, 3);
    // These releases stand in for the end of the input. The cells are in the order of the data.
    for section in spec
        .split("[cells.")
        .filter(|section| section.contains("route.AggregationResult"))
    {
        let (cell, _) = section.split_once(']').unwrap();
        daemon
            .api
            .call_json("POST", &format!("{cell}/release?reset=true"));
    }
    assert_eq!(
        daemon.api.call_rows("GET", "/v1/systems/spec/rejected"),
        "",
        "q{query}"
    );
    assert_eq!(daemon.terminate(), Some(0));
    read_output_lines(&case, query)
}

fn assert_equal_rows(queries: impl IntoIterator<Item = u32>) {
    for query in queries {
        let path =
            Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("benches/nexmark/q{query}.toml"));
        let spec = std::fs::read_to_string(path).unwrap();
        let expected = run_on_files(&spec, query);
        assert!(expected.len() > 2, "q{query} has too few rows");
        let actual = run_in_daemon(&spec, query);
        if query == PROCESSING_TIME_QUERY {
            assert_eq!(sum_counts(&actual), sum_counts(&expected));
        } else {
            assert_eq!(actual, expected, "q{query}");
        }
    }
}

#[test]
fn projections_and_filters_survive_a_kill() {
    assert_equal_rows([0, 1, 2, 14]);
}

#[test]
fn url_parsing_lookups_and_partitioned_output_survive_a_kill() {
    assert_equal_rows([10, 13, 21, 22]);
}

#[test]
fn joins_without_a_time_bound_survive_a_kill() {
    assert_equal_rows([3, 20]);
}

#[test]
fn winning_bids_survive_a_kill() {
    assert_equal_rows([4, 6, 9]);
}

#[test]
fn short_windows_survive_a_kill() {
    assert_equal_rows([5, 7, 8, 11, 12]);
}

#[test]
fn daily_statistics_survive_a_kill() {
    assert_equal_rows([15, 16, 17]);
}

#[test]
fn top_records_survive_a_kill() {
    assert_equal_rows([18, 19]);
}
