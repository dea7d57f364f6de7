//! `late = "next"`: moves each record whose window has closed to its key's next open window.

use weir_aggregate::Query;
use weir_core::state::StateWriter;
use weir_core::{CellError, Workers};
use weir_state::{KeyedState, all_ids};

use super::bounds::MIN_TIME;
use super::key_prefix::KeyPrefix;
use super::lateness::LateCandidate;
use super::scan::WindowBatches;
use super::segments;
use super::stage::WindowBatch;
use crate::buckets::GroupFilter;

pub struct LateRouter {
    key_prefix: KeyPrefix,
    /// The groups that a command has closed ahead of the watermark.
    closed_groups: KeyedState<()>,
    /// The firing time at which `closed_groups` is next searched for windows that have ended.
    next_expiry_time: i64,
}

impl LateRouter {
    pub fn new(key_prefix: KeyPrefix, query: &Query) -> Self {
        Self {
            key_prefix,
            closed_groups: KeyedState::new(query.create_keys().types().clone(), ()),
            next_expiry_time: MIN_TIME,
        }
    }

    /// Changes the key of each row of `batch` whose window has closed. The row keeps its event time.
    pub fn move_late_rows(&self, batch: &mut WindowBatch, candidates: &[LateCandidate]) {
        for candidate in candidates {
            let window = self
                .key_prefix
                .get_window(&batch.keyed_rows.keys, candidate.row);
            if window.end <= candidate.firing_time {
                self.move_row(batch, candidate.row, candidate.firing_time);
            }
        }
        if self.closed_groups.is_empty() {
            return;
        }
        let matches = self.closed_groups.find_all(&batch.keyed_rows.keys);
        let closed_rows = matches.enumerate().filter_map(|(row, id)| id.map(|_| row));
        for row in Vec::from_iter(closed_rows) {
            while self
                .closed_groups
                .find(&batch.keyed_rows.keys, row)
                .is_some()
            {
                let window = self.key_prefix.get_window(&batch.keyed_rows.keys, row);
                if !self.move_row(batch, row, window.end) {
                    break;
                }
            }
        }
    }

    /// Moves `row` of `batch` to the window that contains `instant`. Returns whether there is one,
    /// which holds for any instant after the row's time.
    fn move_row(&self, batch: &mut WindowBatch, row: usize, instant: i64) -> bool {
        let Some(window) = self.key_prefix.find_window(&batch.records, row, instant) else {
            return false;
        };
        self.key_prefix
            .set_window(&mut batch.keyed_rows.keys, row, window);
        batch.prepared = None;
        true
    }

    /// Records that a command closes the groups of `batches`.
    pub fn insert_closed_groups(
        &mut self,
        mut batches: WindowBatches,
        workers: &Workers,
    ) -> Result<(), CellError> {
        loop {
            let next_batches = batches(workers)?;
            if next_batches.is_empty() {
                return Ok(());
            }
            for fired in next_batches {
                let mut keys = fired.keys().clone();
                for row in 0..keys.row_count() {
                    self.key_prefix
                        .set_window(&mut keys, row, fired.get_window(row));
                }
                self.closed_groups
                    .intern_for_update(&keys, 0..keys.row_count());
            }
        }
    }

    /// Forgets the closed groups whose windows have ended at `firing_time`. The search is repeated
    /// only when all groups that it has kept have ended, which amortizes its cost.
    pub fn remove_expired_groups(&mut self, firing_time: i64) {
        if self.closed_groups.is_empty() || firing_time < self.next_expiry_time {
            return;
        }
        let mut retained_ids = all_ids(self.closed_groups.len());
        retained_ids.retain(|&id| {
            let window = self
                .key_prefix
                .get_window(self.closed_groups.keys(), id as usize);
            self.next_expiry_time = self.next_expiry_time.max(window.end);
            window.end > firing_time
        });
        if retained_ids.len() < self.closed_groups.len() {
            self.closed_groups.retain_ids(&retained_ids);
        }
    }

    /// Deletes the closed groups of the keys that match `filter`.
    pub fn erase_keys(&mut self, filter: &GroupFilter) -> Result<(), CellError> {
        let mut retained_ids = all_ids(self.closed_groups.len());
        let erased_ids = filter.select_ids(self.closed_groups.keys(), &retained_ids)?;
        retained_ids.retain(|id| erased_ids.binary_search(id).is_err());
        self.closed_groups.retain_ids(&retained_ids);
        Ok(())
    }

    pub fn save_changes(&self, writer: &mut StateWriter) -> Result<(), CellError> {
        self.closed_groups
            .save_state(segments::CLOSED_GROUPS, writer)
    }

    pub fn restore_entry(&mut self, bytes: &[u8]) -> Result<(), CellError> {
        self.closed_groups.restore_state(bytes)
    }
}
