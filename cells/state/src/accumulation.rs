//! Accumulating rows into a keyed state, and merging two states.
//!
//! Rows are numbered from 0 in the order of their arrival at the cell. Order-sensitive accumulators
//! store these arrival numbers, so batches can be accumulated separately and merged in any order.

use std::ops::Range;
use std::sync::Arc;

use crate::columns::{MergeableColumns, all_ids};
use crate::key_order::{KeyOrder, SHARD_COUNT};
use crate::keyed_rows::{Arguments, KeyedRows};
use crate::keyed_state::KeyedState;
use crate::keys::Keys;

const DIRTY_SET_BYTES_PER_KEY: usize = 8;

/// State columns that accumulate rows, with an associative and commutative merge.
pub trait AccumulatorColumns: MergeableColumns {
    /// Accumulates row `first_row + n` of `arguments` into the state `ids[n]`. `arrival_offset` is
    /// the number of rows that arrived before the batch.
    fn update(&mut self, ids: &[u32], arguments: &Arguments, first_row: usize, arrival_offset: u64);

    /// Whether the size of a state depends on its row count, as for a median.
    fn grows_with_rows(&self) -> bool;
}

/// Consecutive rows of a batch.
pub struct RowRange<'a> {
    /// The batch.
    pub batch: &'a KeyedRows,
    /// The rows of `batch`.
    pub rows: Range<usize>,
    /// The number of rows that arrived before `batch`.
    pub arrival_offset: u64,
}

impl<C: AccumulatorColumns> KeyedState<C> {
    /// Accumulates `rows` of `batch`, before which `arrival_offset` rows arrived. Returns the id of
    /// each row, and marks the ids dirty.
    pub fn accumulate_rows(
        &mut self,
        batch: &KeyedRows,
        rows: Range<usize>,
        arrival_offset: u64,
    ) -> Vec<u32> {
        let first_row = rows.start;
        let ids = self.intern_for_update(&batch.keys, rows);
        self.states
            .update(&ids, &batch.arguments, first_row, arrival_offset);
        ids
    }

    /// Like [`Self::accumulate_rows`] for several batches. All keys are interned before any state
    /// is updated, so that the key table and the states do not compete for the CPU cache.
    /// Returns the ids of each range.
    pub fn accumulate_ranges(&mut self, ranges: &[RowRange<'_>]) -> Vec<Vec<u32>> {
        let row_count: usize = ranges.iter().map(|range| range.rows.len()).sum();
        let is_dense_update = row_count * 8 > self.len();
        if is_dense_update {
            self.key_table.warm_cache();
        }
        let mut ids_by_range = Vec::with_capacity(ranges.len());
        for range in ranges {
            let keys = &range.batch.keys;
            ids_by_range.push(if is_dense_update {
                self.key_table.intern(keys, range.rows.clone())
            } else {
                self.key_table.intern_uncached(keys, range.rows.clone())
            });
        }
        self.states.resize(self.len());
        if is_dense_update {
            self.states.warm_cache();
        }
        for (range, ids) in ranges.iter().zip(&ids_by_range) {
            let arguments = &range.batch.arguments;
            self.states
                .update(ids, arguments, range.rows.start, range.arrival_offset);
            self.mark_dirty(ids.iter().copied());
        }
        ids_by_range
    }
}

impl<C: MergeableColumns> KeyedState<C> {
    /// Merges the state `source_ids[n]` of `source` into the key at row `n` of `keys`, adding
    /// `arrival_offset` to its arrival numbers. Returns the ids of `keys`, and marks them dirty.
    pub fn merge(
        &mut self,
        keys: &Keys,
        source: &C,
        source_ids: &[u32],
        arrival_offset: u64,
    ) -> Vec<u32> {
        let ids = self.intern_for_update(keys, 0..source_ids.len());
        self.states.merge(&ids, source, source_ids, arrival_offset);
        ids
    }

    /// Like [`Self::merge`], for all keys of `source`.
    pub fn merge_all(&mut self, source: &Self, arrival_offset: u64) -> Vec<u32> {
        let source_ids = all_ids(source.len());
        self.merge(source.keys(), &source.states, &source_ids, arrival_offset)
    }

    /// Returns a new state with a copy of the distinct keys `ids` and their values.
    pub fn take(&self, ids: &[u32]) -> Self {
        Self::from_distinct_keys(self.keys().take(ids), self.states.take(ids))
    }

    /// Estimates the allocated bytes of the keys, their index and their values.
    pub fn memory_size(&self) -> usize {
        self.key_table.memory_size()
            + self.states.memory_size()
            + self.len() * DIRTY_SET_BYTES_PER_KEY
    }

    /// Copies the keys into one new state for each of the [`SHARD_COUNT`] shards.
    pub fn split_by_shard(&self, order: KeyOrder) -> impl Iterator<Item = Self> {
        let order = order.partition_rows(self.keys());
        (0..SHARD_COUNT).map(move |shard| self.take(order.get_rows(shard)))
    }

    /// Merges all keys into `shards`, of which there are one or [`SHARD_COUNT`], adding
    /// `arrival_offset` to their arrival numbers.
    pub(crate) fn merge_into_shards<'a>(
        &self,
        shards: impl ExactSizeIterator<Item = &'a mut Arc<Self>>,
        order: KeyOrder,
        arrival_offset: u64,
    ) {
        let order = (shards.len() > 1).then(|| order.partition_rows(self.keys()));
        for (index, shard) in shards.enumerate() {
            match order.as_ref().map(|order| order.get_rows(index)) {
                None => _ = Arc::make_mut(shard).merge_all(self, arrival_offset),
                Some([]) => {}
                Some(ids) => {
                    let keys = self.keys().take(ids);
                    Arc::make_mut(shard).merge(&keys, &self.states, ids, arrival_offset);
                }
            }
        }
    }
}
