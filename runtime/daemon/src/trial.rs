//! Trial runs, which find the errors in a plan's files before a start changes the saved state.
//!
//! A trial runs on empty cells, and discards their output.

use std::collections::BTreeSet;
use std::time::Duration;

use weir_engine::{Progress, RunError, SystemBuilder};
use weir_spec::{Plan, Spec};

use crate::context::DaemonContext;
use crate::error::SystemError;
use crate::stored::CheckpointMetadata;
use crate::{launch, tables};

const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// Reads the table files of `spec`, so that an invalid file leaves the saved tables intact.
pub(crate) fn check_tables(daemon: &DaemonContext, spec: &Spec) -> Result<(), SystemError> {
    let mut plan = spec.load(&daemon.registry)?;
    if !plan.nodes.iter().any(|node| node.is_table) {
        return Ok(());
    }
    tables::skip_other_files(&mut plan);
    run_trial(daemon, plan, Progress::default())
}

/// Reads all that a start of `spec` would: its tables, and its other files from the checkpoint on.
/// The sources in `dropped_cells` are read from their start.
pub(crate) fn check_files(
    daemon: &DaemonContext,
    spec: &Spec,
    dropped_cells: &BTreeSet<String>,
) -> Result<(), SystemError> {
    let plan = spec.load(&daemon.registry)?;
    if !plan
        .nodes
        .iter()
        .any(|node| node.built.role.is_bounded_source())
    {
        return Ok(());
    }
    let mut progress = CheckpointMetadata::read(&daemon.store.open_system(&plan.name)?)?
        .unwrap_or_default()
        .progress;
    progress
        .sources
        .retain(|cell, _| !dropped_cells.contains(cell));
    run_trial(daemon, plan, progress)
}

fn run_trial(daemon: &DaemonContext, plan: Plan, progress: Progress) -> Result<(), SystemError> {
    let system = plan.name.clone();
    let secrets = plan.secrets.clone();
    read_files(daemon, plan, progress)
        .map_err(|error| SystemError::from(error).redact(&system, &secrets))
}

fn read_files(daemon: &DaemonContext, mut plan: Plan, progress: Progress) -> Result<(), RunError> {
    let cell_count = plan.nodes.len();
    launch::detach_sinks(&mut plan);
    let engine = SystemBuilder::new(plan, &daemon.settings.options)
        .with_progress(progress)
        .start()?;
    while !engine.read_sources(POLL_INTERVAL)? {
        if daemon.is_stopping() {
            return Err(RunError::Cancelled);
        }
        if engine.monitor().pending_output_bytes() > 0 {
            engine.take_checkpoint(vec![false; cell_count], drop)?;
        }
    }
    engine.drain()
}
