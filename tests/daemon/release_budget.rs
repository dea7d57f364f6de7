//! The size of past releases, and `release_budget`.

use super::{TestDaemon, assert_response, sum_by_key_case, wait_until};
use crate::support::assert_mentions;

fn close_three_times(daemon: &TestDaemon) {
    for number in 1..=3 {
        daemon.send_records(&format!("a {number}"));
        let response =
            daemon.post_with_key("sums/release?reset=true", &format!("close-{number}"), "");
        assert_response(response, 200, &[]);
    }
}

#[test]
fn past_releases_are_measured_and_kept_by_default() {
    let daemon = TestDaemon::start(sum_by_key_case(""));
    assert_eq!(daemon.get_status()["release_bytes"], 0);
    close_three_times(&daemon);

    wait_until(|| daemon.get_status()["release_bytes"] != 0);
    assert_eq!(daemon.call_rows("GET", "sums/releases/1"), "a 1");
    assert_mentions(
        &daemon.call("GET", "/metrics").body,
        &["weir_release_bytes{"],
    );
}

#[test]
fn the_budget_evicts_all_but_the_last_release_and_reports_it() {
    let mut daemon = TestDaemon::start_with(sum_by_key_case(""), |settings, _| {
        settings.budgets.releases = 1
    });
    close_three_times(&daemon);
    wait_until(|| daemon.get_status()["evicted_releases"] == 2);
    daemon.restart();
    daemon.send_records("a 4");

    wait_until(|| daemon.get_status()["evicted_releases"] == 2);
    assert_eq!(daemon.call("GET", "sums/releases/2").status, 404);
    assert_eq!(daemon.call_rows("GET", "sums/releases/3"), "a 3");
    let repeated = daemon.post_with_key("sums/release?reset=true", "close-1", "");
    assert_mentions(&repeated.body, &["expired"]);
    assert_eq!(daemon.get_sums(), "a 4");
}

#[test]
fn reading_a_release_that_is_evicted_meanwhile_fails() {
    let daemon = TestDaemon::start_with(sum_by_key_case(""), |settings, _| {
        settings.budgets.releases = 1
    });
    daemon.send_records("a 1");
    daemon.call_json("POST", "sums/release?reset=true");
    let server = daemon.server.as_ref().unwrap();
    let system = server.daemon().system("spec").unwrap();
    let entries = system.list_resets("sums", 1..=1).unwrap();
    let mut rows = system.read_discarded_rows("sums", &entries[0]);
    daemon.call_json("POST", "sums/release?reset=true");
    wait_until(|| daemon.get_status()["evicted_releases"] == 1);

    let error = rows.find_map(Result::err).unwrap();
    assert_mentions(&error.to_string(), &["release 1", "deleted"]);
}
