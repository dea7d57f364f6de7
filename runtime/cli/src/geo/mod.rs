//! `weir geo`: the aggregations of the Aggr project. Each one is a built-in spec.

mod access_policy;
mod args;
mod job;
mod master;
mod plot;
mod query;
mod request;
mod request_store;
mod svg;

use std::time::Instant;

use args::{CommonArgs, Operation};
use clap::{Args, Subcommand};
use job::GeoJob;
use plot::Plot;
use tracing::level_filters::LevelFilter;
use weir_core::Registry;

use crate::error::CliResult;
use crate::execute::{ExecuteOptions, execute_plan, print_summary};
use crate::output::print_stdout;
use crate::settings::EngineArgs;

#[derive(Args)]
pub struct GeoArgs {
    #[command(flatten)]
    common: CommonArgs,
    // `-d` and `-s` cannot be global, because subcommands use the same letters.
    /// Short for --dataset-id, before the command
    #[arg(short = 'd', value_name = "ID", conflicts_with = "dataset_id")]
    short_dataset_id: Option<String>,
    /// Short for --service, before the command
    #[arg(short = 's', value_name = "URL", conflicts_with = "service")]
    short_service: Option<String>,
    /// Print the command's spec, for example for Spark, instead of running it
    #[arg(long, global = true, conflicts_with = "plot")]
    print_spec: bool,
    #[command(subcommand)]
    command: GeoCommand,
    #[command(flatten)]
    engine: EngineArgs,
}

#[derive(Subcommand)]
enum GeoCommand {
    #[command(flatten)]
    Operation(Operation),
    /// Run the aggregation requests that appear in a triple store
    #[command(
        after_help = "Example:\n  weir geo master http://localhost:7878/sparql \
                            --folder /srv/measurements"
    )]
    Master(master::MasterArgs),
}

pub fn run_command(args: GeoArgs, registry: &Registry) -> CliResult {
    let start_time = Instant::now();
    let settings = args.engine.load_settings(&[])?;
    let operation = match args.command {
        GeoCommand::Master(master_args) => {
            settings.init_logging(LevelFilter::INFO)?;
            return master::run_master(&master_args, registry, &settings.get_engine_options()?);
        }
        GeoCommand::Operation(operation) => operation,
    };
    settings.init_logging(LevelFilter::WARN)?;
    let mut common = args.common;
    common.dataset_id = common.dataset_id.or(args.short_dataset_id);
    common.service = common.service.or(args.short_service);
    let job = GeoJob {
        common,
        operation,
        claim: None,
    };
    let mut plan = job.build_plan(registry)?;
    if args.print_spec {
        return print_stdout(job.build_spec()?);
    }
    let plot = match &job.common.plot {
        Some(path) => Some(Plot::attach(&mut plan, path)?),
        None => None,
    };
    let report = execute_plan(plan, &settings, ExecuteOptions::default())
        .map_err(job::remove_rejection_hint)?;
    if let Some(plot) = plot {
        plot.write_file(&job.operation)?;
    }
    print_summary(&report, job::count_written_records(&report), start_time);
    Ok(())
}
