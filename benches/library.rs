//! Measures the throughput of the library interfaces, with a plain `HashMap` loop as the baseline.
//! The optional argument is the number of records.

use std::collections::HashMap;
use std::error::Error;
use std::hint::black_box;
use std::time::Instant;

use weir::{
    Aggregate, AggregateConfig, Merge, Options, PeriodSettings, Periods, Scalar, Topology, Type,
};

const BATCH_SIZE: u64 = 100_000;
const RUN_COUNT: usize = 5;

type BenchResult = Result<(), Box<dyn Error>>;

#[derive(Clone, serde::Serialize, serde::Deserialize)]
struct Record {
    key: u64,
    value: u64,
}

struct SumByKey;

impl AggregateConfig for SumByKey {
    type Data = Record;
    type Key = u64;
    type Result = u64;

    fn group_by(&self, record: &Record) -> u64 {
        record.key
    }

    fn initial_value(&self) -> u64 {
        0
    }

    fn aggregate_op(&self, total: &mut u64, record: &Record) {
        *total += record.value;
    }

    fn release_on_end_data(&self) -> bool {
        true
    }
}

impl Merge for SumByKey {
    fn merge(&self, total: &mut u64, later: u64) {
        *total += later;
    }
}

/// Generates the values `0..record_count`, spread over 1009 keys.
fn generate_batches(record_count: u64) -> impl Iterator<Item = Vec<Record>> {
    (0..record_count)
        .step_by(BATCH_SIZE as usize)
        .map(move |start| {
            let values = start..record_count.min(start + BATCH_SIZE);
            values
                .map(|value| Record {
                    key: value * 2_654_435_761 % 1009,
                    value,
                })
                .collect()
        })
}

fn run_hash_map(record_count: u64) -> BenchResult {
    let mut totals = HashMap::<u64, u64>::new();
    for batch in generate_batches(record_count) {
        for record in batch {
            *totals.entry(record.key).or_default() += record.value;
        }
    }
    black_box(totals);
    Ok(())
}

fn run_aggregate(aggregate: Aggregate<SumByKey>, record_count: u64) -> BenchResult {
    let mut topology = Topology::default();
    let input = topology.input("in");
    let totals = topology.add("totals", aggregate);
    let (output, releases) = topology.output("out");
    topology.connect(&input, &totals);
    topology.connect(&totals, &output);
    let system = topology.start(&Options::default())?;
    for batch in generate_batches(record_count) {
        system.send(&input, batch)?;
    }
    system.finish()?;
    let sum: u64 = releases.recv()?.rows.iter().map(|(_, total)| total).sum();
    assert_eq!(sum, (0..record_count).sum::<u64>());
    Ok(())
}

fn run_periods(record_count: u64) -> BenchResult {
    let settings = PeriodSettings {
        time: Some("at".into()),
        every: Some("1h".into()),
        select: [("kw".into(), "mean(kw)".into())].into(),
        ..PeriodSettings::default()
    };
    let mut periods = Periods::new([("at", Type::Timestamp), ("kw", Type::Float)], &settings)?;
    for second in 0..record_count as i64 {
        let record = [Scalar::Time(second * 1_000_000), Scalar::Float(5.3)];
        black_box(periods.next(Some(&record), second)?);
    }
    Ok(())
}

/// Prints a table row with the median throughput of `run` on `record_count` records.
fn print_throughput(
    name: &str,
    record_count: u64,
    run: impl Fn(u64) -> BenchResult,
) -> BenchResult {
    let mut durations = Vec::new();
    for _ in 0..RUN_COUNT {
        let start = Instant::now();
        run(record_count)?;
        durations.push(start.elapsed());
    }
    durations.sort();
    let median_seconds = durations[RUN_COUNT / 2].as_secs_f64();
    println!(
        "| {name} | {:.1} |",
        record_count as f64 / median_seconds / 1e6
    );
    Ok(())
}

fn main() -> BenchResult {
    let record_count = std::env::args()
        .find_map(|argument| argument.parse().ok())
        .unwrap_or(20_000_000);
    println!("| Interface | Million records per second |\n|---|---|");
    print_throughput(
        "A loop over the standard `HashMap`",
        record_count,
        run_hash_map,
    )?;
    print_throughput("`Aggregate::new`", record_count, |count| {
        run_aggregate(Aggregate::new(SumByKey), count)
    })?;
    print_throughput("`Aggregate::parallel`", record_count, |count| {
        run_aggregate(Aggregate::parallel(SumByKey), count)
    })?;
    print_throughput(
        "`Periods::next`, one record per call",
        record_count.min(500_000),
        run_periods,
    )
}
