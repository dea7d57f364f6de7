//! `mqtt_source` and `mqtt_sink`, against Mosquitto and its own clients.

use super::servers::{Mosquitto, PASSWORD, run_with_stdin};
use super::{
    get_cell_status, post_between_kills, sink_case, wait_for_rejected_rows, wait_for_value,
    wait_until_down,
};
use crate::daemon::{ApiClient, DaemonProcess, SUMS, TestDaemon};
use crate::support::{TestCase, assert_mentions, file_source_spec, run_command, test_options};

fn format_source_spec(broker: &Mosquitto, keys: &str) -> String {
    format!(
        "[cells.in]\ntype = 'mqtt_source'\nurl = 'mqtt://127.0.0.1:{}'\n{keys}\n",
        broker.port
    )
}

/// Returns the route from a source to a `dedupe` on the field `by`, and from there to `sums`.
fn format_dedupe_spec(by: &str) -> String {
    format!(
        "route.Record = 'once'\n[cells.once]\ntype = 'dedupe'\nby = ['{by}']\nttl = '1d'\nroute.Record = 'sums'\n{SUMS}"
    )
}

fn wait_until_connected(api: &ApiClient) {
    wait_for_value(|| get_cell_status(api, "in")["up"].to_string(), "true");
}

fn publish_lines(broker: &Mosquitto, topic: &str, lines: &str) {
    run_with_stdin(
        broker.client("mosquitto_pub").args(["-l", "-t", topic]),
        lines,
    );
}

#[test]
#[ignore = "needs Mosquitto"]
fn deduplicated_totals_are_exact_after_kills_and_an_outage() {
    let mut broker = Mosquitto::new("");
    let fields =
        "topic = 'meters/+'\nfields = { k = { type = 'string', from = '@topic.1' }, v = 'int' }";
    let case = TestCase::new(format_source_spec(&broker, fields) + &format_dedupe_spec("v"));
    let format_thousand_records = |from: u32| {
        (from..from + 1000)
            .map(|v| format!("{{\"v\":{v}}}\n"))
            .collect::<String>()
    };
    wait_until_connected(&DaemonProcess::start(&case).api);
    for round in 0..5 {
        publish_lines(&broker, "meters/a", &format_thousand_records(round * 1000));
        let daemon = DaemonProcess::start(&case);
        crate::daemon::wait_until(|| {
            get_cell_status(&daemon.api, "once")["records"]["passed"]
                .as_u64()
                .unwrap()
                > u64::from(round) * 1000
        });
    }
    let daemon = DaemonProcess::start(&case);
    wait_for_value(|| daemon.api.get_sums(), "a 12497500");
    broker.stop();
    wait_until_down(&daemon.api, "in", "mqtt://127.0.0.1");
    broker.start();
    publish_lines(&broker, "meters/b", &format_thousand_records(5000));
    wait_for_value(|| daemon.api.get_sums(), "a 12497500 | b 5499500");
}

/// Starts a daemon that sums the payloads of the topics `a` and `b` by topic.
fn start_summing_topics(broker: &Mosquitto) -> TestDaemon {
    let keys = "topic = ['a', 'b']
                fields.k = { type = 'string', from = '@topic' }
                fields.v = { type = 'int', from = '@payload' }
                route.Record = 'sums'";
    TestDaemon::start(TestCase::new(format_source_spec(broker, keys) + SUMS))
}

#[test]
#[ignore = "needs Mosquitto"]
fn each_message_is_counted_once_across_a_pause_and_clean_restarts() {
    let broker = Mosquitto::new("");
    run_with_stdin(
        broker.client("mosquitto_pub").args(["-s", "-r", "-t", "b"]),
        "100",
    );
    let mut daemon = start_summing_topics(&broker);
    wait_for_value(|| daemon.get_sums(), "b 100");
    daemon.call_json("POST", "/v1/systems/spec/pause");
    publish_lines(&broker, "a", "1\n2\nmany\n");
    wait_for_value(|| get_cell_status(&daemon, "in")["lag"].to_string(), "3");
    daemon.restart();
    daemon.call_json("POST", "/v1/systems/spec/resume");
    wait_for_value(|| daemon.get_sums(), "a 3 | b 100");
    daemon.restart();
    publish_lines(&broker, "a", "4\n");
    wait_for_value(|| daemon.get_sums(), "a 7 | b 100");
    assert_mentions(
        &daemon.call_rows("GET", "/v1/systems/spec/rejected"),
        &["`many`", "message 4"],
    );
}

#[test]
#[ignore = "needs Mosquitto"]
fn a_reload_replaces_the_subscriptions() {
    let broker = Mosquitto::new("");
    let mut daemon = start_summing_topics(&broker);
    wait_until_connected(&daemon);
    publish_lines(&broker, "b", "100\n");
    wait_for_value(|| daemon.get_sums(), "b 100");
    assert_eq!(daemon.reload("['a', 'b']", "['a', 'c']", "").status, 200);
    wait_until_connected(&daemon);
    daemon.restart();
    publish_lines(&broker, "b", "1000\n");
    publish_lines(&broker, "c", "4\n");
    wait_for_value(|| daemon.get_sums(), "b 100 | c 4");
}

#[test]
#[ignore = "needs Mosquitto"]
fn a_message_above_the_default_limit_of_the_client_library_is_received() {
    let broker = Mosquitto::new("");
    let daemon = start_summing_topics(&broker);
    wait_until_connected(&daemon);
    // The default limit of rumqttc is 10 KiB.
    run_with_stdin(
        broker.client("mosquitto_pub").args(["-s", "-t", "a"]),
        &format!("{}4", " ".repeat(500_000)),
    );
    wait_for_value(|| daemon.get_sums(), "a 4");
}

#[test]
#[ignore = "needs Mosquitto"]
fn row_ids_are_stable_across_kills_and_an_outage() {
    let mut broker = Mosquitto::new("");
    let fields = "topic = 'out/#'\nformat = 'csv'\nfields = { id = { type = 'string', from = '@header.weir-id' }, ts = 'timestamp', \
                  own = { type = 'string', from = 'k' }, v = 'int', k = { type = 'string', from = '@topic' } }";
    let receiver = TestDaemon::start(TestCase::new(
        format_source_spec(&broker, fields) + &format_dedupe_spec("id"),
    ));
    wait_until_connected(&receiver);
    let case = sink_case(&format!(
        "type = 'mqtt_sink'\nurl = 'mqtt://127.0.0.1:{}'\ntopic = 'out/{{k}}'\nformat = 'csv'",
        broker.port
    ));
    let daemon = post_between_kills(&case);
    broker.stop();
    daemon.api.send_records("=é/#+ 5");
    wait_until_down(&daemon.api, "out", "mqtt://127.0.0.1");
    broker.start();
    wait_for_value(|| receiver.get_sums(), "out/=é%2F%23%2B 5 | out/a 180300");
}

#[test]
#[ignore = "needs Mosquitto"]
fn a_sink_authenticates_over_tls_and_reports_refusals() {
    let broker = Mosquitto::new("acl_file rights");
    let run = |topic: &str, password: &str, ca_key: &str| {
        let sink = format!(
            "[cells.out]\ntype = 'mqtt_sink'\nurl = 'mqtts://127.0.0.1:{}'\ntopic = '{topic}'\nretain = true\nretry_for = '0s'\n\
             username = 'weir'\npassword = '{password}'\n{ca_key}",
            broker.secure_port
        );
        TestCase::new(file_source_spec("in.csv", "v = 'int'", "'out'") + &sink)
            .with_file("in.csv", "v\n7")
            .run_for_report(&test_options(1, 9))
            .map(drop)
    };
    let ca_key = format!("tls_ca = '{}/cert.pem'", broker.directory.path().display());
    run("open/{v}", PASSWORD, &ca_key).unwrap();
    assert_eq!(
        run_command(
            broker
                .client("mosquitto_sub")
                .args(["-v", "-C", "1", "-W", "60", "-t", "#"])
        )
        .stdout,
        "open/7 {\"v\":7}\n"
    );
    assert_mentions(
        &run("closed", PASSWORD, &ca_key).unwrap_err(),
        &["refused a message", "NotAuthorized"],
    );
    assert_mentions(&run("open/x", PASSWORD, "").unwrap_err(), &["certificate"]);
    let message = run("open/x", "other-pass", &ca_key).unwrap_err();
    assert!(
        message.contains("NotAuthorized") && !message.contains("other-pass"),
        "{message}"
    );
}

#[test]
#[ignore = "needs Mosquitto"]
fn a_wider_filter_counts_only_the_retained_messages_of_new_topics() {
    let broker = Mosquitto::new("");
    for topic in ["m/a", "m/b"] {
        run_with_stdin(
            broker
                .client("mosquitto_pub")
                .args(["-s", "-r", "-t", topic]),
            "100",
        );
    }
    let fields = "topic = 'm/a'\nfields = { k = { type = 'string', from = '@topic.1' }, v = { type = 'int', from = '@payload' } }";
    let mut daemon = TestDaemon::start(TestCase::new(
        format_source_spec(&broker, fields) + "route.Record = 'sums'\n" + SUMS,
    ));
    wait_for_value(|| daemon.get_sums(), "a 100");
    assert_eq!(daemon.reload("'m/a'", "'m/+'", "").status, 200);
    wait_for_value(|| daemon.get_sums(), "a 100 | b 100");
    run_with_stdin(
        broker
            .client("mosquitto_pub")
            .args(["-s", "-r", "-t", "m/a"]),
        "1",
    );
    wait_for_value(|| daemon.get_sums(), "a 101 | b 100");
    assert_eq!(get_cell_status(&daemon, "in")["records"]["duplicates"], 1);
}

/// Sends 100 rows with `refused_key` in their middle through a broker with `settings`, and returns
/// the rejected row.
fn send_around_refused_row(settings: &str, refused_key: &str) -> String {
    let broker = Mosquitto::new(settings);
    let fields = "topic = '#'\nfields = { k = 'string', v = 'int' }";
    let receiver = TestDaemon::start(TestCase::new(
        format_source_spec(&broker, fields) + "route.Record = 'sums'\n" + SUMS,
    ));
    wait_until_connected(&receiver);
    let sender = TestDaemon::start(sink_case(&format!(
        "type = 'mqtt_sink'\nurl = 'mqtt://127.0.0.1:{}'\ntopic = '{{k}}/x'\nusername = 'weir'\npassword = '{PASSWORD}'",
        broker.port
    )));
    let valid_rows = ["open 1"; 50].join(",");
    sender.send_records(&format!("{valid_rows}, {refused_key} 1, {valid_rows}"));
    let rejected = wait_for_rejected_rows(&sender, 1);
    sender.send_records("open 1000");
    wait_for_value(|| receiver.get_sums(), "open 1100");
    rejected
}

#[test]
#[ignore = "needs Mosquitto"]
fn a_row_for_a_forbidden_topic_is_rejected_and_the_other_rows_are_sent_once() {
    assert_mentions(
        &send_around_refused_row("acl_file rights", "closed"),
        &["`closed/x`", "NotAuthorized"],
    );
}

#[test]
#[ignore = "needs Mosquitto"]
fn a_row_that_is_too_large_is_rejected_and_the_other_rows_are_sent_once() {
    assert_mentions(
        &send_around_refused_row("max_packet_size 1000", &"k".repeat(1000)),
        &["broker allows 1000"],
    );
    assert_mentions(
        &send_around_refused_row("message_size_limit 1000", &"k".repeat(1000)),
        &["PacketTooLarge"],
    );
    assert_mentions(
        &send_around_refused_row("", &"k".repeat(70_000)),
        &["MQTT allows 65535"],
    );
}

#[test]
fn invalid_settings_are_reported_without_the_password() {
    let case = TestCase::new(format!(
        "[cells.in]\ntype = 'mqtt_source'\nurl = 'mqtt://host'\npassword = '{PASSWORD}'\ntopic = ['a/+', 'a/b', 'c/#/d']\n\
         fields.k = {{ type = 'string', from = '@key' }}\nroute.Record = 'out'\n\
         [cells.out]\ntype = 'mqtt_sink'\nurl = 'http://host'\ntopic = 'x/{{kk}}'"
    ));
    case.assert_fails(&[
        "not a topic filter",
        "counted twice",
        "has no `@key`",
        "needs a daemon",
        "not an MQTT address",
        "did you mean `k`",
    ]);
    assert!(!case.load_plan().err().unwrap().contains(PASSWORD));
}

#[test]
fn a_level_that_no_topic_has_is_refused() {
    let source = "[cells.in]
                  type = 'mqtt_source'
                  url = 'mqtt://host'
                  topic = 'a/+'
                  fields.k = { type = 'string', from = '@topic.2' }
                  route.Record = 'out'";
    TestCase::new(source.to_owned() + crate::support::OUT)
        .assert_fails(&["the topic has no level 2"]);
}
