//! Accumulators that have a result after each row, as for SQL's window functions.

use arrow_array::ArrayRef;
use weir_core::{CellError, ColumnBuilder, RejectReason, RowErrors, Value};
use weir_state::{Arguments, MergeableColumns, StateColumns, all_ids};

use super::{Accumulators, SavedAccumulators};
use crate::accumulator::UpdateBatch;
use crate::accumulator::sliding::SlidingColumn;
use crate::state_tag::hash_identity;

/// The key and the frame of one input row. An *ordinal* is a row number or an event time, and must
/// not decrease within a key.
#[derive(Clone, Copy)]
pub struct RowFrame {
    /// The index of the [`RunningAccumulators`] that has the key.
    pub shard: u32,
    /// The id of the key in that shard.
    pub id: u32,
    /// The ordinal of the row.
    pub ordinal: i64,
    /// The least ordinal in the frame. An unbounded frame ignores it.
    pub min_ordinal: i64,
}

/// The state of every aggregate call over the frame of each key.
pub struct RunningAccumulators {
    /// The calls, and the states of unbounded frames. With `sliding`, it has no groups.
    cumulative: Accumulators,
    /// For bounded frames: one column for each call.
    sliding: Option<Vec<Box<dyn SlidingColumn>>>,
    key_count: usize,
}

impl Clone for RunningAccumulators {
    fn clone(&self) -> Self {
        match self.sliding {
            Some(_) => self.take(&all_ids(self.key_count)),
            None => Self {
                cumulative: self.cumulative.clone(),
                sliding: None,
                key_count: self.key_count,
            },
        }
    }
}

impl RunningAccumulators {
    /// `empty` must have no groups.
    pub(crate) fn new(empty: Accumulators, is_frame_bounded: bool) -> Self {
        let columns = empty.columns.iter();
        let sliding = columns.map(|column| column.create_sliding_column());
        Self {
            sliding: is_frame_bounded.then(|| sliding.collect()),
            cumulative: empty,
            key_count: 0,
        }
    }

    /// Whether the size of a key's state depends on its row count.
    pub fn grows_with_rows(&self) -> bool {
        self.sliding.is_some() || self.cumulative.grows_with_rows()
    }

    /// Empties the frame of the key `id`.
    pub fn reset_key(&mut self, id: u32) {
        match &mut self.sliding {
            Some(columns) => {
                for column in columns {
                    column.clear_frame(id);
                }
            }
            None => self.cumulative.reset_groups(&[id]),
        }
    }

    /// Accumulates the rows of `arguments` in order, and returns the result of each call after each
    /// row. A row whose element of `frames` is `None` is skipped, and has null results. A result that
    /// cannot be represented is null, and is added to `errors`.
    ///
    /// `shards` must not be empty. `arrival_offset` is the number of rows that arrived before these.
    pub fn scan_rows(
        shards: &mut [&mut Self],
        frames: &[Option<RowFrame>],
        arguments: &Arguments,
        arrival_offset: u64,
        errors: &mut RowErrors,
    ) -> Vec<ArrayRef> {
        let calls = shards[0].cumulative.calls.clone();
        let mut buffer = Vec::new();
        let mut columns = Vec::with_capacity(calls.len());
        for (call_index, call) in calls.iter().enumerate() {
            let row_mask = call.compute_row_mask(&arguments.columns, 0, frames.len());
            let empty_batch = call.create_batch(&[], arguments, 0, arrival_offset);
            let mut results = ColumnBuilder::new(call.result_type, frames.len());
            for (row, frame) in frames.iter().enumerate() {
                let Some(frame) = frame else {
                    results.push(Value::Null);
                    continue;
                };
                let shard = &mut *shards[frame.shard as usize];
                let batch = UpdateBatch {
                    group_ids: &[if shard.sliding.is_some() { 0 } else { frame.id }],
                    first_row: row,
                    row_mask: None,
                    ..empty_batch
                };
                let is_selected = row_mask.as_ref().is_none_or(|mask| mask.value(row));
                buffer.clear();
                let outcome = if let Some(sliding) = &mut shard.sliding {
                    let column = &mut sliding[call_index];
                    column.evict_rows(frame.id, frame.min_ordinal);
                    if is_selected {
                        column.push_row(frame.id, frame.ordinal, &batch);
                    }
                    column.append_result(frame.id, &mut buffer, &mut results)
                } else {
                    let column = &mut shard.cumulative.columns[call_index];
                    if is_selected {
                        column.update(&batch);
                    }
                    column.append_result(frame.id, &mut buffer, &mut results)
                };
                if let Err(error) = outcome {
                    errors.push(
                        row,
                        RejectReason::Expression,
                        format!("`{}` {error}", call.text),
                    );
                    results.push(Value::Null);
                }
            }
            columns.push(results.finish());
        }
        columns
    }
}

impl StateColumns for RunningAccumulators {
    type Saved = SavedAccumulators;

    fn resize(&mut self, key_count: usize) {
        self.key_count = key_count;
        match &mut self.sliding {
            Some(columns) => {
                for column in columns {
                    column.resize(key_count);
                }
            }
            None => self.cumulative.resize(key_count),
        }
    }

    fn retain_ids(&mut self, ids: &[u32]) {
        self.key_count = ids.len();
        match &mut self.sliding {
            Some(columns) => {
                for column in columns {
                    column.retain_ids(ids);
                }
            }
            None => self.cumulative.retain_ids(ids),
        }
    }

    fn save(&self, ids: &[u32]) -> Result<SavedAccumulators, CellError> {
        let Some(columns) = &self.sliding else {
            return self.cumulative.save(ids);
        };
        let mut saved = Vec::with_capacity(columns.len());
        for (call, column) in self.cumulative.calls.iter().zip(columns) {
            saved.push((hash_identity(&call.identity), column.save(ids)?.into()));
        }
        Ok(SavedAccumulators(saved))
    }

    fn save_checkpoint(
        &self,
        ids: &[u32],
        is_snapshot: bool,
    ) -> Result<SavedAccumulators, CellError> {
        match self.sliding {
            Some(_) => self.save(ids),
            None => self.cumulative.save_checkpoint(ids, is_snapshot),
        }
    }

    /// A call that `saved` does not have, because a reload added it, keeps its current states.
    fn load(&mut self, ids: &[u32], saved: SavedAccumulators) -> Result<(), CellError> {
        let Some(columns) = &mut self.sliding else {
            return self.cumulative.load(ids, &saved);
        };
        for (call, column) in self.cumulative.calls.iter().zip(columns) {
            if let Some(bytes) = saved.find_bytes(hash_identity(&call.identity)) {
                column.load(ids, bytes)?;
            }
        }
        Ok(())
    }
}

impl MergeableColumns for RunningAccumulators {
    /// A newer state includes the older one, so it replaces it.
    fn merge(&mut self, target_ids: &[u32], source: &Self, source_ids: &[u32], _: u64) {
        if let (Some(columns), Some(sources)) = (&mut self.sliding, &source.sliding) {
            for (column, source) in columns.iter_mut().zip(sources) {
                column.copy_frames(target_ids, &**source, source_ids);
            }
            return;
        }
        // A key that occurs several times must end with its last state alone.
        for (&target_id, &source_id) in target_ids.iter().zip(source_ids) {
            self.cumulative.reset_groups(&[target_id]);
            self.cumulative
                .merge(&[target_id], &source.cumulative, &[source_id], 0);
        }
    }

    fn take(&self, ids: &[u32]) -> Self {
        let Some(columns) = &self.sliding else {
            return Self {
                cumulative: self.cumulative.take(ids),
                sliding: None,
                key_count: ids.len(),
            };
        };
        let mut copy = Self {
            cumulative: self.cumulative.take(&[]),
            sliding: Some(columns.iter().map(|column| column.create_empty()).collect()),
            key_count: 0,
        };
        copy.resize(ids.len());
        copy.merge(&all_ids(ids.len()), self, ids, 0);
        copy
    }

    fn memory_size(&self) -> usize {
        let sliding = self.sliding.iter().flatten();
        self.cumulative.memory_size() + sliding.map(|column| column.memory_size()).sum::<usize>()
    }
}
