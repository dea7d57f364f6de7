//! `weir run`: runs a spec to the end of its input.

use std::path::PathBuf;
use std::time::Instant;

use clap::Args;
use indicatif::HumanCount;
use tracing::level_filters::LevelFilter;
use weir_core::Registry;
use weir_engine::Report;
use weir_spec::Mode;

use crate::error::CliResult;
use crate::execute::{ExecuteOptions, execute_plan, print_summary};
use crate::output::print_stderr;
use crate::partials::{FirstPhase, check_stdout_is_redirected, print_frames, read_round_file};
use crate::settings::EngineArgs;
use crate::spec_args::SpecArgs;

#[derive(Args)]
pub struct RunArgs {
    #[command(flatten)]
    spec: SpecArgs,
    /// Save checkpoints in this directory, and resume from them after an interruption
    #[arg(long, value_name = "DIR")]
    state: Option<PathBuf>,
    /// Stop at the aggregates, and write their state to standard output for `weir merge`
    #[arg(long, conflicts_with = "state")]
    partials: bool,
    /// Partition that state by key into this many consecutive partials
    #[arg(long, value_name = "N", default_value_t = 1, requires = "partials")]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=4096))]
    shards: u16,
    /// For `kmeans`: the file in which `weir merge` describes the next round
    #[arg(long, value_name = "FILE", requires = "partials")]
    round: Option<PathBuf>,
    /// Hide the progress bar and the summary
    #[arg(short, long)]
    quiet: bool,
    /// Show the record counts of each cell
    #[arg(short, long, conflicts_with = "quiet")]
    verbose: bool,
    #[command(flatten)]
    engine: EngineArgs,
}

pub fn run_spec(args: &RunArgs, registry: &Registry) -> CliResult {
    let settings = args.engine.load_settings(&[])?;
    let start_time = Instant::now();
    settings.init_logging(LevelFilter::WARN)?;
    if args.partials {
        check_stdout_is_redirected()?;
    }
    let mut plan = args.spec.load_plan(registry, Mode::Run)?;
    let first_phase = if args.partials {
        let round = read_round_file(args.round.as_deref())?;
        let overridden_sources: Vec<_> = args
            .spec
            .inputs
            .iter()
            .map(|input| input.name.as_str())
            .collect();
        Some(FirstPhase::install(
            &mut plan,
            &overridden_sources,
            args.shards.into(),
            round,
        )?)
    } else {
        None
    };
    let options = ExecuteOptions {
        state_directory: args.state.as_deref(),
        is_quiet: args.quiet,
    };
    let report = execute_plan(plan, &settings, options)?;
    if let Some(first_phase) = first_phase {
        print_frames(&first_phase.into_frames())?;
    }
    if args.verbose {
        print_stderr(&format_record_counts(&report));
    }
    if !args.quiet {
        print_summary(&report, report.records_out(), start_time);
    }
    Ok(())
}

fn format_record_counts(report: &Report) -> String {
    let name_lengths = report.cells.iter().map(|cell| cell.name.chars().count());
    let name_width = name_lengths.fold("cell".len(), usize::max);
    let mut table = format!("{:name_width$}", "cell");
    for heading in [
        "in",
        "passed",
        "absorbed",
        "filtered",
        "duplicates",
        "rejected",
        "sent",
    ] {
        table += &format!(" {heading:>12}");
    }
    for cell in &report.cells {
        table += &format!("\n{:name_width$}", cell.name);
        let counts = &cell.counts;
        for count in [
            counts.received,
            counts.passed,
            counts.absorbed,
            counts.filtered,
            counts.duplicates,
            counts.rejected,
            counts.sent,
        ] {
            table += &format!(" {:>12}", HumanCount(count).to_string());
        }
    }
    table
}
