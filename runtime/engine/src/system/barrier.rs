//! Access to the state of a running system's cells, at a barrier between two epochs.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use weir_core::state::StateWriter;
use weir_core::{
    CellError, CellState, Context, MergeableState, Message, Output, RecordCounts, ResultStream,
    StateQuery, Workers,
};

use super::System;
use crate::driver::EpochRequest;
use crate::error::RunError;
use crate::progress::Progress;

/// All changes of a system since its previous checkpoint. Cells are identified by their index in
/// the plan.
pub struct Checkpoint {
    /// The changes of each stateful cell.
    pub states: Vec<(usize, StateWriter)>,
    /// The output that must not be visible before the checkpoint is committed, in order for each
    /// cell: the rows of sinks, rejected rows with no route, releases, and captured rows.
    pub pending_output: Vec<(usize, Message)>,
    /// The source offsets, timers and record counts.
    pub progress: Progress,
}

/// The result of processing some records, for another system with the same plan to merge. Cells are
/// identified by their index in the plan.
#[derive(Default)]
pub struct PartialState {
    /// The state of each mergeable cell.
    pub partials: BTreeMap<usize, Vec<u8>>,
    /// As in a [`Checkpoint`].
    pub pending_output: Vec<(usize, Message)>,
    /// The record counts of each cell.
    pub counts: Vec<(usize, RecordCounts)>,
}

fn require_mergeable(state: &mut dyn CellState) -> Result<&mut dyn MergeableState, CellError> {
    state.as_mergeable().ok_or_else(CellError::cannot_merge)
}

impl System {
    /// Applies `visit` to each stateful cell that `is_selected`, on the cell's actor, after all
    /// input that has been sent. Returns the results in the order of the cells.
    pub(super) fn visit_states<T: Send + 'static>(
        &self,
        is_selected: impl Fn(usize) -> bool + Send + Sync + 'static,
        visit: impl Fn(usize, &mut dyn CellState, &Workers) -> Result<T, CellError>
        + Send
        + Sync
        + 'static,
    ) -> Result<Vec<(usize, T)>, RunError> {
        let results = Arc::new(Mutex::new(Vec::new()));
        let task_results = results.clone();
        let barrier_task = move |cell, state: &mut dyn CellState, workers: &Workers| {
            if is_selected(cell) {
                let result = visit(cell, state, workers)?;
                task_results.lock().push((cell, result));
            }
            Ok(())
        };
        self.driver.start_epoch(EpochRequest {
            barrier_task: Some(Arc::new(barrier_task)),
            waits_for_completion: true,
            ..EpochRequest::default()
        })?;
        let mut results = std::mem::take(&mut *results.lock());
        results.sort_by_key(|(cell, _)| *cell);
        Ok(results)
    }

    /// Takes a checkpoint of each cell whose entry in `is_saved` is true, and passes it to `commit`.
    /// The sources are blocked until `commit` returns.
    ///
    /// If `commit` fails, the system must be dropped, since its cells consider their changes saved.
    pub fn take_checkpoint<T>(
        &self,
        is_saved: Vec<bool>,
        commit: impl FnOnce(Checkpoint) -> T,
    ) -> Result<T, RunError> {
        let mut progress = self.driver.progress.lock();
        let states = self.visit_states(
            move |cell| is_saved[cell],
            |_, state, workers| {
                let mut writer = StateWriter::default();
                state.save_state(&mut writer, workers)?;
                Ok(writer)
            },
        )?;
        for input in &self.endpoints.bounded_inputs {
            if let Some(source_progress) =
                progress.sources.get_mut(self.driver.cell_name(input.cell))
            {
                input.prepare_checkpoint(source_progress);
            }
        }
        let reports = self.driver.monitor.report().cells;
        progress.counts = reports
            .into_iter()
            .map(|cell| (cell.name, cell.counts))
            .collect();
        Ok(commit(Checkpoint {
            states,
            pending_output: self.driver.monitor.take_pending_output(),
            progress: progress.clone(),
        }))
    }

    /// Removes and returns the state of `cells`, the pending output and the record counts.
    pub fn split_state(&self, cells: Vec<usize>) -> Result<PartialState, RunError> {
        let partials = self.visit_states(
            move |cell| cells.contains(&cell),
            |_, state, workers| Ok(require_mergeable(state)?.split_state(1, workers)?.concat()),
        )?;
        Ok(PartialState {
            partials: partials.into_iter().collect(),
            pending_output: self.driver.monitor.take_pending_output(),
            counts: self.driver.monitor.take_counts(),
        })
    }

    /// Merges `partial_state`, as if its records arrived now.
    pub fn merge_state(&self, partial_state: PartialState) -> Result<(), RunError> {
        let PartialState {
            partials,
            pending_output,
            counts,
        } = partial_state;
        let cells: Vec<usize> = partials.keys().copied().collect();
        let now = self.driver.current_time();
        let active_time = self.driver.to_active_time(now);
        self.visit_states(
            move |cell| cells.contains(&cell),
            move |cell, state, workers| {
                let mut context = Context {
                    output: &mut Output::default(),
                    now,
                    active_time,
                    workers,
                };
                require_mergeable(state)?.merge_state(&partials[&cell], &mut context)
            },
        )?;
        for (cell, message) in pending_output {
            self.driver.monitor.add_pending_output(cell, vec![message]);
        }
        for (cell, cell_counts) in counts {
            self.driver
                .monitor
                .add_counts(self.driver.cell_name(cell), cell_counts);
        }
        Ok(())
    }

    /// Returns the results of the cell `name`, including all input that has been sent. The inner
    /// error means that `query` is invalid, and does not stop the system.
    pub fn query_state(
        &self,
        name: &str,
        query: StateQuery,
    ) -> Result<Result<ResultStream, CellError>, RunError> {
        let queried_cell = self.find_cell(name)?;
        let mut results = self.visit_states(
            move |cell| cell == queried_cell,
            move |_, state, workers| {
                Ok(state
                    .as_queryable()
                    .map(|state| state.query_state(&query, workers)))
            },
        )?;
        Ok(match results.pop() {
            Some((_, Some(stream))) => stream,
            _ => Err(CellError::Data(format!(
                "cell `{name}` has no state to query"
            ))),
        })
    }

    /// Sets whether checkpoints include the rows that the cell with the index `cell` sends.
    pub fn set_output_capture(&self, cell: usize, is_enabled: bool) {
        self.driver.router.cells[cell]
            .captures_output
            .store(is_enabled, Relaxed);
    }
}
