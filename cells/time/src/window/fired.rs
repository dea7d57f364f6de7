//! Collects the windows that have fired into a batch, and evaluates their results.

use arrow_array::ArrayRef;
use weir_aggregate::{Accumulators, Evaluation, FailedGroup, Query, ResultRows};
use weir_core::CellError;
use weir_core::expr::Expr;
use weir_state::{Keys, all_ids};

use super::bounds::TimeWindow;
use crate::buckets::{OrderedGroups, strip_bucket_starts};
use crate::event_time::to_timestamp_column;

/// The index of `window_start` among the result columns.
pub const START_COLUMN: usize = 0;
/// The index of `window_end` among the result columns.
pub const END_COLUMN: usize = 1;

/// The encoding of the keys in [`FiredWindows`].
#[derive(Clone, Copy)]
pub enum KeyEncoding {
    /// The `group_by` fields, as sessions store them.
    Plain,
    /// A pane start or a window, which is not part of the results, followed by the `group_by` fields.
    PanePrefixed,
}

/// The keys and accumulators of some windows, with one row for each window and key. The rows of a
/// window are consecutive.
pub struct FiredWindows {
    key_encoding: KeyEncoding,
    keys: Keys,
    accumulators: Accumulators,
    window_starts: Vec<i64>,
    window_ends: Vec<i64>,
    /// Whether the batch has part of one window, which continues in the next batch.
    pub is_incomplete: bool,
}

impl FiredWindows {
    pub fn new(query: &Query, key_encoding: KeyEncoding) -> Self {
        Self {
            key_encoding,
            keys: query.create_keys(),
            accumulators: query.create_states(),
            window_starts: Vec::new(),
            window_ends: Vec::new(),
            is_incomplete: false,
        }
    }

    /// Creates a row for each of `groups`, whose keys are prefixed with their windows.
    pub fn from_intervals(groups: OrderedGroups) -> Self {
        let OrderedGroups { keys, accumulators } = groups;
        let intervals = (0..keys.row_count()).map(|row| keys.get_interval(row));
        Self {
            key_encoding: KeyEncoding::PanePrefixed,
            window_starts: intervals.clone().map(|interval| interval.start).collect(),
            window_ends: intervals.map(|interval| interval.end).collect(),
            keys,
            accumulators,
            is_incomplete: false,
        }
    }

    pub fn keys(&self) -> &Keys {
        &self.keys
    }

    pub fn accumulators(&self) -> &Accumulators {
        &self.accumulators
    }

    pub fn get_window(&self, row: usize) -> TimeWindow {
        TimeWindow {
            start: self.window_starts[row],
            end: self.window_ends[row],
        }
    }

    pub fn row_count(&self) -> usize {
        self.window_starts.len()
    }

    pub fn is_empty(&self) -> bool {
        self.window_starts.is_empty()
    }

    pub fn last_window_end(&self) -> Option<i64> {
        self.window_ends.last().copied()
    }

    /// Appends a row for `window` and the key `key_id` of `keys`. The row's accumulators are empty
    /// until the caller merges into [`Self::accumulators_mut`].
    #[inline]
    pub fn push_row(&mut self, window: TimeWindow, keys: &Keys, key_id: u32) {
        self.keys.push(keys, key_id as usize);
        self.window_starts.push(window.start);
        self.window_ends.push(window.end);
    }

    /// Returns the accumulators, after extending them to one for each row.
    pub fn accumulators_mut(&mut self) -> &mut Accumulators {
        self.accumulators.resize(self.window_starts.len());
        &mut self.accumulators
    }

    /// Appends a row for `window` and each of the groups `ids`, and returns the new row indexes.
    pub fn append_groups(
        &mut self,
        window: TimeWindow,
        keys: &Keys,
        accumulators: &Accumulators,
        ids: &[u32],
    ) -> Vec<u32> {
        let rows = self.accumulators_mut().append(accumulators, ids);
        for &id in ids {
            self.push_row(window, keys, id);
        }
        rows
    }

    /// Returns the keys of the rows from `first_row` on, with their pane starts set to zero.
    pub fn copy_keys_from(&self, first_row: usize) -> Keys {
        let rows: Vec<u32> = (first_row as u32..self.row_count() as u32).collect();
        strip_bucket_starts(&self.keys, &rows)
    }

    /// Evaluates the `select` expressions of `query` for each row.
    pub fn evaluate_select(mut self, query: &Query) -> Result<EvaluatedWindows, CellError> {
        let rows = all_ids(self.accumulators_mut().len());
        let first_key_part = match self.key_encoding {
            KeyEncoding::Plain => 0,
            KeyEncoding::PanePrefixed => 1,
        };
        let mut columns = vec![
            to_timestamp_column(self.window_starts),
            to_timestamp_column(self.window_ends),
        ];
        columns.extend(self.keys.decode_columns(first_key_part.., &rows));
        let selection = &query.selection;
        Ok(EvaluatedWindows {
            evaluation: selection.evaluate(columns, &self.accumulators, &rows)?,
            is_incomplete: self.is_incomplete,
        })
    }
}

/// [`FiredWindows`] after `select`, and before `having`, `order_by` and `limit`.
pub struct EvaluatedWindows {
    pub evaluation: Evaluation,
    is_incomplete: bool,
}

impl EvaluatedWindows {
    /// Applies `having`, and then sorts and limits the rows within each window. `filter` is the
    /// condition of a state query, which selects the failed groups that are reported.
    pub fn into_results(
        mut self,
        query: &Query,
        filter: Option<&Expr>,
    ) -> Result<WindowResults, CellError> {
        let selection = &query.selection;
        selection.evaluate_clauses(&mut self.evaluation)?;
        let valid_rows = selection.get_valid_rows(&self.evaluation)?;
        // An incomplete window is sorted together with its other batches.
        let rows = match self.is_incomplete {
            true => valid_rows,
            false => selection.sort_and_limit_per_window(valid_rows)?,
        };
        Ok(WindowResults {
            rows,
            failed_groups: selection.get_failed_groups(&self.evaluation, filter)?,
            window_ends: self.evaluation.columns[END_COLUMN].clone(),
            is_incomplete: self.is_incomplete,
        })
    }
}

/// The results of some windows, ready to be emitted.
pub struct WindowResults {
    pub rows: ResultRows,
    pub failed_groups: Vec<FailedGroup>,
    /// The window end of each evaluated row, indexed by [`FailedGroup::row`].
    pub window_ends: ArrayRef,
    /// See [`FiredWindows::is_incomplete`].
    pub is_incomplete: bool,
}
