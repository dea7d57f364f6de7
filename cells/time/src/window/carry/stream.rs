//! Integrates the windows that have records, and inserts the windows that have only a carried
//! reading between them.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::ArrayRef;
use weir_aggregate::MAX_GROUPS_PER_BATCH;
use weir_core::{CellError, Workers};

use super::overlap::Overlap;
use super::{ReadingIntegrator, WindowSource};
use crate::window::bounds::{MAX_TIME, TimeWindow};
use crate::window::fired::{FiredWindows, KeyEncoding};
use crate::window::schedule::WindowSchedule;

/// A batch from a [`WindowSource`].
pub(super) struct InputBatch {
    fired: FiredWindows,
    /// The id of each row's key in [`ReadingIntegrator::keys`].
    key_ids: Vec<u32>,
    /// The latest anchor and zone of each row.
    carried_fields: Vec<ArrayRef>,
    /// The earlier rows have been processed.
    next_row: usize,
}

impl ReadingIntegrator {
    /// Returns the next batch of whole windows that end at or before `firing_time`, or none if there
    /// is no such window. `source` must return the windows that end by the same instant.
    pub fn poll_windows(
        &mut self,
        source: &mut dyn WindowSource,
        firing_time: i64,
        workers: &Workers,
    ) -> Result<Vec<FiredWindows>, CellError> {
        let mut output = FiredWindows::new(&self.query, KeyEncoding::PanePrefixed);
        let mut is_source_exhausted = false;
        let mut last_window = None;
        loop {
            if self.input.is_empty() && !is_source_exhausted {
                let batches = source.read_batches(workers)?;
                is_source_exhausted = batches.is_empty();
                self.input = self.prepare_batches(batches);
                continue;
            }
            let input_window = self.input.front().map(InputBatch::get_next_window);
            let timer_window = self.timers.keys().next().copied();
            let timer_window = timer_window.filter(|window| window.end <= firing_time);
            let Some(window) = input_window.into_iter().chain(timer_window).min() else {
                break;
            };
            if output.row_count() >= MAX_GROUPS_PER_BATCH && last_window != Some(window) {
                break;
            }
            last_window = Some(window);
            if input_window == Some(window) {
                self.append_input_rows(window, source, workers, &mut output)?;
                continue;
            }
            let key_ids = self.timers.remove(&window).unwrap_or_default();
            // At the end of the input, a reading is not carried past the latest event time.
            if firing_time < MAX_TIME || window.start <= self.max_event_time {
                self.append_carried_rows(window, key_ids, source, workers, &mut output)?;
            }
        }
        Ok(Vec::from_iter((!output.is_empty()).then_some(output)))
    }

    fn prepare_batches(&mut self, batches: Vec<FiredWindows>) -> VecDeque<InputBatch> {
        let batches = batches.into_iter().filter(|fired| !fired.is_empty());
        let prepare_batch = |mut fired: FiredWindows| InputBatch {
            key_ids: Arc::make_mut(&mut self.keys)
                .intern(&fired.copy_keys_from(0), 0..fired.row_count()),
            carried_fields: self.query.evaluate_carried_fields(fired.accumulators_mut()),
            fired,
            next_row: 0,
        };
        batches.map(prepare_batch).collect()
    }

    /// Moves the rows that the first input batch has for `window` to `output`.
    fn append_input_rows(
        &mut self,
        window: TimeWindow,
        source: &mut dyn WindowSource,
        workers: &Workers,
        output: &mut FiredWindows,
    ) -> Result<(), CellError> {
        let Some(mut batch) = self.input.pop_front() else {
            return Ok(());
        };
        let rows = batch.take_window_rows();
        let key_ids = &batch.key_ids[rows.clone()];
        if let WindowSchedule::Anchored(assigner) = &self.schedule {
            let alignments = assigner.read_alignments(&batch.carried_fields);
            let carries = &mut Arc::make_mut(&mut self.keys).states.carries;
            for (row, &key_id) in rows.clone().zip(key_ids) {
                carries[key_id as usize].set_alignment(alignments.get_alignment(row));
            }
        }
        let ids: Vec<u32> = rows.map(|row| row as u32).collect();
        let first_row = output.row_count();
        output.append_groups(window, batch.fired.keys(), batch.fired.accumulators(), &ids);
        self.integrate_rows(window, key_ids, source, workers, first_row, output)?;
        if batch.next_row < batch.fired.row_count() {
            self.input.push_front(batch);
        }
        Ok(())
    }

    /// Appends a row for each of `key_ids` that has had no record in `window`.
    fn append_carried_rows(
        &mut self,
        window: TimeWindow,
        mut key_ids: Vec<u32>,
        source: &mut dyn WindowSource,
        workers: &Workers,
        output: &mut FiredWindows,
    ) -> Result<(), CellError> {
        let carries = &self.keys.states.carries;
        key_ids.retain(|&key_id| carries[key_id as usize].next_window == Some(window));
        // The order of the ids depends on restarts.
        self.keys.keys().sort(&mut key_ids);
        key_ids.dedup();
        let first_row = output.row_count();
        for &key_id in &key_ids {
            output.push_row(window, self.keys.keys(), key_id);
        }
        self.integrate_rows(window, &key_ids, source, workers, first_row, output)
    }

    /// Integrates the rows of `output` from `first_row` on, which belong to `window` and `key_ids`,
    /// and sets the timer of each key.
    fn integrate_rows(
        &mut self,
        window: TimeWindow,
        key_ids: &[u32],
        source: &mut dyn WindowSource,
        workers: &Workers,
        first_row: usize,
        output: &mut FiredWindows,
    ) -> Result<(), CellError> {
        let shared_next_window = match &self.schedule {
            WindowSchedule::Shared(assigner) => {
                Some(assigner.get_window(assigner.get_next_start(window.start)))
            }
            WindowSchedule::Anchored(_) => None,
        };
        let next_start = shared_next_window.map_or(window.end, |next| next.start);
        let call_count = self.query.time_weighted_tags().len();
        let accumulators = output.accumulators_mut();
        let keys = Arc::make_mut(&mut self.keys);
        keys.mark_dirty(key_ids.iter().copied());
        for (row, &key_id) in (first_row as u32..).zip(key_ids) {
            let overlap = match &self.schedule {
                WindowSchedule::Shared(_) => Overlap::empty(window),
                WindowSchedule::Anchored(assigner) => {
                    Overlap::find(keys, key_id, window, assigner, source, workers)?
                }
            };
            let carry = &mut keys.states.carries[key_id as usize];
            while carry
                .open_windows
                .front()
                .is_some_and(|open| *open <= window)
            {
                carry.open_windows.pop_front();
            }
            let covered_until = carry.covered_until.replace(next_start);
            let start = covered_until.map_or(overlap.start, |until| until.max(overlap.start));
            carry.readings.resize(call_count, None);
            accumulators.integrate_readings(
                row,
                start..window.end,
                next_start,
                &mut carry.readings,
                &overlap.readings,
            );
            carry.next_window = None;
            if carry.has_nonzero_reading() {
                carry.next_window = shared_next_window
                    .or_else(|| self.schedule.find_window(carry.get_alignment(), window.end));
            }
            if let Some(next_window) = carry.next_window {
                self.timers.entry(next_window).or_default().push(key_id);
            }
        }
        Ok(())
    }
}

impl InputBatch {
    fn get_next_window(&self) -> TimeWindow {
        self.fired.get_window(self.next_row)
    }

    /// Returns the rows of the next window, and advances past them.
    fn take_window_rows(&mut self) -> Range<usize> {
        let first_row = self.next_row;
        let window = self.get_next_window();
        while self.next_row < self.fired.row_count() && self.get_next_window() == window {
            self.next_row += 1;
        }
        first_row..self.next_row
    }
}
