//! The effect of commands by key on the aggregates downstream.

use crate::daemon::erasure::{ERASED, assert_no_file_has_erased_value, erase_value};
use crate::daemon::{SUMS, TestDaemon, assert_response, http_source_spec};
use crate::support::{TestCase, assert_mentions};

/// Sums the totals of `sums` by parity. It sees none of their keys, and ignores the total 100.
const PARITY_CELLS: &str = "
[cells.classify]
type = 'map'
set.parity = 'total % 2'
route.Record = 'parities'
[cells.parities]
type = 'aggregate'
where = 'total <> 100'
group_by = ['parity']
order_by = ['parity']
select.sum = 'sum(total)'
";

fn start_chain() -> TestDaemon {
    let spec = http_source_spec("'sums'") + SUMS + "route.AggregationResult = 'classify'";
    let daemon = TestDaemon::start(TestCase::new(spec + PARITY_CELLS));
    daemon.send_records("a 1, aa 100, b 2, c 4, d 7");
    daemon.call_json("POST", "sums/release");
    daemon
}

#[test]
fn other_groups_keep_their_released_values() {
    let mut daemon = start_chain();
    daemon.send_records("a 10, b 10, c 10, d 10");
    for (command, expected) in [
        ("release?where=k = 'b'", "0 16 | 1 8"),
        ("release?reset=true&where=k = 'c'", "0 26 | 1 8"),
        ("reset?where=k = 'd'", "0 26 | 1 1"),
        ("release", "0 26 | 1 11"),
        ("reset", "0 14"),
    ] {
        daemon.restart();
        daemon.call_json("POST", &format!("sums/{command}"));
        let actual = daemon.call_rows("GET", "parities/state");
        assert_eq!(actual, expected, "after {command}");
    }
}

#[test]
fn rows_that_are_final_downstream_cannot_be_sent_again() {
    let mut daemon = start_chain();
    let path = "parities/release?reset=true&where=parity = 0";
    assert_eq!(daemon.call_rows("POST", path), "0 6");
    daemon.restart();
    assert_eq!(daemon.call_rows("GET", "parities/state"), "1 8");
    daemon.call_json("POST", "sums/release?where=k = 'a'");
    daemon.call_json("POST", "sums/reset?where=k = 'b'");

    let response = daemon.call("POST", "sums/release?where=k = 'c'");
    assert_ne!(response.status, 200);
    assert_mentions(&response.body, &["the same records again"]);
    daemon.restart();
    daemon.call_json("POST", "sums/reset?where=k = 'c'");
    daemon.call_json("POST", "sums/release");
    assert_eq!(daemon.call_rows("GET", "parities/state"), "1 8");
}

#[test]
fn a_call_that_a_reload_adds_ignores_earlier_provisional_rows() {
    let mut daemon = start_chain();
    let added = "select.n = 'count(*)'\nselect.top = 'max(total * 2)'\nselect.sum";
    assert_response(daemon.reload("select.sum", added, ""), 200, &[]);
    daemon.restart();
    daemon.call_json("POST", "sums/release?where=k = 'b'");
    assert_eq!(
        daemon.call_rows("GET", "parities/state"),
        "0 1 4 6 | 1 0 null 8"
    );
}

#[test]
fn rejected_rows_of_a_release_are_retracted_by_key() {
    let cells = "route.AggregationResult = 'divide'
        [cells.divide]
        type = 'map'
        set.inverse = '1 / (total % 2)'
        route.Record = 'odd'
        route.Rejected = 'even'
        [cells.odd]
        type = 'aggregate'
        select.n = 'count(*)'
        [cells.even]
        type = 'aggregate'
        select.n = 'count(*)'";
    let daemon = TestDaemon::start(TestCase::new(http_source_spec("'sums'") + SUMS + cells));
    daemon.send_records("a 1, b 2, c 3, d 4, e 6");
    daemon.call_json("POST", "sums/release");
    daemon.call_json("POST", "sums/reset?where=k in ('a', 'd')");
    assert_eq!(daemon.call_rows("GET", "odd/state"), "1");
    assert_eq!(daemon.call_rows("GET", "even/state"), "2");
}

#[test]
fn erasure_removes_the_upstream_keys_of_provisional_and_final_rows() {
    let mut daemon = start_chain();
    daemon.send_records(&format!("{ERASED} 9"));
    daemon.call_json("POST", "sums/release");
    erase_value(&daemon, ERASED);
    assert_eq!(daemon.call_rows("GET", "parities/state"), "0 6 | 1 8");

    daemon.send_records(&format!("{ERASED} 9"));
    daemon.call_json("POST", &format!("sums/release?where=k = '{ERASED}'"));
    daemon.call_json("POST", "parities/release?reset=true");
    erase_value(&daemon, ERASED);
    daemon.stop();
    assert_no_file_has_erased_value(&daemon.case);
}

#[test]
fn rows_that_can_expire_upstream_cannot_be_released_with_reset() {
    let route = "ttl = '1h'\nroute.AggregationResult = 'classify'";
    let spec = http_source_spec("'sums'") + SUMS + route + PARITY_CELLS;
    let mut daemon = super::start_daemon(TestCase::new(spec));
    daemon.send_records("a 1, b 2");
    daemon.call_json("POST", "sums/release");
    daemon.restart();

    let response = daemon.call("POST", "parities/release?reset=true");
    assert_response(response, 409, &["`ttl`"]);
    assert_eq!(daemon.call_rows("GET", "parities/state"), "0 2 | 1 1");

    daemon.set_clock("13:00:00");
    daemon.send_records("c 4");
    assert_eq!(
        daemon.call_rows("POST", "parities/release?reset=true"),
        "0 2 | 1 1"
    );
}
