//! A `kafka_source` as the table of a join.

use super::kafka::Topic;
use super::kafka_run::produce_values;
use super::{get_cell_status, wait_for_value};
use crate::daemon::{DaemonProcess, SUMS, http_source_spec};
use crate::support::{
    OUT, TestCase, assert_mentions, file_source_spec, run_command, summarize_rows, test_options,
};

/// Joins by `k` with a table in which a message's `v` is the rate of the key `v % 10`.
fn format_join_spec(topic: &Topic, receiver: &str) -> String {
    format!(
        "[cells.messages]
        {}
        fields.v = 'int'
        route.Record = 'rates'
        [cells.rates]
        type = 'map'
        set.k = 'cast(v % 10 as string)'
        set.rate = 'v'
        keep = ['k', 'rate']
        route.Record = 'rated'
        [cells.rated]
        type = 'join'
        table = 'rates'
        on = ['k']
        route.Record = '{receiver}'\n",
        topic.keys("source")
    )
}

#[test]
fn run_reads_the_topic_first_and_cannot_be_split() {
    let topic = Topic::new(1);
    produce_values(&topic, 0, &[11, 12, 21]);
    let source = file_source_spec("in.csv", "k = 'string'", "'rated'");
    let case = TestCase::new(source + &format_join_spec(&topic, "out") + OUT)
        .with_file("in.csv", "k\n1\n2\n3\n");
    let rows = case.run_for_rows(&test_options(2, 2)).unwrap();
    assert_eq!(summarize_rows(&rows), "1 21 | 2 12 | 3 null");

    let output = run_command(&mut case.weir_command(&["run", "spec.toml", "--partials"]));
    assert_mentions(&output.stderr, &["cannot be split at cell `rated`"]);
}

#[test]
fn daemon_keeps_the_table_and_its_offsets_through_a_kill() {
    let topic = Topic::new(1);
    let sums = SUMS.replace("(v)", "(v * rate)");
    let spec = http_source_spec("'rated'") + &format_join_spec(&topic, "sums") + &sums;
    let case = TestCase::new(spec);
    for (rates, expected_row_count, expected_sums) in [
        ([11, 12], "2", "1 11 | 2 12"),
        ([21, 13], "4", "1 32 | 2 24"),
    ] {
        produce_values(&topic, 0, &rates);
        let daemon = DaemonProcess::start(&case);
        let count_rows = || get_cell_status(&daemon.api, "rates")["records"]["sent"].to_string();
        wait_for_value(count_rows, expected_row_count);
        daemon.api.send_records("1 1, 2 1");
        assert_eq!(daemon.api.get_sums(), expected_sums);
    }
}
