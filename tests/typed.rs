//! Aggregates written in Rust.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use weir::{
    Aggregate, AggregateConfig, AggregationRelease, AggregationReset, AggregationResult, Merge,
    Registry, Topology, Type,
};

use crate::support::{TestCase, assert_mentions, summarize_rows, test_options};

#[derive(Clone, Serialize, Deserialize)]
struct Reading {
    k: String,
    v: i64,
}

/// Collects the values of each key in order, so that any reordering changes the result.
struct CollectValues;

impl AggregateConfig for CollectValues {
    type Data = Reading;
    type Key = String;
    type Result = Vec<i64>;

    fn group_by(&self, reading: &Reading) -> String {
        reading.k.clone()
    }

    fn initial_value(&self) -> Vec<i64> {
        Vec::new()
    }

    fn aggregate_op(&self, values: &mut Vec<i64>, reading: &Reading) {
        assert!(reading.v >= 0, "a negative reading");
        values.push(reading.v);
    }

    fn release_on_end_data(&self) -> bool {
        true
    }
}

impl Merge for CollectValues {
    fn merge(&self, values: &mut Vec<i64>, later: Vec<i64>) {
        values.extend(later);
    }
}

#[derive(Serialize)]
struct ListRow {
    k: String,
    trail: String,
}

/// Building this row panics for a first value of 0, and overflows for a large first value.
#[derive(Serialize)]
struct RatioRow {
    k: String,
    inverse: i64,
    power: f64,
}

/// Returns the built-in cell types, with `trail`, `parallel_trail` and `ratios`.
pub fn registry() -> Registry {
    let mut registry = weir::registry();
    let input = [("k", Type::String), ("v", Type::Int)];

    let output = [("k", Type::String), ("trail", Type::String)];
    for (name, aggregate) in [
        ("trail", Aggregate::new(CollectValues)),
        ("parallel_trail", Aggregate::parallel(CollectValues)),
    ] {
        let kind = aggregate.into_kind(input, output, |key, values| ListRow {
            k: key.clone(),
            trail: format!("{values:?}"),
        });
        registry.add(name, kind);
    }

    let output = [
        ("k", Type::String),
        ("inverse", Type::Int),
        ("power", Type::Float),
    ];
    let kind = Aggregate::new(CollectValues).into_kind(input, output, |key, values| RatioRow {
        k: key.clone(),
        inverse: 100 / values[0],
        power: (values[0] as f64 / 4.0).exp2(),
    });
    registry.add("ratios", kind);
    registry
}

/// Returns one reading with the key `a` for each of `values`.
fn create_readings(values: Range<i64>) -> Vec<Reading> {
    values.map(|v| Reading { k: "a".into(), v }).collect()
}

#[test]
fn a_release_retains_the_results_and_a_reset_discards_them() {
    for aggregate in [
        Aggregate::new(CollectValues),
        Aggregate::parallel(CollectValues),
    ] {
        let mut topology = Topology::default();
        let (output, releases) = topology.output("out");
        let cell = topology.add("lists", aggregate);
        let input = topology.input("in");
        topology.connect(&input, &cell);
        topology.connect(&cell, &output);
        let system = topology.start(&test_options(3, 100)).unwrap();
        let assert_next_release = |release, cumulative, values: Range<i64>| {
            let expected = AggregationResult {
                cell: "lists".to_owned(),
                release,
                cumulative,
                rows: vec![("a".to_owned(), values.collect())],
            };
            assert_eq!(releases.try_recv().unwrap(), expected);
        };

        system.send(&input, create_readings(0..3)).unwrap();
        system
            .release(&cell, AggregationRelease { reset: false })
            .unwrap();
        assert_next_release(1, true, 0..3);

        system.send(&input, create_readings(3..9000)).unwrap();
        system
            .release(&cell, AggregationRelease { reset: true })
            .unwrap();
        assert_next_release(2, false, 0..9000);

        system.send(&input, create_readings(0..5)).unwrap();
        system.reset(&cell, AggregationReset).unwrap();
        system.send(&input, create_readings(5..7)).unwrap();
        assert_eq!(system.finish().unwrap().records_in(), 9007);
        assert_next_release(3, false, 5..7);
    }
}

#[test]
fn an_aggregate_with_no_output_fails_at_start() {
    let mut topology = Topology::default();
    let input = topology.input("in");
    let cell = topology.add("lists", Aggregate::new(CollectValues));
    let _unconnected_output = topology.output::<String, Vec<i64>>("out");
    topology.connect(&input, &cell);
    let error = topology.start(&test_options(1, 1)).err().unwrap();
    assert_mentions(&error.to_string(), &["`lists`", "`connect`"]);
}

#[test]
fn a_panic_is_an_error_that_names_the_cell() {
    let mut topology = Topology::default();
    let input = topology.input("in");
    let cell = topology.add("lists", Aggregate::new(CollectValues));
    let (output, _releases) = topology.output("out");
    topology.connect(&input, &cell);
    topology.connect(&cell, &output);
    let system = topology.start(&test_options(1, 1)).unwrap();
    let error = system
        .send(&input, create_readings(-1..0))
        .and_then(|()| system.finish())
        .unwrap_err();
    assert_mentions(
        &error.to_string(),
        &["`lists` panicked", "a negative reading"],
    );
}

#[test]
fn a_registered_aggregate_runs_from_a_spec_and_survives_restarts() {
    // The long field and the blank lines spread the records over several chunks of the file.
    let long_field = "x".repeat(70);
    let blank_lines = "\n".repeat(70);
    let csv = format!("v,k,other\n1,a,{long_field}\n2,b,x\n,a,x\n3,a,x\n{blank_lines}4,a,x");
    let fields = "v = 'int', other = 'string', k = 'string'";
    for kind in ["trail", "parallel_trail"] {
        let case = TestCase {
            registry,
            ..TestCase::through_cell_with_rejects(fields, &csv, kind, "")
        };
        let expected = "a [1, 3, 4] | b [2]";
        assert_eq!(case.summarize_output(), expected);
        assert_eq!(case.summarize_rejects(), "malformed 4");
        let rows_after_restarts = case.run_restarting(&test_options(2, 1));
        assert_eq!(summarize_rows(&rows_after_restarts), expected);
    }
}

#[test]
fn a_registered_aggregate_requires_its_input_types() {
    let case = TestCase {
        registry,
        ..TestCase::through_cell("v = 'float', k = 'string'", "v,k\n1,a\n", "trail", "")
    };
    case.assert_fails(&["`v` of type int"]);
}
