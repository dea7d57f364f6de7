//! Kafka logs that are truncated or replaced, and messages that need special handling.

use super::kafka_broker::{FakeBroker, Log};
use super::{
    get_cell_status, sink_case, summing_source_case, wait_for_rejected_rows, wait_for_value,
    wait_until_down,
};
use crate::daemon::{DaemonProcess, SUMS, TestDaemon, assert_response};
use crate::support::{TestCase, assert_mentions};

/// Starts a daemon, and waits until it has counted ten messages with the key `a`.
fn count_ten_messages(broker: &FakeBroker) -> TestDaemon {
    broker.lock_log().append_records("a", 10);
    let daemon = TestDaemon::start(summing_source_case(&broker.format_keys("source")));
    wait_for_value(|| daemon.get_sums(), "a 10");
    daemon
}

fn truncate_and_grow(log: &mut Log) {
    log.elect_leader(5);
    log.append_records("b", 10);
}

fn recreate_and_grow(log: &mut Log) {
    log.recreate_topic();
    log.append_records("a", 15);
}

/// Checks that the source stops and names the offset 5, and that it then counts each message once.
fn assert_resumes_after_truncation(daemon: &mut TestDaemon) {
    assert_mentions(
        &wait_until_down(daemon, "in", "truncated at 5"),
        &["`resume_at = { 0 = 5 }`"],
    );
    assert_eq!(daemon.get_sums(), "a 10");
    assert_response(
        daemon.reload("fields", "resume_at = { 0 = 5 }\nfields", ""),
        200,
        &[],
    );
    wait_for_value(|| daemon.get_sums(), "a 10 | b 10");
}

#[test]
fn truncation_while_connected_stops_the_source() {
    let broker = FakeBroker::start();
    let mut daemon = count_ten_messages(&broker);
    truncate_and_grow(&mut broker.lock_log());
    assert_resumes_after_truncation(&mut daemon);
}

#[test]
fn truncation_while_stopped_stops_the_source() {
    let broker = FakeBroker::start();
    let mut daemon = count_ten_messages(&broker);
    daemon.stop();
    truncate_and_grow(&mut broker.lock_log());
    daemon.restart();
    assert_resumes_after_truncation(&mut daemon);
}

#[test]
fn truncation_before_the_first_message_of_a_connection_stops_the_source() {
    let broker = FakeBroker::start();
    let mut daemon = count_ten_messages(&broker);
    daemon.restart();
    wait_for_value(|| get_cell_status(&daemon, "in")["up"].to_string(), "true");
    truncate_and_grow(&mut broker.lock_log());
    assert_resumes_after_truncation(&mut daemon);
}

#[test]
fn resume_at_of_an_earlier_truncation_is_not_applied_again() {
    let broker = FakeBroker::start();
    let mut daemon = count_ten_messages(&broker);
    truncate_and_grow(&mut broker.lock_log());
    assert_resumes_after_truncation(&mut daemon);
    broker.lock_log().elect_leader(12);
    wait_until_down(&daemon, "in", "resume_at = { 0 = 12 }");
    assert_eq!(daemon.get_sums(), "a 10 | b 10");
}

#[test]
fn clean_elections_and_compaction_do_not_stop_the_source() {
    let broker = FakeBroker::start();
    let mut daemon = count_ten_messages(&broker);
    broker.lock_log().elect_leader(10);
    broker.lock_log().append_records("b", 2);
    wait_for_value(|| daemon.get_sums(), "a 10 | b 2");
    daemon.stop();
    broker.lock_log().elect_leader(12);
    broker.lock_log().append_records("c", 3);
    broker.lock_log().remove_message(11);
    daemon.restart();
    wait_for_value(|| daemon.get_sums(), "a 10 | b 2 | c 3");
}

#[test]
fn a_recreated_topic_stops_the_source_until_the_cell_is_renamed() {
    let broker = FakeBroker::start();
    let mut daemon = count_ten_messages(&broker);
    recreate_and_grow(&mut broker.lock_log());
    wait_until_down(&daemon, "in", "created again");
    daemon.restart();
    wait_until_down(&daemon, "in", "rename the cell");
    assert_eq!(daemon.get_sums(), "a 10");
    assert_response(
        daemon.reload("[cells.in]", "[cells.renamed]", "discard=in"),
        200,
        &[],
    );
    wait_for_value(|| daemon.get_sums(), "a 25");
}

#[test]
fn a_recreated_topic_without_an_id_is_detected_by_its_content() {
    let broker = FakeBroker::start();
    broker.lock_log().topic_id = 0;
    let mut daemon = count_ten_messages(&broker);
    daemon.stop();
    broker.lock_log().recreate_topic();
    broker.lock_log().append_records("b", 15);
    daemon.restart();
    wait_until_down(&daemon, "in", "created again");
    assert_eq!(daemon.get_sums(), "a 10");
}

#[test]
fn a_header_name_that_is_not_utf8_is_ignored() {
    let broker = FakeBroker::start();
    broker.lock_log().append_message(
        Some(r#"{"v":3}"#),
        &[(b"tenant", "old"), (b"\xff\xfe", "x"), (b"Tenant", "acme")],
    );
    let fields = "fields = { k = { type = 'string', from = '@header.tenant' }, v = 'int' }";
    let source = format!(
        "[cells.in]\n{}{fields}\nroute.Record = 'sums'\n",
        broker.format_keys("source")
    );
    let daemon = TestDaemon::start(TestCase::new(source + SUMS));
    wait_for_value(|| daemon.get_sums(), "acme 3");
}

#[test]
fn tombstones_are_counted_as_filtered() {
    let broker = FakeBroker::start();
    let case = summing_source_case(&broker.format_keys("source"));
    for round in 1..=2 {
        broker.lock_log().append_records("a", 1);
        broker.lock_log().append_message(None, &[]);
        // The daemon is killed, so the second round replays the count from the log.
        let daemon = DaemonProcess::start(&case);
        let read_counts = || {
            ["received", "filtered", "rejected"]
                .map(|name| get_cell_status(&daemon.api, "in")["records"][name].to_string())
        };
        wait_for_value(
            || read_counts().join(" "),
            &format!("{} {round} 0", 2 * round),
        );
    }
}

#[test]
fn a_message_that_is_too_large_is_rejected_and_the_other_rows_are_sent_once() {
    let broker = FakeBroker::start();
    broker.lock_log().max_batch_bytes = 2000;
    let options = "options = { 'compression.type' = 'none', 'message.max.bytes' = 10000 }";
    let sender = TestDaemon::start(sink_case(&(broker.format_keys("sink") + options)));
    let small_rows = ["a 1"; 50].join(",");
    sender.send_records(&format!(
        "{small_rows}, {} 2, {} 3, {small_rows}",
        "b".repeat(3000),
        "c".repeat(20_000)
    ));
    assert_mentions(
        &wait_for_rejected_rows(&sender, 2),
        &["out refused", "too large", "\"v\":2", "\"v\":3"],
    );
    let receiver = TestDaemon::start(summing_source_case(&broker.format_keys("source")));
    wait_for_value(
        || {
            format!(
                "{} {}",
                receiver.get_sums(),
                get_cell_status(&receiver, "in")["lag"]
            )
        },
        "a 100 0",
    );
}
