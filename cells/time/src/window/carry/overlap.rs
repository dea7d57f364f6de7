//! The windows of a key overlap if its anchor or zone changes. The window that fires first
//! integrates the shared time, and so needs the readings that the other windows have for it.

use std::ops::Range;
use std::sync::Arc;

use weir_aggregate::Reading;
use weir_core::{CellError, Workers};
use weir_state::{KeyedState, Keys, all_ids};

use super::columns::CarryColumns;
use super::{ReadingIntegrator, WindowSource};
use crate::buckets::{GroupFilter, strip_bucket_starts};
use crate::window::anchored::AnchoredAssigner;
use crate::window::bounds::TimeWindow;
use crate::window::schedule::WindowSchedule;

/// What the later windows of a key contribute to one of its windows.
pub(super) struct Overlap {
    /// The start of the time to integrate. It precedes the window if a later window contains that.
    pub start: i64,
    /// Empty, or one list for each time-weighted call.
    pub readings: Vec<Vec<Reading>>,
}

impl Overlap {
    pub fn empty(window: TimeWindow) -> Self {
        Self {
            start: window.start,
            readings: Vec::new(),
        }
    }

    /// Reads from `source` the windows of the key `key_id` that overlap `window` and fire after it.
    pub fn find(
        keys: &KeyedState<CarryColumns>,
        key_id: u32,
        window: TimeWindow,
        assigner: &AnchoredAssigner,
        source: &mut dyn WindowSource,
        workers: &Workers,
    ) -> Result<Self, CellError> {
        let carry = &keys.states.carries[key_id as usize];
        let mut overlap = Self::empty(window);
        if let Some(next_window) = carry.next_window.filter(|next| *next > window) {
            overlap.start = overlap.start.min(next_window.start);
        }
        let max_end = window.end + assigner.get_max_duration();
        let other_windows = carry
            .open_windows
            .iter()
            .take_while(|other| other.end < max_end)
            .filter(|other| **other > window && other.start < window.end);
        for other in other_windows {
            let Some(snapshot) = source.create_snapshot(workers)? else {
                break;
            };
            let filter = GroupFilter::from_row(keys.keys(), key_id as usize);
            let ends = other.end..other.end + 1;
            let mut groups = snapshot
                .select_groups(ends.clone(), Some(&filter), workers)?
                .copy_intervals(ends)?;
            overlap.readings.resize(keys.states.tags.len(), Vec::new());
            for row in 0..groups.keys.row_count() {
                if groups.keys.get_interval(row) == other.to_range()
                    && groups.accumulators.collect_readings(
                        row as u32,
                        window.end,
                        &mut overlap.readings,
                    )
                {
                    overlap.start = overlap.start.min(other.start);
                }
            }
        }
        Ok(overlap)
    }
}

/// The times that decide which windows have fired before each row of a batch.
pub struct BatchTimes<'a> {
    pub timestamps: &'a [i64],
    /// The watermark of the batch's partition before the first remaining row.
    pub watermark: i64,
    pub wait: i64,
    pub now: i64,
}

impl ReadingIntegrator {
    /// If the windows are anchored, returns an upper bound of their duration.
    pub fn get_max_overlap(&self) -> Option<i64> {
        match &self.schedule {
            WindowSchedule::Shared(_) => None,
            WindowSchedule::Anchored(assigner) => Some(assigner.get_max_duration()),
        }
    }

    /// Returns the end of the first window in which some key may get a row without a record.
    pub fn get_first_timer_end(&self) -> Option<i64> {
        self.timers.keys().next().map(|window| window.end)
    }

    /// If the windows are anchored, adds the window that prefixes each of `keys` to the key's open
    /// windows. Those `keys` become the current batch.
    pub fn insert_open_windows(&mut self, keys: &Keys) {
        if self.get_max_overlap().is_none() {
            return;
        }
        let state = Arc::make_mut(&mut self.keys);
        let stripped_keys = strip_bucket_starts(keys, &all_ids(keys.row_count()));
        self.batch_key_ids = state.intern(&stripped_keys, 0..keys.row_count());
        for (row, &key_id) in self.batch_key_ids.iter().enumerate() {
            let window = TimeWindow::from(keys.get_interval(row));
            let open_windows = &mut state.states.carries[key_id as usize].open_windows;
            if let Err(index) = open_windows.binary_search(&window) {
                open_windows.insert(index, window);
                state.mark_dirty([key_id]);
            }
        }
    }

    /// Returns the end of the longest prefix of `rows`, of the current batch, that can be accumulated
    /// before windows fire. A row after it could change a window that fires before that row, through
    /// an overlap, and the result would then depend on the batch size.
    pub fn find_chunk_end(&self, rows: Range<usize>, times: &BatchTimes<'_>) -> usize {
        if self.get_max_overlap().is_none() {
            return rows.end;
        }
        let initial_time = times.watermark - times.wait;
        let has_id = self.query.record_encoder().is_some();
        let timer_end = self.get_first_timer_end();
        // Any row may be preceded by a removal, of a reading of any key.
        let timer_end = timer_end.filter(|&end| has_id && end > initial_time);
        let mut firing_time = initial_time;
        for row in rows.clone() {
            let timestamp = times.timestamps[row];
            if timestamp < firing_time && firing_time > initial_time {
                let carry = &self.keys.states.carries[self.batch_key_ids[row] as usize];
                let open_windows = carry.open_windows.iter();
                let due_windows = open_windows.take_while(|window| window.end <= firing_time);
                let mut ends = due_windows
                    .chain(&carry.next_window)
                    .map(|window| window.end);
                if ends.any(|end| initial_time < end && end <= firing_time) {
                    return row;
                }
            }
            firing_time = firing_time.max(timestamp.min(times.now) - times.wait);
            if timer_end.is_some_and(|end| end <= firing_time) {
                return row + 1;
            }
        }
        rows.end
    }
}
