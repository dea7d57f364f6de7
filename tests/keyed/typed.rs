//! Commands by key for aggregates that are written in Rust.

use serde::{Deserialize, Serialize};
use weir::{
    Aggregate, AggregateConfig, AggregationRelease, KeyedRelease, KeyedReset, Registry, Topology,
    Type,
};

use crate::daemon::{SUMS, TestDaemon, http_source_spec};
use crate::support::{TestCase, test_options};

#[derive(Clone, Serialize, Deserialize)]
struct Total {
    k: String,
    total: i64,
}

struct SumTotals;

impl AggregateConfig for SumTotals {
    type Data = Total;
    type Key = String;
    type Result = i64;

    fn group_by(&self, record: &Total) -> String {
        record.k[..1].to_owned()
    }

    fn initial_value(&self) -> i64 {
        0
    }

    fn aggregate_op(&self, sum: &mut i64, record: &Total) {
        *sum += record.total;
    }
}

fn list_keys(letters: &str) -> Vec<String> {
    letters.chars().map(String::from).collect()
}

#[test]
fn keyed_messages_preserve_the_order_of_first_records() {
    let mut topology = Topology::default();
    let input = topology.input("in");
    let cell = topology.add("sums", Aggregate::new(SumTotals));
    let (output, releases) = topology.output::<String, i64>("out");
    topology.connect(&input, &cell);
    topology.connect(&cell, &output);
    let system = topology.start(&test_options(2, 100)).unwrap();
    let send_ones = |letters| {
        let records = list_keys(letters)
            .into_iter()
            .map(|k| Total { k, total: 1 });
        system.send(&input, records.collect()).unwrap();
    };
    let receive_rows = || {
        let rows = releases.try_recv().unwrap().rows;
        Vec::from_iter(rows.iter().map(|(key, sum)| format!("{key}{sum}"))).join(" ")
    };
    let release_keys = |letters, reset| {
        let keys = list_keys(letters);
        system
            .release_keys(&cell, KeyedRelease { keys, reset })
            .unwrap();
        receive_rows()
    };

    send_ones("abcdefb");
    assert_eq!(release_keys("bzab", true), "a1 b2");
    send_ones("ag");
    let keys = list_keys("d");
    system.reset_keys(&cell, KeyedReset { keys }).unwrap();
    send_ones("hf");
    assert_eq!(release_keys("hgafec", false), "c1 e1 f2 a1 g1 h1");
    assert_eq!(release_keys("", true), "");
    system
        .release(&cell, AggregationRelease { reset: true })
        .unwrap();
    assert_eq!(receive_rows(), "c1 e1 f2 a1 g1 h1");
}

fn create_registry() -> Registry {
    let input = [("k", Type::String), ("total", Type::Int)];
    let aggregate = Aggregate::new(SumTotals).with_group_by(["k"]);
    let kind = aggregate.into_kind(input, input, |k, &total| Total {
        k: k.clone(),
        total,
    });
    let mut registry = weir::registry();
    registry.add("sum_by_initial", kind);
    registry
}

#[test]
fn a_cell_type_with_group_by_accepts_conditions() {
    let sums = SUMS.replace("sum(v)", "max(v)");
    let cell = "route.AggregationResult = 'initials'\n[cells.initials]\ntype = 'sum_by_initial'";
    let mut daemon = TestDaemon::start(TestCase {
        registry: create_registry,
        ..TestCase::new(http_source_spec("'sums'") + &sums + cell)
    });
    daemon.send_records("a1 1, b1 2, c1 4");
    daemon.call_json("POST", "sums/release?reset=true");
    daemon.send_records("a2 8, b2 16, b3 32");
    daemon.call_json("POST", "sums/release");
    daemon.call_json("POST", "sums/reset?where=k = 'b2'");
    let path = "initials/release?reset=true&where=k = 'a'";
    assert_eq!(daemon.call_rows("POST", path), "a 9");
    daemon.restart();
    assert_eq!(daemon.call_rows("GET", "initials/state"), "b 34 | c 4");
}
