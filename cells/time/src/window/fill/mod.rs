//! Gap filling: gives each known key a row in the windows in which it has no record.
//!
//! [`GapFiller::append_missing_keys`] adds rows with empty accumulators when a window fires. After
//! `select` has been evaluated, [`GapFiller::fill_results`] replaces the results of those rows.

mod history;
mod values;

use std::collections::BTreeSet;

use arrow_array::{ArrayRef, BooleanArray};
use weir_aggregate::{Evaluation, Query};
use weir_core::state::{self, SegmentId, StateWriter};
use weir_core::time::DAY;
use weir_core::{CellError, Column, ColumnBuilder, RowErrors, Value};
use weir_state::{KeyedState, all_ids};

use super::assigner::WindowAssigner;
use super::bounds::{MAX_TIME, MIN_TIME, TimeWindow};
use super::fired::{END_COLUMN, FiredWindows};
use super::segments;
use crate::buckets::GroupFilter;
use history::KeyHistory;
pub use values::FillValues;

/// A gap of up to this many windows is always filled.
const SHORT_GAP_WINDOW_COUNT: i64 = 1_000;
/// Without `fill_for`, a longer gap that exceeds this duration or [`MAX_GAP_ROW_COUNT`] is
/// attributed to an outlier timestamp, and is skipped.
const MAX_GAP_DURATION: i64 = 366 * DAY;
const MAX_GAP_ROW_COUNT: i64 = 10_000_000;
/// The expired keys are deleted when they exceed this fraction of all keys.
const MAX_EXPIRED_FRACTION: f64 = 0.5;

/// A row that has fired and has not yet passed through [`GapFiller::fill_results`].
#[derive(Clone, Copy)]
struct PendingRow {
    key_id: u32,
    is_filled: bool,
}

pub struct GapFiller {
    values: FillValues,
    /// The `fill_for` setting.
    max_fill_duration: Option<i64>,
    history: KeyedState<KeyHistory>,
    pending_rows: Vec<PendingRow>,
    /// The starts of the panes that a command may have emptied. They still count as panes with
    /// records, so that the other keys are filled as they would be without the command.
    emptied_panes: BTreeSet<i64>,
    /// Whether `emptied_panes` has changed since the last checkpoint.
    has_pane_changes: bool,
}

/// Returns whether a key whose last window with records ended at `last_window_end` is too old to be
/// filled in the window that ends at `window_end`.
fn is_expired(last_window_end: i64, window_end: i64, max_fill_duration: Option<i64>) -> bool {
    last_window_end <= MIN_TIME
        || max_fill_duration.is_some_and(|duration| window_end - last_window_end > duration)
}

impl GapFiller {
    pub fn new(values: FillValues, max_fill_duration: Option<i64>, query: &Query) -> Self {
        let result_types = values.result_fields().iter().map(|field| field.ty);
        let key_types = query.create_keys().types().clone();
        Self {
            history: KeyedState::new(key_types, KeyHistory::new(result_types.collect())),
            values,
            max_fill_duration,
            pending_rows: Vec::new(),
            emptied_panes: BTreeSet::new(),
            has_pane_changes: false,
        }
    }

    pub fn key_count(&self) -> usize {
        self.history.len()
    }

    /// Records `pane_starts`, before a command removes keys from those panes.
    pub fn keep_emptied_panes(&mut self, pane_starts: BTreeSet<i64>) {
        self.emptied_panes.extend(pane_starts);
        self.has_pane_changes = true;
    }

    /// Returns the first emptied pane that starts at or after `min_start`, and forgets the earlier
    /// ones.
    pub fn find_emptied_pane(&mut self, min_start: i64) -> Option<i64> {
        while *self.emptied_panes.first()? < min_start {
            self.emptied_panes.pop_first();
            self.has_pane_changes = true;
        }
        self.emptied_panes.first().copied()
    }

    /// Returns whether the window at `gap_start` has keys to fill. If the gap until
    /// `next_start_with_records` is too long to fill, forgets all keys instead.
    pub fn try_fill_gap(
        &mut self,
        assigner: &WindowAssigner,
        gap_start: i64,
        next_start_with_records: Option<i64>,
        firing_time: i64,
    ) -> bool {
        // At the end of the input, filling stops with the last window that has records.
        let is_past_last_window = next_start_with_records.is_none() && firing_time >= MAX_TIME;
        if gap_start <= MIN_TIME
            || is_past_last_window
            || !self.has_keys_to_fill(assigner.get_end(gap_start))
        {
            return false;
        }
        let gap_end = next_start_with_records.map_or(firing_time, |start| start.min(firing_time));
        if self.exceeds_gap_limit(gap_end - gap_start, assigner.approximate_slide()) {
            let start = Value::Time(gap_start);
            let end = Value::Time(gap_end);
            tracing::warn!(
                "`fill` skips the windows from {start} to {end}, which have no records; set \
                 `fill_for` to fill a gap this long"
            );
            self.forget_all_keys();
            return false;
        }
        true
    }

    /// Returns whether a gap of `duration`, in which no key has a record and a window starts every
    /// `slide`, is too long to fill.
    fn exceeds_gap_limit(&self, duration: i64, slide: i64) -> bool {
        let window_count = duration / slide;
        if self.max_fill_duration.is_some() || window_count <= SHORT_GAP_WINDOW_COUNT {
            return false;
        }
        let last_window_ends = self.history.states.last_window_ends.iter();
        let key_count = last_window_ends.filter(|&&end| end > MIN_TIME).count() as i64;
        duration > MAX_GAP_DURATION || window_count.saturating_mul(key_count) > MAX_GAP_ROW_COUNT
    }

    /// Stops filling each key until it has a record again. The keys are not deleted, because
    /// pending rows refer to their ids.
    fn forget_all_keys(&mut self) {
        self.history.states.last_window_ends.fill(MIN_TIME);
        self.history.mark_dirty(0..self.history.len() as u32);
    }

    /// Stops filling the keys that match `filter`, or all keys, and forgets their results.
    pub fn forget_keys(&mut self, filter: Option<&GroupFilter>) -> Result<(), CellError> {
        let ids = match filter {
            Some(filter) => filter.find_keys(&self.history)?,
            None => all_ids(self.history.len()),
        };
        for &key_id in &ids {
            self.history.states.reset_key(key_id);
        }
        self.history.mark_dirty(ids);
        Ok(())
    }

    /// Deletes the keys that match `filter`, and returns their number.
    pub fn erase_keys(&mut self, filter: &GroupFilter) -> Result<u64, CellError> {
        let key_count = self.history.len();
        let retained_ids = filter.find_other_keys(&self.history)?;
        self.history.retain_ids(&retained_ids);
        Ok((key_count - retained_ids.len()) as u64)
    }

    /// Returns whether any key would be filled in an empty window that ends at `window_end`.
    fn has_keys_to_fill(&self, window_end: i64) -> bool {
        // The newest keys are the least likely to have expired.
        let mut last_window_ends = self.history.states.last_window_ends.iter().rev();
        last_window_ends.any(|&end| !is_expired(end, window_end, self.max_fill_duration))
    }

    /// Appends to `fired` a row for each known key that `window` lacks. The rows that `window` has
    /// are those from `first_row` on.
    pub fn append_missing_keys(
        &mut self,
        window: TimeWindow,
        first_row: usize,
        fired: &mut FiredWindows,
    ) {
        let present_keys = fired.copy_keys_from(first_row);
        let present_ids = self
            .history
            .intern_for_update(&present_keys, 0..present_keys.row_count());
        for key_id in present_ids {
            self.history.states.last_window_ends[key_id as usize] = window.end;
            self.pending_rows.push(PendingRow {
                key_id,
                is_filled: false,
            });
        }

        let mut missing_ids = all_ids(self.history.len());
        missing_ids.retain(|&key_id| {
            let last_end = self.history.states.last_window_ends[key_id as usize];
            last_end < window.end && !is_expired(last_end, window.end, self.max_fill_duration)
        });
        // The order of the ids depends on when keys were deleted, and therefore on batch sizes.
        self.history.keys().sort(&mut missing_ids);
        for key_id in missing_ids {
            fired.push_row(window, self.history.keys(), key_id);
            self.pending_rows.push(PendingRow {
                key_id,
                is_filled: true,
            });
        }
    }

    /// Replaces the results of the filled rows in `evaluation`, and records the results of the
    /// other rows. `evaluation` must have exactly the rows that have fired since the previous call.
    pub fn fill_results(&mut self, evaluation: &mut Evaluation) -> Result<(), CellError> {
        let rows = std::mem::take(&mut self.pending_rows);
        let is_filled: BooleanArray = rows.iter().map(|row| row.is_filled).collect();
        // A result may be undefined over no records, which is not a failure in a filled row.
        evaluation.failures.clear_rows(is_filled.values());
        let inputs = self.update_history(&rows, evaluation);
        for value in &self.values.values {
            let mut errors = RowErrors::default();
            let filled_values = value.expression.evaluate(
                &inputs,
                rows.len(),
                Some(is_filled.values()),
                &mut errors,
            )?;
            let column = &mut evaluation.columns[value.column];
            let merged = arrow_select::zip::zip(&is_filled, &filled_values, column)?;
            let mut fill_errors = RowErrors::default();
            for error in errors.into_rows() {
                let message = format!("in `fill`: {}", error.message);
                fill_errors.push(error.row, error.reason, message);
            }
            *column = evaluation
                .failures
                .record_errors(value.column, merged, fill_errors)?;
        }

        let window_ends = Column::new(&evaluation.columns[END_COLUMN]).as_integers();
        let window_end = window_ends.last().copied().unwrap_or(MIN_TIME);
        self.history
            .remove_expired(MAX_EXPIRED_FRACTION, |history, key_id| {
                let last_end = history.last_window_ends[key_id as usize];
                is_expired(last_end, window_end, self.max_fill_duration)
            });
        Ok(())
    }

    /// Records the valid results of the `rows` that have records. Returns the window's columns,
    /// with each result replaced by its key's most recent recorded value as of that row.
    fn update_history(&mut self, rows: &[PendingRow], evaluation: &Evaluation) -> Vec<ArrayRef> {
        let first_result_column = self.values.first_result_column;
        let mut columns = evaluation.columns[..first_result_column].to_vec();
        for (result_index, field) in self.values.result_fields().iter().enumerate() {
            let column = first_result_column + result_index;
            let current_values = Column::new(&evaluation.columns[column]);
            let mut recorded_values = ColumnBuilder::new(field.ty, rows.len());
            for (row_index, row) in rows.iter().enumerate() {
                let recorded = self.history.states.get_result_mut(row.key_id, result_index);
                if !row.is_filled && !evaluation.failures.has_failed(column, row_index) {
                    *recorded = current_values.get(row_index).into();
                }
                recorded_values.push(recorded.as_value());
            }
            columns.push(recorded_values.finish());
        }
        columns
    }

    pub fn save_changes(&mut self, writer: &mut StateWriter) -> Result<(), CellError> {
        if std::mem::take(&mut self.has_pane_changes) {
            writer.replace(segments::EMPTIED_PANES, &self.emptied_panes)?;
        }
        self.history.save_state(segments::FILL, writer)
    }

    pub fn restore_entry(&mut self, segment: SegmentId, bytes: &[u8]) -> Result<(), CellError> {
        if segment == segments::EMPTIED_PANES {
            self.emptied_panes = state::decode(bytes)?;
            return Ok(());
        }
        self.history.restore_state(bytes)
    }
}
