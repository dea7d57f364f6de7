//! Compares the durable ingest throughput of Weir, Redis and PostgreSQL.

use std::io::{Error, Result};
use std::path::Path;
use std::time::{Duration, Instant};

use tempfile::TempDir;

use crate::client::{Protocol, Request, generate_load};
use crate::encoding::{encode_http_request, encode_records};
use crate::servers::Server;
use crate::workload::{BILLING_SPEC, build_event_time_spec, choose_customer, generate_records};

const WARM_UP_DURATION: Duration = Duration::from_secs(1);
const RUN_DURATION: Duration = Duration::from_secs(6);

#[derive(Clone, Copy)]
struct LoadShape {
    records_per_request: u64,
    connection_count: usize,
}

struct QueryLatency {
    median_ms: f64,
    p99_ms: f64,
}

fn build_requests(protocol: Protocol, records_per_request: u64) -> Vec<Request> {
    let mut requests = Vec::new();
    for index in 0..(1_000_000 / records_per_request).min(200_000) {
        let start = index * records_per_request;
        let records = generate_records(start..start + records_per_request, choose_customer);
        requests.push(encode_records(protocol, &records));
    }
    requests
}

/// Returns the records per second that a new server ingests, and verifies its total.
fn measure_throughput(
    start_server: impl Fn(&Path) -> Result<Server>,
    shape: LoadShape,
) -> Result<f64> {
    let directory = TempDir::new()?;
    let server = start_server(directory.path())?;
    let requests = build_requests(server.protocol, shape.records_per_request);
    let run_load = |duration| {
        let connections = server.open_load_connections(shape.connection_count)?;
        generate_load(connections, &requests, duration, None)
    };
    let warm_up = run_load(WARM_UP_DURATION)?;
    let report = run_load(RUN_DURATION)?;
    server.check_total(warm_up.units + report.units)?;
    Ok(report.requests_per_second() * shape.records_per_request as f64)
}

/// Measures the latency of a query for one key while Weir ingests `records_per_second`.
fn measure_query_latency(shape: LoadShape, records_per_second: f64) -> Result<QueryLatency> {
    let directory = TempDir::new()?;
    let server = Server::start_weir(directory.path(), BILLING_SPEC, &[])?;
    let requests = build_requests(server.protocol, shape.records_per_request);
    let mut query_connection = server.connect()?;
    let connections = server.open_load_connections(shape.connection_count)?;
    let rate_limit = Some(records_per_second / shape.records_per_request as f64);
    let mut latencies = Vec::new();
    std::thread::scope(|scope| {
        let load =
            scope.spawn(|| generate_load(connections, &requests, 3 * RUN_DURATION, rate_limit));
        let start = Instant::now();
        while !load.is_finished() {
            // Latency is measured from the scheduled time, to avoid coordinated omission.
            let index = latencies.len() as u64;
            let scheduled_time = start + Duration::from_millis(10 * index);
            std::thread::sleep(scheduled_time.saturating_duration_since(Instant::now()));
            let customer = choose_customer(index);
            let path = format!("/v1/systems/meter/cells/bill/state?where=customer%3D'c{customer}'");
            query_connection.send_request(&encode_http_request("GET", &path))?;
            latencies.push(scheduled_time.elapsed().as_secs_f64() * 1000.0);
        }
        load.join()
            .map_err(|_| Error::other("the load thread panicked"))?
    })?;
    latencies.sort_by(f64::total_cmp);
    Ok(QueryLatency {
        median_ms: latencies[latencies.len() / 2],
        p99_ms: latencies[latencies.len() * 99 / 100],
    })
}

pub fn compare_servers() -> Result<()> {
    println!(
        "| Records per request | Connections | Weir | Redis | PostgreSQL | Ratio to the faster \
         | Query at half load: median, p99 |\n|---|---|---|---|---|---|---|"
    );
    let start_weir = |directory: &Path| Server::start_weir(directory, BILLING_SPEC, &[]);
    for (records_per_request, connection_count) in [(1000, 1), (1000, 4), (1000, 16), (1, 64)] {
        let shape = LoadShape {
            records_per_request,
            connection_count,
        };
        let weir = measure_throughput(start_weir, shape)?;
        let redis = measure_throughput(Server::start_redis, shape)?;
        let postgres = measure_throughput(Server::start_postgres, shape)?;
        let ratio = weir / redis.max(postgres);
        let QueryLatency { median_ms, p99_ms } = measure_query_latency(shape, weir / 2.0)?;
        println!(
            "| {records_per_request} | {connection_count} | {weir:.0} | {redis:.0} | {postgres:.0} \
             | {ratio:.1}x | {median_ms:.1} ms, {p99_ms:.1} ms |"
        );
    }

    let directory = TempDir::new()?;
    let server = start_weir(directory.path())?;
    let requests = [Request::new(encode_http_request("GET", "/healthz"))];
    let connections = server.open_load_connections(64)?;
    let rate = generate_load(connections, &requests, RUN_DURATION, None)?.requests_per_second();
    println!("\n`/healthz` on 64 connections: {rate:.0} requests per second");

    let spec = build_event_time_spec();
    let shape = LoadShape {
        records_per_request: 1000,
        connection_count: 16,
    };
    let rate = measure_throughput(|directory| Server::start_weir(directory, &spec, &[]), shape)?;
    println!("With a window and a rollup: {rate:.0} records per second");
    Ok(())
}
