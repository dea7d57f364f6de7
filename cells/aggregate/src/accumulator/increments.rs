//! The values that large states have received since their last checkpoint.

use arrow_buffer::BooleanBuffer;
use weir_state::retain_values;

use super::{Accumulator, UpdateBatch};

/// A state with at most this many values has no increment, and a checkpoint stores all of it.
const MAX_UNTRACKED_VALUES: usize = 32;

/// The increments of one column. The checkpointed state of a group, merged with its increment,
/// equals its current state. Removing an increment is always correct, because the next checkpoint
/// then stores the whole state.
///
/// Only a checkpoint or a restore starts an increment, so a run without checkpoints has none.
#[derive(Clone)]
pub(super) struct Increments<A: Accumulator> {
    /// Indexed by group id, up to the last group that has had an increment.
    states: Vec<A::State>,
    /// For each of `states`, whether it is an increment. The other states are empty.
    is_tracked: Vec<bool>,
}

impl<A: Accumulator> Default for Increments<A> {
    fn default() -> Self {
        Self {
            states: Vec::new(),
            is_tracked: Vec::new(),
        }
    }
}

impl<A: Accumulator> Increments<A> {
    #[inline(always)]
    fn contains(&self, id: u32) -> bool {
        A::GROWS_WITH_ROWS && self.is_tracked.get(id as usize) == Some(&true)
    }

    pub fn get(&self, id: u32) -> Option<&A::State> {
        self.contains(id).then(|| &self.states[id as usize])
    }

    #[inline(always)]
    pub fn get_mut(&mut self, id: u32) -> Option<&mut A::State> {
        self.contains(id).then(|| &mut self.states[id as usize])
    }

    pub fn memory_size(&self) -> usize {
        let heap_bytes: usize = self.states.iter().map(A::estimate_heap_size).sum();
        self.states.capacity() * (size_of::<A::State>() + 1) + heap_bytes
    }

    /// Accumulates the rows of `batch` whose groups have an increment.
    pub fn update(&mut self, accumulator: &A, batch: &UpdateBatch<'_>) {
        if self.states.is_empty() {
            return;
        }
        let ids = batch.group_ids;
        let mut row_mask = BooleanBuffer::collect_bool(ids.len(), |row| self.contains(ids[row]));
        if let Some(selected_rows) = &batch.row_mask {
            row_mask = &row_mask & selected_rows;
        }
        let tracked_rows = UpdateBatch {
            row_mask: Some(row_mask),
            ..*batch
        };
        accumulator.update(&mut self.states, &tracked_rows);
    }

    /// Records that the checkpoint has all of `state`, the state of the group `id`. Returns whether
    /// the state is large, in which case it now has an empty increment.
    pub fn restart(&mut self, accumulator: &A, id: u32, state: &A::State) -> bool {
        self.remove(accumulator, id);
        let is_large = A::count_values(state) > MAX_UNTRACKED_VALUES;
        if is_large {
            let index = id as usize;
            if index >= self.states.len() {
                self.states.resize(index + 1, accumulator.create_state());
                self.is_tracked.resize(index + 1, false);
            }
            self.is_tracked[index] = true;
        }
        is_large
    }

    pub fn remove(&mut self, accumulator: &A, id: u32) {
        if self.contains(id) {
            self.states[id as usize] = accumulator.create_state();
            self.is_tracked[id as usize] = false;
        }
    }

    pub fn truncate(&mut self, group_count: usize) {
        self.states.truncate(group_count);
        self.is_tracked.truncate(group_count);
    }

    /// Deletes all groups except the ascending `ids`, and renumbers the remaining groups from 0.
    pub fn retain_ids(&mut self, ids: &[u32]) {
        let ids = &ids[..ids.partition_point(|&id| (id as usize) < self.states.len())];
        retain_values(&mut self.states, ids, 1);
        retain_values(&mut self.is_tracked, ids, 1);
    }
}
