//! Timers, windows and rollups in a daemon.

use super::{TestDaemon, assert_response, http_source_spec, sum_by_key_case, wait_until};
use crate::live::strip_dates;
use crate::support::{OUT, TestCase};

/// Starts a daemon whose sums are released and reset on `schedule`. An output row has the key, the
/// sum and the release number.
fn start_with_timer(schedule: &str) -> TestDaemon {
    TestDaemon::start(sum_by_key_case(&format!(
        "meta = ['release']
         route.AggregationResult = 'out'
         {OUT}
         [cells.tick]
         type = 'timer'
         {schedule}
         route.AggregationRelease = 'sums'
         route.AggregationReset = 'sums'"
    )))
}

#[test]
fn timer_ticks_exactly_on_schedule_and_combines_missed_ticks() {
    let mut daemon = start_with_timer("every = '1h'");
    for (now, record) in [
        ("12:59:59.999999", "a 1"),
        ("13:00:00", "a 2"),
        ("13:30:00", "a 4"),
    ] {
        daemon.set_clock(now);
        daemon.send_records(record);
    }
    daemon.stop();
    daemon.set_clock("18:10:00");
    daemon.restart();
    daemon.send_records("a 8");
    daemon.set_clock("19:00:00");
    wait_until(|| daemon.case.read_text("out.jsonl").lines().count() == 3);
    assert_eq!(daemon.stop_and_read_output(), "a 1 1 | a 6 2 | a 8 3");
}

#[test]
fn timer_follows_the_calendar_of_its_time_zone() {
    for schedule in ["cron = '0 0 1 * *'", "every = '1 month'"] {
        let mut daemon = start_with_timer(&format!("{schedule}\ntimezone = 'Europe/Paris'"));
        for (now, record) in [
            ("2026-05-31T21:59:59Z", "a 1"),
            ("2026-05-31T22:00:00Z", "a 2"),
        ] {
            daemon.set_clock(now);
            daemon.send_records(record);
        }
        assert_eq!(daemon.stop_and_read_output(), "a 1 1");
    }
}

fn start_with_minute_window() -> TestDaemon {
    let window = "[cells.minutes]
                  type = 'window'
                  time = 'ts'
                  size = '1m'
                  wait = '0s'
                  select.total = 'sum(v)'
                  route.AggregationResult = 'out'";
    TestDaemon::start(TestCase::new(http_source_spec("'minutes'") + window + OUT))
}

#[test]
fn paused_and_stopped_time_does_not_count_toward_the_idle_timeout() {
    let mut daemon = start_with_minute_window();
    daemon.send_records("a 1 12:00:00");
    daemon.call_json("POST", "/v1/systems/spec/pause");
    daemon.set_clock("12:10:00");
    daemon.call_json("POST", "/v1/systems/spec/resume");
    daemon.send_records("a 2 12:00:10");
    daemon.stop();
    daemon.set_clock("12:20:00");
    daemon.restart();
    daemon.send_records("a 4 12:00:20");
    assert_eq!(
        daemon.call_rows("GET", "minutes/state"),
        "12:00:00 12:01:00 7"
    );

    daemon.set_clock("12:21:01");
    assert_eq!(daemon.call_rows("GET", "minutes/state"), "");
    assert_eq!(daemon.stop_and_read_output(), "12:00:00 12:01:00 7");
}

#[test]
fn longer_wait_does_not_reopen_a_window_that_has_fired() {
    let mut daemon = start_with_minute_window();
    daemon.send_records("a 1 12:00:00");
    daemon.set_clock("12:01:01");
    assert_eq!(daemon.call_rows("GET", "minutes/state"), "");

    assert_response(daemon.reload("'0s'", "'1h'", ""), 200, &[]);
    daemon.send_records("a 8 12:00:30");
    let rejected_rows = daemon.call_rows("GET", "/v1/systems/spec/rejected");
    assert!(rejected_rows.starts_with("minutes late"), "{rejected_rows}");
    assert_eq!(daemon.stop_and_read_output(), "12:00:00 12:01:00 1");
}

/// Starts a daemon with the rollup `history`, and sends records before and after a restart, so that
/// some buckets are in the store, some in memory, and some in both.
fn start_with_rollup() -> TestDaemon {
    let rollup = "[cells.history]
                  type = 'rollup'
                  time = 'ts'
                  every = 'minute..hour'
                  retention.minute = '1h'
                  group_by = ['k']
                  select.Total = 'sum(v)'\n";
    let mut daemon = TestDaemon::start(TestCase::new(http_source_spec("'history'") + rollup));
    daemon.send_records("a 1 09:00:00, a 2 10:30:00, b 4 10:30:10");
    daemon.restart();
    daemon.send_records("a 8 10:30:20, a 16 09:00:30, a 32 10:31:00");
    daemon
}

/// Evaluates the SQL `expression` for each row of the table of the granularity `unit`.
fn read_rollup_table(daemon: &TestDaemon, unit: &str, expression: &str) -> String {
    let database = rusqlite::Connection::open(daemon.case.path("weir-state/weir.db")).unwrap();
    let sql = format!("SELECT group_concat({expression}, ' | ') FROM \"spec.history.{unit}\"");
    let rows: String = database.query_row(&sql, [], |row| row.get(0)).unwrap();
    strip_dates(&rows)
}

#[test]
fn rollup_query_merges_stored_and_in_memory_buckets() {
    let daemon = start_with_rollup();
    assert_eq!(
        daemon.call_rows("GET", "history/state?per=minute&where=k = 'a'"),
        "minute 10:30:00 a 10 | minute 10:31:00 a 32"
    );
    let path = "history/state?per=hour&within=2026-05-04T09:00:00Z&within=2026-05-04T10:00:00Z";
    assert_eq!(daemon.call_rows("GET", path), "hour 09:00:00 a 17");
    assert_response(
        daemon.call("GET", "history/state?per=day"),
        400,
        &["no buckets per `day`"],
    );
}

#[test]
fn sqlite_rollup_tables_get_a_new_result_for_their_existing_rows() {
    let mut daemon = start_with_rollup();
    let both_results = "select.total = 'sum(v) * 2'\nselect.Total";
    assert_response(daemon.reload("select.Total", both_results, ""), 200, &[]);
    // SQL column names ignore case, so the column of `Total` gets a suffix.
    let columns = "bucket_start || ' ' || k || ' ' || total || ' ' || Total_";
    assert_eq!(
        read_rollup_table(&daemon, "hour", columns),
        "09:00:00 a 34 17 | 10:00:00 a 84 42 | 10:00:00 b 8 4"
    );
    assert_eq!(
        read_rollup_table(&daemon, "minute", "Total_"),
        "10 | 4 | 32"
    );
}
