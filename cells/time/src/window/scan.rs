//! Evaluates batches of windows in parallel, for firing, queries, late updates and commands.

use std::sync::Arc;

use weir_aggregate::{MAX_GROUPS_PER_BATCH, Query, ResultRows, RowSorter, SortedRows};
use weir_core::expr::Expr;
use weir_core::state::StateStorage;
use weir_core::{CellError, Workers};

use super::fired::{FiredWindows, WindowResults};
use crate::event_time::to_timestamp_column;

/// Returns the next batches of a snapshot of some windows. An empty list ends the stream.
pub type WindowBatches = Box<dyn FnMut(&Workers) -> Result<Vec<FiredWindows>, CellError> + Send>;

/// A window that spans several batches, after `order_by` and `limit`.
struct SortedWindow {
    rows: SortedRows,
    /// A batch with the same columns and no rows, which completes the window.
    last_batch: ResultRows,
}

/// Evaluates consecutive batches, and applies `order_by` and `limit` to a window that spans several.
pub struct WindowEvaluator {
    query: Arc<Query>,
    pub storage: StateStorage,
    /// The condition of a state query, which selects the failed groups to report.
    filter: Option<Expr>,
    /// The rows of the incomplete window so far.
    sorter: Option<RowSorter>,
    sorted_window: Option<SortedWindow>,
}

impl WindowEvaluator {
    pub fn new(query: Arc<Query>, storage: StateStorage, filter: Option<Expr>) -> Self {
        Self {
            query,
            storage,
            filter,
            sorter: None,
            sorted_window: None,
        }
    }

    /// Starts a scan of `batches` with the same query and storage. `filter` is the condition of a
    /// state query.
    pub fn start_scan(&self, batches: WindowBatches, filter: Option<Expr>) -> WindowScan {
        WindowScan {
            batches,
            evaluator: Self::new(self.query.clone(), self.storage.clone(), filter),
        }
    }

    /// Evaluates `batches`, of which only the last may complete an incomplete window. Before the
    /// next call, [`Self::poll_sorted_rows`] must have returned `None`.
    pub fn evaluate_batches(
        &mut self,
        batches: Vec<FiredWindows>,
        workers: &Workers,
    ) -> Result<Vec<WindowResults>, CellError> {
        let query = &self.query;
        let filter = self.filter.as_ref();
        let evaluated = workers.map(batches, |fired| {
            fired.evaluate_select(query)?.into_results(query, filter)
        });
        let mut evaluated = evaluated.into_iter().collect::<Result<Vec<_>, _>>()?;
        if query.selection.needs_sorting() {
            for results in &mut evaluated {
                self.sort_across_batches(results)?;
            }
        }
        Ok(evaluated)
    }

    /// If `results` are part of a window that spans several batches, moves their rows to the sorter.
    fn sort_across_batches(&mut self, results: &mut WindowResults) -> Result<(), CellError> {
        let mut sorter = match self.sorter.take() {
            Some(sorter) => sorter,
            None if results.is_incomplete => {
                let limit = self.query.selection.limit();
                RowSorter::new(self.query.clone(), limit, self.storage.clone())
            }
            None => return Ok(()),
        };
        let no_rows = results.rows.take(Vec::new())?;
        let rows = std::mem::replace(&mut results.rows, no_rows);
        sorter.push_rows(sorter.prune_rows(rows)?)?;
        if std::mem::replace(&mut results.is_incomplete, true) {
            self.sorter = Some(sorter);
        } else {
            self.sorted_window = Some(SortedWindow {
                rows: sorter.finish(MAX_GROUPS_PER_BATCH)?,
                last_batch: results.rows.clone(),
            });
        }
        Ok(())
    }

    /// Returns the next rows of a window that has been sorted across batches, if there is one.
    pub fn poll_sorted_rows(&mut self) -> Result<Option<WindowResults>, CellError> {
        let Some(window) = &mut self.sorted_window else {
            return Ok(None);
        };
        let rows = window.rows.read_batch()?;
        let results = WindowResults {
            is_incomplete: rows.is_some(),
            rows: rows.unwrap_or_else(|| window.last_batch.clone()),
            failed_groups: Vec::new(),
            window_ends: to_timestamp_column(Vec::new()),
        };
        if !results.is_incomplete {
            self.sorted_window = None;
        }
        Ok(Some(results))
    }
}

/// The results of a snapshot of some windows.
pub struct WindowScan {
    batches: WindowBatches,
    evaluator: WindowEvaluator,
}

impl WindowScan {
    /// Returns the next results, or none at the end of the scan.
    pub fn poll_results(&mut self, workers: &Workers) -> Result<Vec<WindowResults>, CellError> {
        if let Some(results) = self.evaluator.poll_sorted_rows()? {
            return Ok(vec![results]);
        }
        let batches = (self.batches)(workers)?;
        self.evaluator.evaluate_batches(batches, workers)
    }
}
