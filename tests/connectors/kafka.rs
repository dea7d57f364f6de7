//! `kafka_source` and `kafka_sink`, with `kcat` as the other client. The broker is librdkafka's
//! mock cluster, or where a test need not control it, the one that `WEIR_TEST_KAFKA` names.

use std::collections::BTreeMap;
use std::process::Command;

use rdkafka::ClientConfig;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::mocking::MockCluster;
use rdkafka::producer::DefaultProducerContext;

use super::servers::run_with_stdin;
use super::{
    get_cell_status, post_between_kills, sink_case, summing_source_case, wait_for_value,
    wait_until_down,
};
use crate::daemon::{DaemonProcess, TIMEOUT, TestDaemon, assert_response, wait_until};
use crate::support::{OUT, TestCase, assert_mentions, run_command, test_options};

pub struct Topic {
    mock: Option<MockCluster<'static, DefaultProducerContext>>,
    pub brokers: String,
    pub name: String,
}

impl Topic {
    fn new_mock(partitions: i32) -> Self {
        let mock = MockCluster::new(1).unwrap();
        mock.create_topic("usage", partitions, 1).unwrap();
        Self {
            brokers: mock.bootstrap_servers(),
            mock: Some(mock),
            name: "usage".into(),
        }
    }

    pub fn new(partitions: i32) -> Self {
        let Ok(brokers) = std::env::var("WEIR_TEST_KAFKA") else {
            return Self::new_mock(partitions);
        };
        let admin: AdminClient<_> = ClientConfig::new()
            .set("bootstrap.servers", &brokers)
            .create()
            .unwrap();
        let name = format!("weir-test-{}", uuid::Uuid::new_v4());
        let topics = [NewTopic::new(&name, partitions, TopicReplication::Fixed(1))];
        pollster::block_on(admin.create_topics(&topics, &AdminOptions::new()))
            .unwrap()
            .remove(0)
            .unwrap();
        Self {
            mock: None,
            brokers,
            name,
        }
    }

    pub fn keys(&self, kind: &str) -> String {
        format!(
            "type = 'kafka_{kind}'\nbrokers = '{}'\ntopic = '{}'\n",
            self.brokers, self.name
        )
    }

    fn create_kcat_command(&self, flags: &str) -> Command {
        let mut command = Command::new("kcat");
        command
            .args(["-q", "-b", &self.brokers, "-t", &self.name])
            .args(flags.split(' '));
        command
    }

    fn produce_lines(&self, flags: &str, lines: &str) {
        run_with_stdin(&mut self.create_kcat_command(&format!("-P {flags}")), lines);
    }

    fn stop_broker(&self) {
        self.mock.as_ref().unwrap().broker_down(1).unwrap();
    }

    fn start_broker(&self) {
        self.mock.as_ref().unwrap().broker_up(1).unwrap();
    }
}

/// Returns `count` JSON lines with the fields `k` = `key` and `v` = 1.
fn format_unit_records(key: &str, count: usize) -> String {
    format!("{{\"k\":\"{key}\",\"v\":1}}\n").repeat(count)
}

#[test]
#[ignore = "needs kcat"]
fn each_message_is_counted_once_whenever_the_daemon_is_killed() {
    let topic = Topic::new(3);
    let case = summing_source_case(
        &(topic.keys("source") + "group = 'billing'\noptions.'fetch.message.max.bytes' = 4000"),
    );
    for (round, codec) in ["none", "gzip", "snappy", "lz4", "zstd"]
        .into_iter()
        .enumerate()
    {
        topic.produce_lines(
            &format!("-z {codec} -X batch.num.messages=50 -p {}", round % 3),
            &format_unit_records("a", 20_000),
        );
        let daemon = DaemonProcess::start(&case);
        wait_until(|| {
            get_cell_status(&daemon.api, "in")["records"]["received"]
                .as_u64()
                .unwrap()
                > round as u64 * 20_000
        });
    }
    let daemon = DaemonProcess::start(&case);
    wait_for_value(
        || {
            format!(
                "{}, lag {}",
                daemon.api.get_sums(),
                get_cell_status(&daemon.api, "in")["lag"]
            )
        },
        "a 100000, lag 0",
    );
    let group: BaseConsumer = ClientConfig::new()
        .set("bootstrap.servers", &topic.brokers)
        .set("group.id", "billing")
        .create()
        .unwrap();
    let mut partitions = rdkafka::TopicPartitionList::new();
    partitions.add_partition(&topic.name, 2);
    let fetch_committed_offset = || {
        let offsets = group
            .committed_offsets(partitions.clone(), TIMEOUT)
            .unwrap();
        offsets.elements()[0].offset()
    };
    wait_for_value(
        || format!("{:?}", fetch_committed_offset()),
        "Offset(20000)",
    );
}

/// Copies the key, the offset, a header and the field `v` of each message to `out`.
fn create_metadata_case(topic: &Topic) -> TestCase {
    TestCase::new(format!(
        "[cells.in]
         {}
         fields.key = {{ type = 'string', from = '@key' }}
         fields.at = {{ type = 'int', from = '@offset' }}
         fields.who = {{ type = 'string', from = '@header.tenant' }}
         fields.v = {{ type = 'int', from = 'v' }}
         route.Record = 'out'
         {OUT}",
        topic.keys("source")
    ))
}

#[test]
#[ignore = "needs kcat"]
fn metadata_fields_are_read_and_a_malformed_message_affects_no_other() {
    let topic = Topic::new(1);
    let messages = [
        "x={\"v\":1}",
        "y=[{\"v\":2},\n{\"v\":3}]",
        "z={\"v\":",
        "gone=",
        "=[{\"v\":4}",
        "w={\n\"v\": 5\n}",
    ];
    topic.produce_lines("-K = -D | -Z -H Tenant=acme", &messages.join("|"));
    let case = create_metadata_case(&topic);
    let mut daemon = TestDaemon::start(case);
    wait_for_value(
        || get_cell_status(&daemon, "in")["records"]["received"].to_string(),
        "7",
    );
    let rejected = daemon.call_rows("GET", "/v1/systems/spec/rejected");
    assert_mentions(
        &rejected,
        &["partition 0, offset 2", "never closes", "offset 4"],
    );
    assert_eq!(get_cell_status(&daemon, "in")["records"]["filtered"], 1);
    assert_eq!(
        daemon.stop_and_read_output(),
        "x 0 acme 1 | y 1 acme 2 | y 1 acme 3 | w 5 acme 5"
    );
}

#[test]
fn a_file_that_replaces_the_topic_has_the_metadata_fields_as_columns() {
    let topic = Topic::new_mock(1);
    let case = create_metadata_case(&topic).with_file("in.csv", "key,at,who,v\nk,1,me,2");
    assert_eq!(
        run_command(&mut case.weir_command(&["run", "spec.toml", "--input", "in=in.csv"])).status,
        0
    );
    assert_eq!(
        case.read_text("out.jsonl"),
        "{\"key\":\"k\",\"at\":1,\"who\":\"me\",\"v\":2}\n"
    );
}

#[test]
#[ignore = "needs kcat"]
fn start_applies_only_without_stored_offsets() {
    let topic = Topic::new(2);
    topic.produce_lines("-p 0", &format_unit_records("old", 5));
    let mut daemon = TestDaemon::start(summing_source_case(
        &(topic.keys("source") + "start = 'latest'"),
    ));
    wait_for_value(|| get_cell_status(&daemon, "in")["up"].to_string(), "true");
    daemon.stop();
    topic.produce_lines("-p 1", &format_unit_records("a", 3));
    daemon.restart();
    wait_for_value(|| daemon.get_sums(), "a 3");
}

#[test]
#[ignore = "needs kcat"]
fn a_pause_shows_as_lag() {
    let topic = Topic::new(2);
    topic.produce_lines("-p 1", &format_unit_records("a", 3));
    let daemon = TestDaemon::start(summing_source_case(&topic.keys("source")));
    wait_for_value(|| daemon.get_sums(), "a 3");
    daemon.call_json("POST", "/v1/systems/spec/pause");
    for lag in ["4", "8"] {
        topic.produce_lines("-p 0", &format_unit_records("a", 4));
        wait_for_value(|| get_cell_status(&daemon, "in")["lag"].to_string(), lag);
    }
    assert_mentions(
        &daemon.call("GET", "/metrics").body,
        &["weir_source_lag{system=\"spec\",cell=\"in\"}"],
    );
    assert_eq!(daemon.get_sums(), "a 3");
    daemon.call_json("POST", "/v1/systems/spec/resume");
    wait_for_value(|| daemon.get_sums(), "a 11");
}

#[test]
#[ignore = "needs kcat"]
fn a_window_waits_for_each_partition_and_for_a_broker_that_is_down() {
    let topic = Topic::new_mock(2);
    let window = "[cells.minutes]\ntype = 'window'\ntime = 'ts'\nsize = '1m'\nwait = '0s'\nidle = '5s'\nselect.total = 'sum(v)'\nroute.AggregationResult = 'out'\n";
    let source = format!(
        "[cells.in]\n{}format = 'csv'\nfields = {{ ts = 'timestamp', v = 'int' }}\nroute.Record = 'minutes'\n",
        topic.keys("source")
    );
    let mut daemon = TestDaemon::start(TestCase::new(source + window + OUT));
    let produce_rows = |partition: u8, rows: &str| {
        topic.produce_lines(
            &format!("-p {partition}"),
            &rows.replace("T", "2026-05-04T"),
        )
    };
    let get_absorbed_and_sent = |daemon: &TestDaemon| {
        let counts = &get_cell_status(daemon, "minutes")["records"];
        format!("{} absorbed, {} sent", counts["absorbed"], counts["sent"])
    };
    produce_rows(0, "T10:00:10Z,1\nT10:03:00Z,0");
    produce_rows(1, "T10:00:20Z,2");
    wait_for_value(|| get_absorbed_and_sent(&daemon), "3 absorbed, 0 sent");
    topic.stop_broker();
    wait_until_down(&daemon, "in", "the topic `usage`");
    for now in ["12:00:09", "12:00:18", "12:30:00"] {
        daemon.set_clock(now);
        daemon.call_json("POST", "/v1/systems/spec/resume");
    }
    topic.start_broker();
    produce_rows(1, "T10:00:30Z,4\nT10:01:00Z,8");
    wait_for_value(|| get_absorbed_and_sent(&daemon), "5 absorbed, 1 sent");
    // Once the source has caught up, idle partitions no longer hold back the watermark.
    let mut seconds = 0..;
    wait_until(|| {
        let second = seconds.next().unwrap();
        daemon.set_clock(&format!(
            "{}:{:02}:{:02}",
            13 + second / 3600,
            second / 60 % 60,
            second % 60
        ));
        daemon.call_json("POST", "/v1/systems/spec/resume");
        get_absorbed_and_sent(&daemon) == "5 absorbed, 3 sent"
    });
    assert_eq!(
        daemon.stop_and_read_output(),
        "10:00:00 10:01:00 7 | 10:01:00 10:02:00 8 | 10:03:00 10:04:00 0"
    );
}

#[test]
#[ignore = "needs kcat"]
fn a_deleted_offset_is_an_error_until_resume_at_is_set() {
    let topic = Topic::new_mock(1);
    topic.produce_lines("-p 0", &format_unit_records("a", 2));
    let mut daemon = TestDaemon::start(summing_source_case(&topic.keys("source")));
    wait_for_value(|| daemon.get_sums(), "a 2");
    daemon.stop();
    // The mock keeps 5 MiB of a partition.
    topic.produce_lines(
        "-X batch.num.messages=1",
        &format_unit_records("b", 20).replace('}', &(" ".repeat(500_000) + "}")),
    );
    daemon.restart();
    let problem = wait_until_down(&daemon, "in", "partition 0 should resume at offset 2");
    assert_eq!(daemon.get_sums(), "a 2");
    let resume_key = problem
        .split('`')
        .rfind(|part| part.starts_with("resume_at"))
        .unwrap();
    assert_response(
        daemon.reload("fields", &format!("{resume_key}\nfields"), ""),
        200,
        &[],
    );
    let first_retained_offset: u32 = resume_key
        .trim_end_matches([' ', '}'])
        .rsplit(' ')
        .next()
        .unwrap()
        .parse()
        .unwrap();
    wait_for_value(
        || daemon.get_sums(),
        &format!("a 2 | b {}", 22 - first_retained_offset),
    );
}

#[test]
#[ignore = "needs kcat"]
fn offsets_of_another_cluster_stop_the_source() {
    let topic = Topic::new_mock(1);
    topic.produce_lines("-p 0", &format_unit_records("a", 2));
    let mut daemon = TestDaemon::start(summing_source_case(&topic.keys("source")));
    wait_for_value(|| daemon.get_sums(), "a 2");
    let other = Topic::new_mock(1);
    other.produce_lines("-p 0", &format_unit_records("c", 30));
    assert_response(daemon.reload(&topic.brokers, &other.brokers, ""), 200, &[]);
    wait_until_down(&daemon, "in", "another cluster");
}

#[test]
#[ignore = "needs kcat"]
fn row_ids_are_stable_across_kills_and_an_outage() {
    let topic = Topic::new_mock(4);
    let settings = topic.keys("sink") + "key = ['k']\noptions.'message.timeout.ms' = 1000";
    let case = sink_case(&settings);
    let daemon = post_between_kills(&case);
    topic.stop_broker();
    daemon.api.send_records("foobar 5");
    wait_until_down(&daemon.api, "out", "the topic `usage`");
    topic.start_broker();
    wait_for_value(
        || get_cell_status(&daemon.api, "out")["unsent"].to_string(),
        "0",
    );
    let messages = run_command(&mut topic.create_kcat_command("-C -e -f %h|%k|%p|%s\\n")).stdout;
    let by_id: BTreeMap<_, _> = messages
        .lines()
        .filter_map(|line| line.split_once('|'))
        .collect();
    let parse_value = |message: &&str| {
        message
            .rsplit(':')
            .next()
            .unwrap()
            .trim_end_matches('}')
            .parse::<u32>()
            .unwrap()
    };
    assert_eq!(by_id.len(), 600 + 1);
    assert_eq!(by_id.values().map(parse_value).sum::<u32>(), 180_300 + 5);
    // Java's client hashes this key to 1,357,151,166.
    assert!(
        by_id
            .values()
            .any(|message| message.starts_with("foobar|2|{\"ts\":")),
        "{messages}"
    );
}

#[test]
fn options_that_would_lose_messages_are_refused_at_load() {
    let invalid_keys = "options = { 'auto.offset.reset' = 'latest', 'topic.acks' = 0, 'no.such' = 1 }\nusername = 'me'\nstart = 'first'";
    let case = summing_source_case(&format!(
        "type = 'kafka_source'\nbrokers = ['a:1']\ntopic = 'a b'\n{invalid_keys}"
    ));
    case.assert_fails(&[
        "sets `auto.offset.reset` itself",
        "`topic.acks`",
        "no.such",
        "needs both",
        "`earliest`",
        "name of a topic",
    ]);
}

#[test]
fn an_unreachable_broker_fails_a_run_with_a_sink() {
    let sink = format!(
        "[cells.out]\ntype = 'kafka_sink'\nbrokers = '127.0.0.1:{}'\ntopic = 't'\nretry_for = '0s'",
        super::servers::find_free_port()
    );
    let case =
        TestCase::new(crate::support::file_source_spec("in.csv", "v = 'int'", "'out'") + &sink)
            .with_file("in.csv", "v\n1");
    assert_mentions(
        &case.run_for_report(&test_options(1, 9)).unwrap_err(),
        &["Connection refused"],
    );
}
