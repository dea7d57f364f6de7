//! `top` and `limit_by` in a daemon: queries, restarts, reloads and commands by key.

use super::{TestDaemon, assert_response, http_source_spec, sum_by_key_case};
use crate::support::TestCase;

const TOP: &str = "top = { order_by = ['v desc'], limit = 2, fields = ['v'] }\n";

#[test]
fn top_records_survive_a_restart_and_can_be_reset_by_key() {
    let mut daemon = TestDaemon::start(sum_by_key_case(TOP));
    daemon.send_records("a 1, a 5, a 3, b 2");
    daemon.restart();
    daemon.send_records("a 4");
    assert_eq!(daemon.get_sums(), "a 4 13 | a 5 13 | b 2 2");
    assert_eq!(daemon.call_rows("GET", "sums/state?where=v>4"), "a 5 13");
    let released = daemon.call_rows("POST", "sums/release?reset=true&where=k='b'");
    assert_eq!(released, "b 2 2");
    assert_eq!(daemon.get_sums(), "a 4 13 | a 5 13");
}

#[test]
fn a_reload_cannot_add_or_change_top_without_discarding_the_state() {
    for (initial, old, new) in [
        (TOP, "limit = 2", "limit = 3".to_owned()),
        ("", "select.total", format!("{TOP}select.total")),
    ] {
        let mut daemon = TestDaemon::start(sum_by_key_case(initial));
        daemon.send_records("a 1");
        assert_response(daemon.reload(old, &new, ""), 409, &["top"]);
    }
}

#[test]
fn a_query_applies_its_limit_and_filter_after_limit_by() {
    let cell = "[cells.sums]\ntype = 'aggregate'\ngroup_by = ['k', 'v']\nselect.n = 'count(*)'
        order_by = ['n desc']\nlimit = 1\nlimit_by = ['k']";
    let daemon = TestDaemon::start(TestCase::new(http_source_spec("'sums'") + cell));
    daemon.send_records("a 1, a 2, a 2, b 1, c 3");
    assert_eq!(
        daemon.call_rows("GET", "sums/state?limit=2"),
        "a 2 2 | b 1 1"
    );
    assert_eq!(
        daemon.call_rows("GET", "sums/state?where=v=1&limit=1"),
        "b 1 1"
    );
}
