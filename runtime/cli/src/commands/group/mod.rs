//! `weir group`: aggregates one file, with a spec that is generated from the flags.

mod query;
mod spec;

use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::Instant;

use clap::Args;
use tempfile::NamedTempFile;
use tracing::level_filters::LevelFilter;
use weir_connectors::InputNames;
use weir_core::Registry;

use crate::error::{CliError, CliResult};
use crate::execute::{ExecuteOptions, execute_plan, print_summary};
use crate::inferred_source::InputArgs;
use crate::settings::EngineArgs;
use crate::spec_args::{describe_input, is_stdin};

#[derive(Args)]
pub struct GroupArgs {
    /// The input: a file, a glob in quotes, or `-` for standard input
    file: PathBuf,
    #[command(flatten)]
    query: query::QueryArgs,
    /// Write to this file, in the format of its extension
    #[arg(short, long, value_name = "FILE")]
    output: Option<String>,
    /// The output format: csv, jsonl, json, table, parquet or arrow
    #[arg(short, long, value_name = "FORMAT")]
    format: Option<String>,
    /// In CSV, omit the apostrophe that stops a spreadsheet from evaluating text such as `=1+1`
    #[arg(long)]
    no_escape_formulas: bool,
    /// Hide the progress bar and the summary
    #[arg(short, long)]
    quiet: bool,
    #[command(flatten)]
    input: InputArgs,
    #[command(flatten)]
    engine: EngineArgs,
}

pub fn aggregate_file(args: &GroupArgs, registry: &Registry) -> CliResult {
    let input_name = describe_input(&args.file);
    let spool_file = spool_if_stream(&args.file)
        .map_err(|error| CliError::Failed(format!("cannot read {input_name}: {error}")))?;
    let path = spool_file.as_ref().map_or(&*args.file, NamedTempFile::path);
    let input_names = InputNames {
        alias: spool_file.is_some().then_some(input_name),
    };
    run_query(args, path, &input_names, registry).map_err(replace_rejection_hint)
}

/// Copies standard input or a pipe to a file, because both inference and the run read the input.
fn spool_if_stream(path: &Path) -> io::Result<Option<NamedTempFile>> {
    let mut stream: Box<dyn Read> = if is_stdin(path) {
        Box::new(io::stdin())
    } else if path
        .metadata()
        .is_ok_and(|metadata| !metadata.is_file() && !metadata.is_dir())
    {
        Box::new(std::fs::File::open(path)?)
    } else {
        return Ok(None);
    };
    let mut file = tempfile::Builder::new().prefix("weir-input").tempfile()?;
    io::copy(&mut stream, &mut file)?;
    Ok(Some(file))
}

fn run_query(
    args: &GroupArgs,
    path: &Path,
    input_names: &InputNames,
    registry: &Registry,
) -> CliResult {
    let settings = args.engine.load_settings(&[])?;
    let start_time = Instant::now();
    settings.init_logging(LevelFilter::WARN)?;
    let plan = spec::build_plan(args, path, input_names, registry)?;
    let options = ExecuteOptions {
        state_directory: None,
        is_quiet: args.quiet,
    };
    let report = execute_plan(plan, &settings, options)?;
    if !args.quiet {
        print_summary(&report, report.records_out(), start_time);
    }
    Ok(())
}

/// Replaces the advice to add a `route.Rejected`, which needs a spec.
fn replace_rejection_hint(error: CliError) -> CliError {
    match error {
        CliError::RejectedRecord { record, .. } => CliError::Failed(format!(
            "{record}\n  help: give the column another type with `--type COLUMN=TYPE`, \
             or correct the record"
        )),
        error => error,
    }
}
