//! `ttl` on an aggregate.

use super::start_daemon;
use crate::daemon::{assert_response, sum_by_key_case, wait_until};
use crate::support::{OUT, TestCase};

fn create_expiring_case() -> TestCase {
    sum_by_key_case(&format!("ttl = '1h'\nroute.AggregationResult = 'out'{OUT}"))
}

#[test]
fn an_idle_group_is_released_with_reset() {
    let mut daemon = start_daemon(create_expiring_case());
    daemon.send_records("a 1, b 2");
    daemon.set_clock("12:59:59");
    daemon.send_records("b 4");
    assert_eq!(daemon.get_sums(), "a 1 | b 6");
    daemon.restart();
    daemon.set_clock("13:00:00");
    daemon.send_records("a 8");
    assert_eq!(daemon.get_sums(), "a 8 | b 6");
    assert_eq!(daemon.call_rows("GET", "sums/releases/1"), "a 1");
    assert_eq!(
        daemon.call_json("GET", "sums/releases/1")["where"],
        "ttl expired"
    );

    // An expiry needs no request.
    daemon.set_clock("13:59:59");
    wait_until(|| daemon.case.read_text("out.jsonl").contains("\"b\""));
    assert_eq!(daemon.stop_and_read_output(), "a 1 | b 6");
}

#[test]
fn a_command_follows_the_expiry_at_its_time() {
    let daemon = start_daemon(create_expiring_case());
    daemon.send_records("a 1");
    daemon.set_clock("12:30:00");
    daemon.send_records("b 2");
    daemon.set_clock("13:00:00");
    assert_eq!(daemon.call_rows("POST", "sums/release?reset=true"), "b 2");
    assert_eq!(daemon.call_rows("GET", "sums/releases/1"), "a 1");
}

#[test]
fn downtime_does_not_count() {
    let mut daemon = start_daemon(create_expiring_case());
    daemon.send_records("a 1");
    daemon.stop();
    daemon.set_clock("18:00:00");
    daemon.restart();
    for (now, expected) in [("18:59:59", "a 1"), ("19:00:00", "")] {
        daemon.set_clock(now);
        assert_eq!(daemon.get_sums(), expected);
    }
}

#[test]
fn existing_groups_count_from_the_reload_that_adds_ttl() {
    let mut daemon = start_daemon(create_expiring_case());
    daemon.send_records("a 1");
    assert_response(daemon.reload("ttl = '1h'", "# ttl", ""), 200, &[]);
    daemon.send_records("b 2");
    daemon.set_clock("15:00:00");
    assert_response(daemon.reload("# ttl", "ttl = '1h'", ""), 200, &[]);
    daemon.set_clock("15:30:00");
    daemon.send_records("c 4");
    daemon.restart();
    for (now, expected) in [("15:59:59", "a 1 | b 2 | c 4"), ("16:00:00", "c 4")] {
        daemon.set_clock(now);
        assert_eq!(daemon.get_sums(), expected);
    }
}

#[test]
fn the_only_group_of_a_cell_without_keys_expires() {
    let mut case = create_expiring_case();
    case.spec = case.spec.replace("group_by = ['k']\norder_by = ['k']", "");
    let mut daemon = start_daemon(case);
    daemon.send_records("a 1, b 2");
    daemon.set_clock("13:00:00");
    daemon.send_records("a 4");
    assert_eq!(daemon.get_sums(), "4");
    assert_eq!(daemon.stop_and_read_output(), "3");
}

#[test]
fn invalid_settings_are_reported() {
    for (settings, message) in [("ttl = '0s'", "ttl"), ("ttl = '1h'\nlimit = 1", "`limit`")] {
        let settings = format!("release_on_end_data = true\nselect.n = 'count(*)'\n{settings}");
        TestCase::through_cell("k = 'string'", "k\na\n", "aggregate", &settings)
            .assert_fails(&[message]);
    }
}
