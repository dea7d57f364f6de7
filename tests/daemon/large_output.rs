//! Output that exceeds the memory for it, and is stored in several transactions.

use std::time::Duration;

use super::{TestDaemon, assert_response, sum_by_key_case};
use crate::support::OUT;

const KEY_COUNT: usize = 40_000;

/// Starts a daemon whose cell `sums` has 12 MB of keys, and a sink.
fn start_with_large_state() -> TestDaemon {
    let case = sum_by_key_case(&format!("route.AggregationResult = 'out'\n{OUT}"));
    let daemon = TestDaemon::start_with(case, |settings, _| {
        settings.checkpoint_every = Duration::MAX;
    });
    let rows = (0..KEY_COUNT).map(|key| format!(",{key:0300},1\n"));
    let body: String = ["ts,k,v\n".to_owned()].into_iter().chain(rows).collect();
    let headers = [("Content-Type", "text/csv")];
    let response = daemon.try_call("POST", "in/records", &headers, body.as_bytes());
    assert_response(response.unwrap(), 200, &[]);
    daemon
}

/// Asserts that `csv` has each key once, in order.
#[track_caller]
fn assert_all_keys(csv: &str) {
    let expected = (0..KEY_COUNT).map(|key| format!("{key:0300},1"));
    assert!(csv.lines().skip(1).eq(expected), "{csv:.400}");
}

fn open_database(daemon: &TestDaemon) -> rusqlite::Connection {
    rusqlite::Connection::open(daemon.case.path("weir-state/weir.db")).unwrap()
}

fn count_rows(database: &rusqlite::Connection, table: &str) -> i64 {
    let select = format!("SELECT count(*) FROM {table}");
    database.query_row(&select, [], |row| row.get(0)).unwrap()
}

#[test]
fn large_release_reaches_the_client_the_history_and_the_sink() {
    let mut daemon = start_with_large_state();
    assert_all_keys(
        &daemon
            .call("POST", "sums/release?reset=true&format=csv")
            .body,
    );
    assert_all_keys(&daemon.call("GET", "sums/releases/1?format=csv").body);
    super::wait_until(|| daemon.get_status()["unsent_bytes"] == 0);
    daemon.stop();
    assert_eq!(
        daemon.case.read_text("out.jsonl").lines().count(),
        KEY_COUNT
    );
}

#[test]
fn staged_batches_of_a_failed_release_are_never_visible_in_sqlite() {
    let mut daemon = start_with_large_state();
    let database = open_database(&daemon);
    let failing_trigger =
        "CREATE TRIGGER fail BEFORE INSERT ON releases BEGIN SELECT raise(ABORT, 'injected'); END";
    database.execute_batch(failing_trigger).unwrap();
    assert_response(
        daemon.call("POST", "sums/release?reset=true"),
        507,
        &["injected"],
    );

    assert_all_keys(&daemon.call("GET", "sums/state?format=csv").body);
    daemon.stop();
    assert_eq!(daemon.case.read_text("out.jsonl"), "");
    assert_eq!(count_rows(&database, "batches"), 0);
    assert_eq!(count_rows(&database, "hidden_batches"), 0);
    let select_last_id = "SELECT seq FROM sqlite_sequence WHERE name = 'batches'";
    let staged_count: i64 = database
        .query_row(select_last_id, [], |row| row.get(0))
        .unwrap();
    assert!(staged_count > 1);
}
