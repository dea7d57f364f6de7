//! Session windows whose state exceeds the memory budget.

use std::collections::HashMap;
use std::fmt::Write;
use std::sync::Arc;

use weir::cell::Value;
use weir::{MemoryPool, Options};
use weir_core::time::SECOND;

use crate::daemon::{TestDaemon, has_state_files, http_source_spec};
use crate::live::parse_instant;
use crate::support::{OUT, TestCase, test_options};

const SESSIONS: &str = "time = 'ts'
                        gap = '20s'
                        group_by = ['k']
                        select = { n = 'count(*)', first = 'first(v)', all = 'list(v)' }\n";

/// A seeded linear congruential generator.
struct Random(u64);

impl Random {
    fn next_below(&mut self, bound: i64) -> i64 {
        self.0 = self
            .0
            .wrapping_mul(6_364_136_223_846_793_005)
            .wrapping_add(1);
        (self.0 >> 33) as i64 % bound
    }
}

/// Returns the key and the time of the record `row`. There are 10 records a second, and a quarter
/// of them are up to `max_delay` seconds behind.
fn generate_record(random: &mut Random, row: i64, max_delay: i64) -> (i64, Value<'static>) {
    let is_delayed = random.next_below(4) == 0;
    let seconds = row / 10 - i64::from(is_delayed) * random.next_below(max_delay);
    let time = parse_instant("10:00:00") + seconds * SECOND;
    (random.next_below(250), Value::Time(time))
}

fn create_case(wait: &str, max_delay: i64) -> TestCase {
    let mut random = Random(max_delay as u64);
    let mut csv = "k,ts,v\n".to_owned();
    for row in 0..6000 {
        let (key, time) = generate_record(&mut random, row, max_delay);
        writeln!(csv, "{key},{time},{row}").unwrap();
    }
    let fields = "k = 'string', ts = 'timestamp', v = 'int'";
    TestCase::through_cell_with_rejects(fields, &csv, "window", &format!("{SESSIONS}{wait}"))
}

/// Returns the results and the rejected records.
fn run_with_budget(case: &TestCase, budget_bytes: usize, batch_rows: usize) -> [String; 2] {
    let options = Options {
        memory: Arc::new(MemoryPool::new(budget_bytes)),
        ..test_options(2, batch_rows)
    };
    case.run_for_report(&options).unwrap();
    ["out.jsonl", "rejects.jsonl"].map(|name| case.read_text(name))
}

/// Returns whether any record was late.
fn assert_independent_of_budget(case: &TestCase) -> bool {
    let expected = run_with_budget(case, usize::MAX, 16_384);
    assert!(expected[0].lines().count() > 1000);
    assert!(run_with_budget(case, 0, 400) == expected);
    assert!(run_with_budget(case, 600_000, 150) == expected);
    !expected[1].is_empty()
}

#[test]
fn unsorted_input_without_wait_gives_the_same_sessions() {
    assert!(!assert_independent_of_budget(&create_case("", 600)));
}

#[test]
fn short_wait_gives_the_same_sessions_and_late_records() {
    assert!(assert_independent_of_budget(&create_case(
        "wait = '3s'",
        45
    )));
}

#[test]
fn long_wait_gives_the_same_sessions_and_late_records() {
    assert!(assert_independent_of_budget(&create_case(
        "wait = '2m'",
        180
    )));
}

/// Sends records, queries, commands and restarts to a daemon. Returns all responses and results.
fn drive_daemon(budget_bytes: usize, wait: &str) -> Vec<String> {
    let window = format!(
        "[cells.visits]\ntype = 'window'\n{SESSIONS}wait = '{wait}'\nroute.AggregationResult = 'out'\n"
    );
    let case = TestCase::new(http_source_spec("'visits'") + &window + OUT);
    let mut daemon = TestDaemon::start_with(case, |settings, _| {
        settings.options.memory = Arc::new(MemoryPool::new(budget_bytes));
        settings.watchdog_clock = Arc::new(|| 0);
    });
    let mut random = Random(1);
    let mut responses = Vec::new();
    for round in 0..6 {
        let format_record = |row| {
            let (key, time) = generate_record(&mut random, row, 50);
            format!("k{key} {row} {time}")
        };
        let records: Vec<_> = (round * 270..(round + 1) * 270)
            .map(format_record)
            .collect();
        daemon.send_records(&records.join(","));
        responses.push(daemon.call_rows("GET", "visits/state?where=k in ('k1', 'k2', 'k3')"));
        let release = "visits/release?reset=true";
        match round {
            0 => responses.push(daemon.call_rows("POST", &format!("{release}&where=k > 'k5'"))),
            1 | 4 => {
                daemon.restart();
                let has_files = has_state_files(&daemon.case);
                assert_eq!(has_files, budget_bytes == 0);
            }
            2 => {
                let path = format!("{release}&where=k in ('k1', 'k2', 'k3', 'k4')");
                responses.push(daemon.call_rows("POST", &path));
                let body = br#"{"key": {"k": "k7"}}"#;
                let headers = [("Content-Type", "application/json")];
                let erased = daemon
                    .try_call("POST", "/v1/systems/spec/erase", &headers, body)
                    .unwrap();
                assert_eq!(erased.status, 200, "{}", erased.body);
                responses.push(erased.body);
            }
            3 => responses.push(daemon.call_rows("POST", release)),
            _ => {}
        }
        responses.push(daemon.call_rows("GET", "visits/state"));
    }
    responses.push(daemon.stop_and_read_output());
    responses
}

#[test]
fn queries_commands_and_restarts_do_not_depend_on_the_budget() {
    for wait in ["2s", "30s"] {
        assert_eq!(drive_daemon(0, wait), drive_daemon(usize::MAX, wait));
    }
}

#[test]
fn sharded_sessions_match_a_model_across_checkpoints_and_budgets() {
    const ROW_COUNT: i64 = 100_000;
    const GAP: i64 = 80 * SECOND;
    let start_time = parse_instant("10:00:00");
    let mut random = Random(2);
    let mut csv = "k,ts\n".to_owned();
    // The end, start, first row, key and record count of each session.
    let mut sessions: Vec<[i64; 5]> = Vec::new();
    let mut last_sessions = HashMap::new();
    for row in 0..ROW_COUNT {
        let key = if row < 75_000 {
            row
        } else {
            random.next_below(75_000)
        };
        let time = start_time + row / 1000 * SECOND;
        writeln!(csv, "{key},{}", Value::Time(time)).unwrap();
        let index = last_sessions.entry(key).or_insert(usize::MAX);
        if sessions.get(*index).is_none_or(|&[end, ..]| end <= time) {
            *index = sessions.len();
            sessions.push([0, time, row, key, 0]);
        }
        sessions[*index][0] = time + GAP;
        sessions[*index][4] += 1;
    }
    sessions.sort_unstable();
    let mut expected = String::new();
    for [end, start, _, key, count] in sessions {
        let [start, end] = [start, end].map(Value::Time);
        writeln!(
            expected,
            r#"{{"window_start":"{start}","window_end":"{end}","k":{key},"n":{count}}}"#
        )
        .unwrap();
    }

    let settings = "time = 'ts'\ngap = '80s'\nwait = '1s'\ngroup_by = ['k']\nselect.n = 'count(*)'";
    let case = TestCase::through_cell_with_rejects(
        "k = 'int', ts = 'timestamp'",
        &csv,
        "window",
        settings,
    );
    weir::System::run(case.load_restarting(), &test_options(2, 8192)).unwrap();
    assert!(case.read_text("out.jsonl") == expected);
    assert!(run_with_budget(&case, 80 << 20, 8192)[0] == expected);
}
