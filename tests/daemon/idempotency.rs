//! Requests that are repeated with an idempotency key. One that resets state never runs twice,
//! however late it is repeated.

use super::{SUMS, TestDaemon, assert_response, http_source_spec, sum_by_key_case};
use crate::support::TestCase;

const CLOSE: &str = "sums/release?reset=true";
const AFTER_25_HOURS: &str = "2026-05-05T13:00:00Z";
const AFTER_A_YEAR: &str = "2027-05-04T12:00:00Z";

/// Sets the clock, and restarts so that a checkpoint removes what has expired.
fn restart_at(daemon: &mut TestDaemon, now: &str) {
    daemon.set_clock(now);
    daemon.restart();
}

#[test]
fn a_release_with_reset_repeated_after_a_day_returns_the_first_answer() {
    let mut daemon = TestDaemon::start(sum_by_key_case(""));
    daemon.send_records("a 5");
    let first_answer = daemon.post_with_key(CLOSE, "close-05", "");
    daemon.send_records("a 7");
    restart_at(&mut daemon, AFTER_25_HOURS);

    assert_eq!(daemon.post_with_key(CLOSE, "close-05", ""), first_answer);
    assert_eq!(daemon.get_sums(), "a 7");
}

#[test]
fn a_reset_repeated_after_its_rows_expired_gets_410() {
    for path in [CLOSE, "sums/reset"] {
        let mut daemon = TestDaemon::start(sum_by_key_case(""));
        daemon.send_records("a 5");
        assert_response(daemon.post_with_key(path, "close-05", ""), 200, &[]);
        daemon.send_records("a 7");
        restart_at(&mut daemon, AFTER_A_YEAR);

        assert_response(
            daemon.post_with_key(path, "close-05", ""),
            410,
            &["release 1", "expired"],
        );
        assert_eq!(daemon.get_sums(), "a 7");
    }
}

#[test]
fn a_record_that_triggered_a_reset_is_not_ingested_again() {
    let trigger = "[cells.close]\ntype = 'trigger'\nreset_when = 'v = 0'\n\
                   route.Record = 'sums'\nroute.AggregationReset = 'sums'\n";
    let mut daemon = TestDaemon::start(TestCase::new(http_source_spec("'close'") + trigger + SUMS));
    daemon.send_records("a 5");
    assert_response(
        daemon.post_with_key("in/records", "close-05", "a 0"),
        200,
        &[],
    );
    daemon.send_records("a 7");
    restart_at(&mut daemon, AFTER_A_YEAR);

    assert_response(
        daemon.post_with_key("in/records", "close-05", "a 0"),
        200,
        &[],
    );
    assert_eq!(daemon.get_sums(), "a 7");
}

#[test]
fn the_key_of_a_release_without_reset_expires_after_a_day() {
    let mut daemon = TestDaemon::start(sum_by_key_case(""));
    daemon.send_records("a 5");
    assert_response(
        daemon.post_with_key("sums/release", "preview", ""),
        200,
        &[r#""release":1"#],
    );
    restart_at(&mut daemon, AFTER_25_HOURS);

    assert_response(
        daemon.post_with_key("sums/release", "preview", ""),
        200,
        &[r#""release":2"#],
    );
}

#[test]
fn repeated_requests_replay_their_responses_before_and_after_a_restart() {
    let mut daemon = TestDaemon::start(sum_by_key_case(""));
    for _ in 0..2 {
        assert_response(
            daemon.post_with_key("in/records", "one", "a 1"),
            200,
            &[r#""records":1"#],
        );
        assert_response(
            daemon.post_with_key("sums/release", "preview", ""),
            200,
            &[r#"{"release":1,"rows":[{"k":"a","total":1}]}"#],
        );
        assert_response(
            daemon.post_with_key(CLOSE, "close", ""),
            200,
            &[r#"{"release":2,"rows":[{"k":"a","total":1}]}"#],
        );
        daemon.send_records("a 10");
        daemon.restart();
    }
    // Only the two records without a key follow the single reset.
    assert_eq!(daemon.get_sums(), "a 20");
}

#[test]
fn a_key_cannot_be_reused_for_another_request() {
    let mut daemon = TestDaemon::start(sum_by_key_case(""));
    assert_response(daemon.post_with_key(CLOSE, "close", ""), 200, &[]);
    assert_response(daemon.post_with_key("in/records", "one", "a 1"), 200, &[]);
    for _ in 0..2 {
        assert_response(
            daemon.post_with_key("in/records", "one", "a 2"),
            422,
            &["another request"],
        );
        assert_response(daemon.post_with_key("sums/reset", "close", ""), 422, &[]);
        daemon.restart();
    }
    assert_eq!(daemon.get_sums(), "a 1");
}

#[test]
fn a_repeated_release_may_request_another_format() {
    let mut daemon = TestDaemon::start(sum_by_key_case(""));
    daemon.send_records("a 1");
    assert_response(daemon.post_with_key(CLOSE, "close", ""), 200, &[]);
    for _ in 0..2 {
        assert_response(
            daemon.post_with_key("sums/release?format=csv&reset=true", "close", ""),
            200,
            &["a,1"],
        );
        daemon.restart();
    }
}

#[test]
fn the_key_of_records_expires_after_24_hours() {
    let mut daemon = TestDaemon::start(sum_by_key_case(""));
    assert_response(daemon.post_with_key("in/records", "one", "a 1"), 200, &[]);
    daemon.restart();
    daemon.set_clock("2026-05-05T12:00:01Z");
    assert_response(daemon.post_with_key("in/records", "one", "a 2"), 200, &[]);
    assert_eq!(daemon.get_sums(), "a 3");
}
