//! Compares `kafka_source` with `kcat`, and `sql_sink` with `psql`.

use std::io::{Error, Result};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use rdkafka::ClientConfig;
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use serde_json::Value;
use tempfile::TempDir;

use crate::servers::{Server, fetch_status};
use crate::workload::{
    BILLING_SPEC, UsageRecord, choose_customer, generate_records, hash_index, sum_units,
};

const RUN_COUNT: usize = 5;
/// The mock cluster retains only 5 MiB of each partition, so the messages need many partitions.
const PARTITION_COUNT: u64 = 64;
const MESSAGE_COUNT: u64 = PARTITION_COUNT * 60_000;
const ROW_COUNT: u64 = 1_000_000;

/// Runs `command`, and returns its duration in seconds.
fn time_command(command: &mut Command) -> Result<f64> {
    let start = Instant::now();
    if !command.stdout(Stdio::null()).status()?.success() {
        return Err(Error::other(format!("{command:?} failed")));
    }
    Ok(start.elapsed().as_secs_f64())
}

/// Starts a daemon with `spec`, and returns the seconds until the status of its second cell
/// satisfies `is_done`. `check_result` then verifies the result.
fn time_daemon(
    spec: &str,
    is_done: impl Fn(&Value) -> bool,
    check_result: impl Fn(&Server) -> Result<()>,
) -> Result<f64> {
    let directory = TempDir::new()?;
    let start = Instant::now();
    let weir = Server::start_weir(directory.path(), spec, &[])?;
    let mut connection = weir.connect()?;
    while !is_done(&fetch_status(&mut connection)?["cells"][1]) {
        std::thread::sleep(Duration::from_millis(10));
    }
    let seconds = start.elapsed().as_secs_f64();
    check_result(&weir)?;
    Ok(seconds)
}

/// Interleaves the runs of `benchmarks`, and returns the median result of each.
fn measure_medians<const N: usize>(benchmarks: [&dyn Fn() -> Result<f64>; N]) -> Result<[f64; N]> {
    let mut samples = [const { Vec::new() }; N];
    for _ in 0..RUN_COUNT {
        for (samples, run_benchmark) in samples.iter_mut().zip(benchmarks) {
            samples.push(run_benchmark()?);
        }
    }
    Ok(samples.map(|mut samples| {
        samples.sort_by(f64::total_cmp);
        samples[RUN_COUNT / 2]
    }))
}

fn produce_messages(brokers: &str, records: &[UsageRecord]) -> Result<()> {
    let producer: BaseProducer = ClientConfig::new()
        .set("bootstrap.servers", brokers)
        .create()
        .map_err(Error::other)?;
    let partitions = records.chunks((MESSAGE_COUNT / PARTITION_COUNT) as usize);
    for (partition, records) in partitions.enumerate() {
        for record in records {
            let payload = record.to_json();
            let message = BaseRecord::<(), _>::to("usage")
                .partition(partition as i32)
                .payload(&payload);
            producer
                .send(message)
                .map_err(|(error, _)| Error::other(error))?;
        }
        producer.flush(None).map_err(Error::other)?;
    }
    Ok(())
}

pub fn compare_kafka_source() -> Result<()> {
    const LONG_QUEUE_SETTINGS: &str = "-X queued.min.messages=10000000 \
        -X queued.max.messages.kbytes=2000000 -X fetch.wait.max.ms=10";
    let cluster = MockCluster::new(1).map_err(Error::other)?;
    cluster
        .create_topic("usage", PARTITION_COUNT as i32, 1)
        .map_err(Error::other)?;
    let brokers = cluster.bootstrap_servers();
    let records = generate_records(0..MESSAGE_COUNT, choose_customer);
    produce_messages(&brokers, &records)?;

    let source_keys = format!("'kafka_source'\nbrokers = '{brokers}'\ntopic = 'usage'");
    let spec = BILLING_SPEC.replace(r#""http_source""#, &source_keys);
    let time_weir = || {
        let is_done = |aggregate: &Value| aggregate["records"]["absorbed"] == MESSAGE_COUNT;
        time_daemon(&spec, is_done, |weir| weir.check_total(sum_units(&records)))
    };
    let time_kcat = |settings: &str| {
        let flags = format!("-C -q -b {brokers} -t usage -c {MESSAGE_COUNT} -f %s {settings}");
        time_command(Command::new("kcat").args(flags.split_whitespace()))
    };
    let [weir, kcat, tuned_kcat] = measure_medians([&time_weir, &|| time_kcat(""), &|| {
        time_kcat(LONG_QUEUE_SETTINGS)
    }])?;
    let relative_speed = 100.0 * kcat.min(tuned_kcat) / weir;
    println!(
        "{MESSAGE_COUNT} messages: Weir {weir:.2} s, kcat {kcat:.2} s, \
         kcat with a long queue {tuned_kcat:.2} s; {relative_speed:.0}%"
    );
    Ok(())
}

pub fn compare_sql_sink() -> Result<()> {
    const CREATE_TABLE: &str = "DROP TABLE totals;
        CREATE TABLE totals (customer text UNIQUE, units bigint, due numeric, at timestamptz)";
    const CREATE_STAGE: &str = "CREATE TEMP TABLE stage (LIKE totals)";
    const INSERT_HALF_OF_KEYS: &str = "INSERT INTO totals (customer)
        SELECT customer FROM stage WHERE units % 2 = 0; CHECKPOINT";
    const UPSERT: &str = "INSERT INTO totals SELECT * FROM stage ON CONFLICT (customer)
        DO UPDATE SET units = excluded.units, due = excluded.due, at = excluded.at";

    let data_directory = TempDir::new()?;
    let work_directory = TempDir::new()?;
    let postgres = Server::start_postgres(data_directory.path())?;
    let url = format!("postgres://bench@127.0.0.1:{}/postgres", postgres.port);

    let records = generate_records(0..ROW_COUNT, hash_index);
    let expected_total = sum_units(&records);
    let mut csv = "customer,units,due,at\n".to_owned();
    for UsageRecord {
        customer, units, ..
    } in &records
    {
        csv += &format!("c{customer},{units},{units}.25,2026-05-04T10:00:00Z\n");
    }
    let csv_path = work_directory.path().join("rows.csv");
    std::fs::write(&csv_path, csv)?;
    let spec = format!(
        "[cells.rows]\ntype = 'file_source'\npath = '{}'\nroute.Record = 'out'\n\
         fields = {{ customer = 'string', units = 'int', due = 'decimal(12,2)', \
         at = 'timestamp' }}\n\
         [cells.out]\ntype = 'sql_sink'\nurl = '{url}'\ntable = 'totals'\nkey = ['customer']",
        csv_path.display()
    );
    std::fs::write(work_directory.path().join("spec.toml"), &spec)?;

    let run_psql = |statements: &[&str]| {
        let mut command = Command::new("psql");
        command.args(["-Xq", "-1", "-v", "ON_ERROR_STOP=1", &url]);
        for statement in statements {
            command.args(["-c", statement]);
        }
        time_command(&mut command)
    };
    let copy_to_stage = format!("\\copy stage FROM '{}' CSV HEADER", csv_path.display());
    let reset_table = || {
        run_psql(&[
            CREATE_TABLE,
            CREATE_STAGE,
            &copy_to_stage,
            INSERT_HALF_OF_KEYS,
        ])
    };
    let time_run = || {
        reset_table()?;
        let mut command = Command::new(env!("CARGO_BIN_EXE_weir"));
        command.args(["run", "--quiet", "spec.toml"]);
        let seconds = time_command(command.current_dir(work_directory.path()))?;
        postgres.check_total(expected_total)?;
        Ok(seconds)
    };
    let time_serve = || {
        reset_table()?;
        let is_done = |sink: &Value| sink["unsent"] == 0;
        time_daemon(&spec, is_done, |_| postgres.check_total(expected_total))
    };
    let time_psql = || {
        reset_table()?;
        run_psql(&[CREATE_STAGE, &copy_to_stage, UPSERT])
    };
    let [run, serve, psql] = measure_medians([&time_run, &time_serve, &time_psql])?;
    println!(
        "{ROW_COUNT} rows: psql {psql:.2} s, `weir run` {run:.2} s ({:.0}%), \
         `weir serve` {serve:.2} s ({:.0}%)",
        100.0 * psql / run,
        100.0 * psql / serve
    );
    Ok(())
}
