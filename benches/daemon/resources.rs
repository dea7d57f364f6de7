//! Measures the daemon's memory, CPU time, checkpoint size and restart time.

use std::io::Result;
use std::time::{Duration, Instant};

use serde_json::Value;
use tempfile::TempDir;

use crate::encoding::{encode_http_request, encode_ingest_request};
use crate::servers::{Server, fetch_status};
use crate::workload::{BILLING_SPEC, build_event_time_spec, generate_records, hash_index};

fn ingest_records(
    server: &Server,
    record_count: u64,
    get_customer: impl Fn(u64) -> u64,
) -> Result<()> {
    const BATCH_SIZE: u64 = 100_000;
    let mut connection = server.connect()?;
    for start in (0..record_count).step_by(BATCH_SIZE as usize) {
        let records = generate_records(start..record_count.min(start + BATCH_SIZE), &get_customer);
        connection.send_request(&encode_ingest_request(&records, ""))?;
    }
    Ok(())
}

/// Waits until a checkpoint covers the whole ingest log, and returns the status.
fn wait_for_checkpoint(server: &Server) -> Result<Value> {
    loop {
        std::thread::sleep(Duration::from_millis(200));
        let status = fetch_status(&mut server.connect()?)?;
        if status["log_bytes"] == 0 {
            return Ok(status);
        }
    }
}

/// With ten million keys, measures incremental checkpoints and the restart after a crash.
pub fn measure_large_state() -> Result<()> {
    const KEY_COUNT: u64 = 10_000_000;
    let directory = TempDir::new()?;
    let flags = ["--checkpoint-every", "1s"];
    let mut server = Server::start_weir(directory.path(), BILLING_SPEC, &flags)?;
    ingest_records(&server, KEY_COUNT, |index| index)?;
    let state_bytes = &wait_for_checkpoint(&server)?["state_bytes"];
    let rss_mib = server.read_rss_mib()?;
    println!("{state_bytes} bytes of state, {rss_mib:.0} MiB of memory\n");

    println!("| Keys changed | Bytes written | Time |\n|---|---|---|");
    for changed_count in [100, 10_000, 100_000] {
        ingest_records(&server, changed_count, |index| {
            index * (KEY_COUNT / changed_count)
        })?;
        let status = wait_for_checkpoint(&server)?;
        let byte_count = &status["checkpoint_bytes"];
        let milliseconds = status["checkpoint_seconds"].as_f64().unwrap_or(0.0) * 1000.0;
        println!("| {changed_count} | {byte_count} | {milliseconds:.1} ms |");
    }

    // After this, the restart has to restore incremental checkpoints and to replay the log.
    ingest_records(&server, KEY_COUNT, |index| hash_index(index) % KEY_COUNT)?;
    server.process.kill()?;
    drop(server);
    let start = Instant::now();
    let server = Server::start_weir(directory.path(), BILLING_SPEC, &flags)?;
    let seconds = start.elapsed().as_secs_f64();
    let rss_mib = server.read_rss_mib()?;
    println!("\nRestart after SIGKILL: {seconds:.1} s, to {rss_mib:.0} MiB");
    Ok(())
}

pub fn measure_idle_usage() -> Result<()> {
    const IDLE_DURATION: Duration = Duration::from_secs(20);
    let directory = TempDir::new()?;
    let server = Server::start_weir(directory.path(), &build_event_time_spec(), &[])?;
    let initial_cpu_time = server.read_cpu_time()?;
    std::thread::sleep(IDLE_DURATION);
    let cpu_time = server.read_cpu_time()?.saturating_sub(initial_cpu_time);
    let cpu_percent = cpu_time.div_duration_f64(IDLE_DURATION) * 100.0;
    let rss_mib = server.read_rss_mib()?;
    println!("Idle: {rss_mib:.1} MiB, {cpu_percent:.3}% of a core");
    Ok(())
}

/// Ingests 50,000 records per second for ten minutes. Each request has an idempotency key, and the
/// set of active customers shifts over time.
pub fn run_soak_test() -> Result<()> {
    let directory = TempDir::new()?;
    let server = Server::start_weir(directory.path(), &build_event_time_spec(), &[])?;
    let mut connection = server.connect()?;
    let release = encode_http_request("POST", "/v1/systems/meter/cells/bill/release?reset=true");
    let start = Instant::now();
    for request_number in 1..=30_000 {
        let scheduled_time = start + Duration::from_millis(20 * request_number);
        std::thread::sleep(scheduled_time.saturating_duration_since(Instant::now()));
        let indexes = request_number * 1000..(request_number + 1) * 1000;
        let records = generate_records(indexes, |index| {
            request_number * 2 + hash_index(index) % 5000
        });
        let header = format!("Idempotency-Key: {}\r\n", hash_index(request_number));
        connection.send_request(&encode_ingest_request(&records, &header))?;
        if request_number % 3000 == 0 {
            connection.send_request(&release)?;
            let seconds = start.elapsed().as_secs_f64();
            let rss_mib = server.read_rss_mib()?;
            let rejected_count = &fetch_status(&mut server.connect()?)?["rejected_rows"];
            println!("After {seconds:.0} s: {rss_mib:.1} MiB, {rejected_count} rejected");
        }
    }
    Ok(())
}
