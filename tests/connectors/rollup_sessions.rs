//! The sessions that a rollup opens on a PostgreSQL store.

use super::servers::Postgres;
use crate::daemon::{TestDaemon, http_source_spec};
use crate::support::TestCase;

#[test]
#[ignore = "needs PostgreSQL"]
fn rollup_queries_reuse_their_sessions() {
    const QUERY_COUNT: u32 = 60;
    let postgres = Postgres::new();
    let store = weir::daemon::Postgres::parse(&postgres.url).unwrap();
    let rollup = "[cells.history]\ntype = 'rollup'\ntime = 'ts'\nevery = 'second..year'\ngroup_by = ['k']\nselect.total = 'sum(v)'\n";
    let case = TestCase::new(http_source_spec("'history'") + rollup);
    let daemon = TestDaemon::start_with(case, |settings, _| settings.store = Some(store));
    daemon.send_records("a 1, b 2");
    daemon.call_json("POST", "history/release");

    for _ in 0..QUERY_COUNT {
        let response = daemon.call_json("GET", "history/state?where=k = 'a'");
        assert_eq!(response["rows"].as_array().unwrap().len(), 6);
    }
    // The server counts a session at the latest when it ends.
    let session_count = postgres.sql("SELECT sum(sessions) FROM pg_stat_database");
    assert!(
        session_count.parse::<u32>().unwrap() < QUERY_COUNT / 2,
        "{session_count}"
    );
}
