//! Runs a plan to the end of its input, with a progress bar, a memory budget and signal handling.

use std::io::IsTerminal;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use indicatif::HumanCount;
use weir_core::state::MemoryPool;
use weir_core::{Role, format_names};
use weir_daemon::{Job, SystemError};
use weir_engine::{Monitor, Report, RunError, System};
use weir_spec::Plan;

use crate::error::{CliError, CliResult};
use crate::output::{format_count, print_stderr};
use crate::process::{MemoryStatus, on_shutdown_signal, spawn_memory_monitor};
use crate::progress::ProgressDisplay;
use crate::settings::Settings;

#[derive(Clone, Copy, Default)]
pub struct ExecuteOptions<'a> {
    /// The directory for checkpoints. With `None`, the run takes no checkpoints.
    pub state_directory: Option<&'a Path>,
    /// Suppresses the progress bar and notices.
    pub is_quiet: bool,
}

pub fn execute_plan(
    plan: Plan,
    settings: &Settings,
    options: ExecuteOptions<'_>,
) -> CliResult<Report> {
    let engine_options = settings.get_engine_options()?;
    let checkpoint_interval = settings.get_checkpoint_interval()?;
    let memory_budget = settings.get_budget("memory_budget")?;
    let secrets = plan.secrets.clone();
    let stateful_cells = list_stateful_cells(&plan);
    let start_monitoring = |monitor: Monitor| {
        cancel_on_signal(monitor.clone());
        let pool = engine_options.memory.clone();
        enforce_memory_budget(monitor.clone(), memory_budget, pool, stateful_cells);
        let shows_progress = !options.is_quiet && std::io::stderr().is_terminal();
        shows_progress.then(|| ProgressDisplay::start(monitor))
    };
    let run_to_end = || -> Result<Report, SystemError> {
        let Some(state_directory) = options.state_directory else {
            let system = System::start(plan, &engine_options)?;
            let _progress = start_monitoring(system.monitor());
            return Ok(system.finish()?);
        };
        let job = Job::start(plan, &engine_options, state_directory)?;
        if job.is_resumed() && !options.is_quiet {
            print_stderr(&format!(
                "resuming from the checkpoint in {}",
                state_directory.display()
            ));
        }
        let _progress = start_monitoring(job.monitor());
        job.finish(checkpoint_interval)
    };
    run_to_end().map_err(|error| match error {
        SystemError::Run(error @ RunError::Cancelled) if options.state_directory.is_some() => {
            CliError::Failed(format!("{error}; run the same command to resume"))
        }
        SystemError::Run(error) => CliError::from_run_error(&error, &secrets),
        error => error.into(),
    })
}

/// Formats the names of the cells whose memory use grows with their input.
fn list_stateful_cells(plan: &Plan) -> String {
    let nodes = plan
        .nodes
        .iter()
        .filter(|node| matches!(node.built.role, Role::Cell(_)));
    format_names(nodes.map(|node| &node.name))
}

/// Unlike an immediate exit, cancellation lets the sinks delete their temporary files.
fn cancel_on_signal(monitor: Monitor) {
    on_shutdown_signal(move || monitor.cancel());
}

fn enforce_memory_budget(
    monitor: Monitor,
    budget: Option<u64>,
    pool: Arc<MemoryPool>,
    stateful_cells: String,
) {
    spawn_memory_monitor(budget, pool, move |status| {
        if let MemoryStatus::OverBudget(budget) = status {
            monitor.fail(RunError::Memory(budget.to_string(), stateful_cells.clone()));
        }
    });
}

/// Prints the final record counts and the elapsed time to standard error.
pub fn print_summary(report: &Report, output_count: u64, start_time: Instant) {
    print_stderr(&format!(
        "{} in, {} out, {} rejected, in {:.2} s",
        format_count(report.records_in(), "record"),
        HumanCount(output_count),
        HumanCount(report.rejected()),
        start_time.elapsed().as_secs_f64()
    ));
}
