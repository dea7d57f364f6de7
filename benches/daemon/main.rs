//! Benchmarks of the daemon:
//! `cargo bench --bench daemon -- [race] [scale] [idle] [soak] [kafka] [sql]`.

mod client;
mod connectors;
mod encoding;
mod resources;
mod servers;
mod throughput;
mod workload;

use std::io::Result;

fn main() -> Result<()> {
    let selected_names: Vec<String> = std::env::args()
        .skip(1)
        .filter(|argument| !argument.starts_with('-'))
        .collect();
    let benchmarks = [
        ("race", throughput::compare_servers as fn() -> Result<()>),
        ("scale", resources::measure_large_state),
        ("idle", resources::measure_idle_usage),
        ("soak", resources::run_soak_test),
        ("kafka", connectors::compare_kafka_source),
        ("sql", connectors::compare_sql_sink),
    ];
    for (name, run_benchmark) in benchmarks {
        if selected_names.is_empty() || selected_names.iter().any(|selected| selected == name) {
            run_benchmark()?;
        }
    }
    Ok(())
}
