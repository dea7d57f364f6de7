//! An aggregate whose cumulative input exceeds the memory budget.

use std::sync::Arc;

use weir::MemoryPool;

use crate::daemon::{TestDaemon, has_state_files, http_source_spec};
use crate::support::TestCase;

const CELLS: &str = "[cells.sums]
                     type = 'aggregate'
                     group_by = ['k']
                     select.total = 'sum(v)'
                     route.AggregationResult = 'by_total'
                     [cells.by_total]
                     type = 'aggregate'
                     group_by = ['total']
                     select = { n = 'count(*)', first = 'first(k)', last = 'last(k)' }\n";

/// Applies commands, erasures and restarts, and returns all responses.
fn drive_daemon(budget_bytes: usize) -> Vec<String> {
    let case = TestCase::new(http_source_spec("'sums'") + CELLS);
    let mut daemon = TestDaemon::start_with(case, |settings, _| {
        settings.options.memory = Arc::new(MemoryPool::new(budget_bytes));
        settings.options.batch_rows = 16;
    });
    let records: Vec<_> = (10..70)
        .map(|key| format!("key{key} {}", key % 4))
        .collect();
    daemon.send_records(&records.join(","));

    let mut responses = Vec::new();
    for path in [
        "sums/release",
        "sums/reset?where=k > 'key60'",
        "sums/release?where=k in ('key11', 'key30')",
        "by_total/release?reset=true&where=total = 1",
        "/v1/systems/spec/erase",
        "sums/release?where=k = 'key13'",
        "sums/release?where=k = 'key14'",
        "sums/reset",
    ] {
        let is_erasure = path.ends_with("erase");
        let body = if is_erasure {
            r#"{"key": {"k": "key17"}}"#
        } else {
            ""
        };
        let headers = [("Content-Type", "application/json")];
        let response = daemon
            .try_call("POST", path, &headers, body.as_bytes())
            .unwrap();
        responses.push(format!(
            "{} {}",
            response.status,
            daemon.call_rows("GET", "by_total/state")
        ));
        daemon.restart();
        assert!(
            responses[responses.len() - 1].ends_with(&daemon.call_rows("GET", "by_total/state"))
        );
        assert_eq!(
            has_state_files(&daemon.case),
            budget_bytes == 0 && path != "sums/reset",
            "{path}"
        );
    }
    responses
}

#[test]
fn results_do_not_depend_on_the_budget() {
    let expected = drive_daemon(usize::MAX);
    assert_eq!(
        expected[0],
        "200 2 15 key10 key66 | 3 15 key11 key67 | 0 15 key12 key68 | 1 15 key13 key69"
    );
    // The rows of `key13` have been finalized downstream, so they cannot be released again.
    assert!(expected[5].starts_with("409"));
    assert_eq!(drive_daemon(0), expected);
}
