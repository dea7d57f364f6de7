//! `weir merge`: merges partials, and runs the second phase of a spec.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::{Path, PathBuf};
use std::time::Instant;

use clap::Args;
use indicatif::HumanCount;
use tracing::level_filters::LevelFilter;
use weir_core::{ConfigError, Registry};
use weir_spec::{Mode, Secrets};

use crate::error::{CliError, CliResult};
use crate::execute::{ExecuteOptions, execute_plan};
use crate::output::{format_count, print_stderr};
use crate::partials::{
    Frame, IdenticalInputs, PartialError, PartialMerger, check_stdout_is_redirected, print_frames,
    read_round_file,
};
use crate::process::spawn_memory_monitor;
use crate::settings::{EngineArgs, Settings};
use crate::spec_args::{SpecArgs, is_stdin};

#[derive(Args)]
pub struct MergeArgs {
    #[command(flatten)]
    spec: SpecArgs,
    /// The output files of `--partials`, in the order of the input; `-` is standard input
    #[arg(value_name = "PARTIAL", required = true)]
    files: Vec<PathBuf>,
    /// Write one merged partial to standard output instead of the results
    #[arg(long)]
    partials: bool,
    /// For `kmeans`: the file that describes the next round. It exists until the last round
    #[arg(long, value_name = "FILE")]
    round: Option<PathBuf>,
    /// Count identical inputs once for each partial that has them, instead of failing
    #[arg(long)]
    allow_identical_inputs: bool,
    /// Hide the summary
    #[arg(short, long)]
    quiet: bool,
    #[command(flatten)]
    engine: EngineArgs,
}

pub fn merge_partials(args: &MergeArgs, registry: &Registry) -> CliResult {
    let settings = args.engine.load_settings(&[])?;
    let start_time = Instant::now();
    settings.init_logging(LevelFilter::WARN)?;
    if args.partials {
        check_stdout_is_redirected()?;
    }
    let options = settings.get_engine_options()?;
    // This only gives the pool its default budget. The second phase enforces the budget.
    spawn_memory_monitor(
        settings.get_budget("memory_budget")?,
        options.memory.clone(),
        |_| {},
    );
    let plan = args.spec.load_plan(registry, Mode::Run)?;
    let secrets = plan.secrets.clone();
    let round = read_round_file(args.round.as_deref())?;
    let identical_inputs = if args.allow_identical_inputs {
        IdenticalInputs::Allow
    } else {
        IdenticalInputs::Reject
    };
    let mut merger = PartialMerger::new(plan, &options, round, identical_inputs)?;
    let mut partial_count = 0;
    for path in &args.files {
        partial_count += merge_file(path, &mut merger).map_err(|error| {
            let message = format!("cannot merge {}: {error}", path.display());
            CliError::Failed(secrets.redact_for_display(&message))
        })?;
    }
    let output_count = write_output(merger, args, &settings, &secrets)?;
    if !args.quiet {
        print_stderr(&format!(
            "{} in, {} out, in {:.2} s",
            format_count(partial_count, "partial"),
            HumanCount(output_count),
            start_time.elapsed().as_secs_f64()
        ));
    }
    Ok(())
}

/// Merges every frame in the file at `path`, and returns the number of frames.
fn merge_file(path: &Path, merger: &mut PartialMerger) -> Result<u64, PartialError> {
    let input: Box<dyn Read> = if is_stdin(path) {
        Box::new(io::stdin())
    } else {
        Box::new(File::open(path)?)
    };
    let mut reader = BufReader::new(input);
    let mut frame_count = 0;
    while let Some(frame) = Frame::read_from(&mut reader)? {
        merger.merge_frame(frame)?;
        frame_count += 1;
    }
    if frame_count == 0 {
        return Err(PartialError::EmptyFile);
    }
    Ok(frame_count)
}

/// Writes a merged partial, the next round's file, or the final results. Returns the number of
/// partials or rows written.
fn write_output(
    mut merger: PartialMerger,
    args: &MergeArgs,
    settings: &Settings,
    secrets: &Secrets,
) -> CliResult<u64> {
    let redact =
        |error: PartialError| CliError::Failed(secrets.redact_for_display(&error.to_string()));
    if args.partials {
        print_frames(&[merger.into_frame().map_err(redact)?])?;
        return Ok(1);
    }
    if let Some(next_round) = merger.plan_next_round().map_err(redact)? {
        let path = args.round.as_deref().ok_or_else(|| {
            ConfigError::new("`kmeans` needs more than one pass over its input").with_hint(
                "give both phases `--round FILE`, and repeat them while that file exists",
            )
        })?;
        File::create(path)
            .and_then(|mut file| next_round.write_to(&mut file))
            .map_err(|error| CliError::cannot_write(path, error))?;
        return Ok(0);
    }
    let second_phase = merger.into_second_phase().map_err(redact)?;
    let options = ExecuteOptions {
        state_directory: None,
        is_quiet: true,
    };
    let report = execute_plan(second_phase.plan, settings, options)?;
    if let Some(path) = &args.round
        && path.exists()
    {
        std::fs::remove_file(path).map_err(|error| CliError::cannot_write(path, error))?;
    }
    Ok(second_phase.buffered_row_count + report.records_out())
}
