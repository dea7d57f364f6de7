//! A retried record does not replace a newer record or void with its id.

use serde_json::json;

use super::daemon::{CELL_TYPES, SUM, create_case, read_fields, send_changes};
use crate::daemon::{ApiClient, JSON_LINES_HEADER, TestDaemon, assert_response};
use crate::support::TestCase;

/// Rejects each record whose `v` is 64.
const FAILING_CONDITION: &str = "1 % (v - 64) < 9";

/// Starts a daemon with a second source, `other`, and a filter that has [`FAILING_CONDITION`].
fn start_daemon(cell_type: &str, results: &str) -> TestDaemon {
    let case = create_case(cell_type, &format!("{SUM}{results}\n"));
    let spec = case.spec.replace("= 'sums'", "= 'valid'");
    let (source, _) = spec.split_once("[cells.sums]").unwrap();
    let other_source = source.replace("cells.in", "cells.other");
    TestDaemon::start(TestCase::new(format!(
        "{spec}{other_source}[cells.valid]
         type = 'filter'
         where = 'v is null or {FAILING_CONDITION}'
         route.Record = 'sums'"
    )))
}

/// Retries all rows. Returns `retried`, `duplicates` and `rejected`.
fn retry_rows(api: &ApiClient) -> [u64; 3] {
    let response = api.call_json("POST", "/v1/systems/spec/rejected/retry");
    ["retried", "duplicates", "rejected"].map(|name| response[name].as_u64().unwrap())
}

#[test]
fn a_retry_gives_the_totals_of_the_original_order() {
    for cell_type in CELL_TYPES {
        for results in ["", "select.high = 'max(v)'"] {
            let mut daemon = start_daemon(cell_type, results);
            // Newer changes: a correction of 1, a void of 2, and a record after the void of 3.
            send_changes(&daemon, "1 x 64, 1 a 1, 2 x 64, 3 x 64 void");
            send_changes(&daemon, "2, 3 a 2");
            // Older changes: a record of 4, a void of 5, and a record of 6.
            send_changes(
                &daemon,
                "4 x 4, 4 b 64, 5, 5 c 64, 6 x 8, 6 x 64 void, 7 d 64",
            );
            assert_eq!(retry_rows(&daemon), [7, 0, 7]);
            assert_response(daemon.reload(FAILING_CONDITION, "true", ""), 200, &[]);
            daemon.restart();
            assert_eq!(retry_rows(&daemon), [7, 3, 0]);
            for _ in 0..2 {
                let totals = read_fields(&daemon, "sums/state", &["k", "total"]);
                assert_eq!(totals, "a 3 | b 64 | c 64 | d 64");
                let ids = read_fields(&daemon, "sums/records", &["id"]);
                assert_eq!(ids, "1 | 3 | 4 | 5 | 7");
                assert_eq!(
                    read_fields(&daemon, "sums/records?where=k = 'x'", &["id"]),
                    ""
                );
                daemon.restart();
            }
        }
    }
}

#[test]
fn a_retried_record_is_rejected_if_its_id_has_a_record_from_another_origin() {
    for cell_type in CELL_TYPES {
        let mut daemon = start_daemon(cell_type, "");
        send_changes(&daemon, "1 a 64");
        let body = json!({ "id": 1, "k": "a", "v": 1, "ts": "2026-05-04T10:00:00Z" }).to_string();
        let path = "other/records";
        let response = daemon.try_call("POST", path, &[JSON_LINES_HEADER], body.as_bytes());
        assert_response(response.unwrap(), 200, &[]);
        assert_eq!(retry_rows(&daemon), [1, 0, 1]);
        assert_response(daemon.reload(FAILING_CONDITION, "true", ""), 200, &[]);
        for _ in 0..2 {
            assert_eq!(retry_rows(&daemon), [1, 0, 1]);
            assert_eq!(read_fields(&daemon, "sums/state", &["k", "total"]), "a 1");
        }
        let response = daemon.call("GET", "/v1/systems/spec/rejected");
        assert_response(response, 200, &["another origin"]);
    }
}
