//! `kafka_source` under `weir run`, which reads a topic up to its end offsets.

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};
use weir::cell::{Message, SourceOffsets, SourceReader};

use super::kafka::Topic;
use super::kafka_broker::FakeBroker;
use super::servers::find_free_port;
use crate::daemon::TIMEOUT;
use crate::support::{
    CommandOutput, OUT, TestCase, assert_mentions, run_command, summarize_rows, test_options,
};

/// Appends to `partition` one message `{"v": value}` for each of `values`.
pub fn produce_values(topic: &Topic, partition: i32, values: &[i64]) {
    let producer: BaseProducer = ClientConfig::new()
        .set("bootstrap.servers", &topic.brokers)
        .create()
        .unwrap();
    for value in values {
        let payload = format!(r#"{{"v":{value}}}"#);
        let record = BaseRecord::<(), _>::to(&topic.name)
            .partition(partition)
            .payload(&payload);
        producer.send(record).unwrap();
    }
    producer.flush(TIMEOUT).unwrap();
}

/// Returns a case that copies the field `v` from a source with `source_keys` to `out.jsonl`.
fn create_copy_case(source_keys: &str) -> TestCase {
    TestCase::new(format!(
        "[cells.in]\n{source_keys}\nfields.v = 'int'\nroute.Record = 'out'\n{OUT}"
    ))
}

fn run_and_summarize(case: &TestCase) -> String {
    summarize_rows(&case.run_for_rows(&test_options(2, 100)).unwrap())
}

fn open_reader(case: &TestCase, offsets: &SourceOffsets) -> Box<dyn SourceReader> {
    let plan = case.load_plan().unwrap();
    let source = plan.nodes[0].built.role.as_source().unwrap();
    source.clone().open_reader(offsets).unwrap()
}

/// Fetches all batches, applies their updates to `offsets`, and returns the number of records.
fn read_to_end(mut reader: Box<dyn SourceReader>, offsets: &mut SourceOffsets) -> usize {
    let mut record_count = 0;
    loop {
        let batch = reader.fetch().unwrap();
        for message in &batch.messages {
            if let Message::Records(records) = message {
                record_count += records.row_count;
            }
        }
        for update in &batch.offsets {
            update.apply_to(offsets);
        }
        if batch.is_last {
            return record_count;
        }
    }
}

#[test]
fn reads_the_partitions_in_order_and_ends() {
    let topic = Topic::new(4);
    produce_values(&topic, 3, &[30, 31]);
    produce_values(&topic, 0, &[0, 1]);
    produce_values(&topic, 2, &[20]);
    let case = create_copy_case(&topic.keys("source"));
    assert_eq!(run_and_summarize(&case), "0 | 1 | 20 | 30 | 31");
}

#[test]
fn commits_no_group_offsets() {
    let topic = Topic::new(1);
    produce_values(&topic, 0, &[1, 2]);
    let case = create_copy_case(&(topic.keys("source") + "group = 'billing'"));
    assert_eq!(run_and_summarize(&case), "1 | 2");
    assert_eq!(run_and_summarize(&case), "1 | 2");

    let consumer: BaseConsumer = ClientConfig::new()
        .set("bootstrap.servers", &topic.brokers)
        .set("group.id", "billing")
        .create()
        .unwrap();
    let mut partitions = TopicPartitionList::new();
    partitions.add_partition(&topic.name, 0);
    let committed = consumer.committed_offsets(partitions, TIMEOUT).unwrap();
    assert_eq!(committed.elements()[0].offset(), Offset::Invalid);
}

#[test]
fn leaves_later_messages_for_a_reader_that_resumes_at_its_offsets() {
    let topic = Topic::new(2);
    produce_values(&topic, 0, &[1, 2]);
    produce_values(&topic, 1, &[3]);
    let case = create_copy_case(&topic.keys("source"));
    let mut offsets = SourceOffsets::new();
    let reader = open_reader(&case, &offsets);
    produce_values(&topic, 0, &[4, 5, 6]);
    produce_values(&topic, 1, &[7, 8]);
    assert_eq!(read_to_end(reader, &mut offsets), 3);
    assert_eq!(read_to_end(open_reader(&case, &offsets), &mut offsets), 5);
}

#[test]
fn start_latest_reads_nothing() {
    let topic = Topic::new(1);
    produce_values(&topic, 0, &[1]);
    let case = create_copy_case(&(topic.keys("source") + "start = 'latest'"));
    assert_eq!(run_and_summarize(&case), "");
}

#[test]
fn a_later_partition_holds_back_the_watermark() {
    let topic = Topic::new(2);
    produce_values(&topic, 0, &[10, 600]);
    produce_values(&topic, 1, &[20]);
    let case = TestCase::new(format!(
        "[cells.in]\n{}fields.ts = {{ type = 'timestamp', unit = 's', from = 'v' }}\n\
         route.Record = 'minutes'\n\
         [cells.minutes]\ntype = 'window'\ntime = 'ts'\nsize = '1m'\nwait = '0s'\n\
         select.n = 'count(*)'\nroute.AggregationResult = 'out'\n{OUT}",
        topic.keys("source")
    ));
    let rows = case.run_for_rows(&test_options(2, 100)).unwrap();
    let counts: Vec<_> = rows.iter().map(|row| row["n"].as_i64().unwrap()).collect();
    assert_eq!(counts, [2, 1]);
}

#[test]
fn counts_tombstones_as_filtered() {
    let broker = FakeBroker::start();
    broker.lock_log().append_records("a", 2);
    broker.lock_log().append_message(None, &[]);
    let case = create_copy_case(&broker.format_keys("source"));
    let report = case.run_for_report(&test_options(1, 100)).unwrap();
    let counts = report.cells[0].counts;
    assert_eq!((counts.received, counts.passed, counts.filtered), (3, 2, 1));
}

#[test]
fn a_resumable_run_reads_the_topic() {
    let topic = Topic::new(2);
    produce_values(&topic, 0, &[1]);
    produce_values(&topic, 1, &[2]);
    let case = create_copy_case(&topic.keys("source"));
    let CommandOutput { status, stderr, .. } =
        run_command(&mut case.weir_command(&["run", "spec.toml", "--state", "state"]));
    assert_eq!(status, 0, "{stderr}");
    assert_eq!(summarize_rows(&case.read_rows("out.jsonl")), "1 | 2");
}

#[test]
fn a_partial_run_is_refused() {
    let topic = Topic::new(1);
    let case = create_copy_case(&topic.keys("source"));
    let CommandOutput { stderr, .. } =
        run_command(&mut case.weir_command(&["run", "spec.toml", "--partials"]));
    assert_mentions(&stderr, &["source `in` cannot be split", "--input in=FILE"]);
}

#[test]
fn an_unreachable_broker_fails_the_run() {
    let port = find_free_port();
    let case = create_copy_case(&format!(
        "type = 'kafka_source'\nbrokers = '127.0.0.1:{port}'\ntopic = 'usage'"
    ));
    let message = case.run_for_report(&test_options(1, 100)).unwrap_err();
    assert_mentions(&message, &["the topic `usage`", "Connection refused"]);
}
