//! A keyed state of any size, for a cell that accumulates rows.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use weir_core::state::{self, SegmentId, StateStorage, StateWriter};
use weir_core::{CellError, Workers};

use crate::accumulation::AccumulatorColumns;
use crate::erasure::KeyMatcher;
use crate::key_order::{KeyOrder, KeySelection};
use crate::keyed_state::{KeyedState, SavedState, encode_partials};
use crate::keys::Keys;
use crate::row_buffer::RowBuffer;
use crate::shard_input::{PartitionedRows, ShardInput};
use crate::sharded_table::{MAX_UNSHARDED_KEYS, ShardedTable};
use crate::state_snapshot::{KeyedPage, StateSnapshot};

/// States that grow with their rows are split after this many rows, however few keys there are.
pub const MAX_UNSHARDED_ROWS: u64 = 1 << 16;

/// They are also split above this many keys, because one sketch takes kilobytes.
pub(crate) const MAX_UNSHARDED_GROWING_KEYS: usize = 1 << 12;

/// The segment with the [`Header`].
const HEADER_SEGMENT: SegmentId = 1;

/// Cumulative input row counts. The field order is part of the store format.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct RowCounts {
    at_last_reset: u64,
    total: u64,
    at_last_release: u64,
}

/// The field order is part of the store format.
#[derive(Serialize, Deserialize)]
struct Header {
    row_counts: RowCounts,
    shard_count: usize,
}

struct BufferedRows {
    partitioned: PartitionedRows,
    /// The number of rows that arrived before the batch.
    arrival_offset: u64,
}

/// A [`KeyedState`] that splits by key hash into 128 shards once it is large. The shards are
/// updated and checkpointed in parallel, and spill to files. It uses the segments 1 to 258.
pub struct ShardedState<C> {
    table: ShardedTable<C>,
    /// Empty while there is one shard.
    buffer: RowBuffer<BufferedRows>,
    row_counts: RowCounts,
}

impl<C: AccumulatorColumns> ShardedState<C> {
    /// Creates a state whose only shard is `empty_state`.
    pub fn new(empty_state: KeyedState<C>) -> Self {
        Self {
            table: ShardedTable::new(empty_state, KeyOrder::ByColumn),
            buffer: RowBuffer::default(),
            row_counts: RowCounts::default(),
        }
    }

    /// Sets the memory pool and the files. It must precede any update or restore.
    pub fn attach_storage(&mut self, storage: StateStorage) {
        self.table.spilled.attach_storage(storage);
    }

    /// Deletes all keys. Arrival numbers continue from their current value.
    pub fn reset(&mut self) {
        self.row_counts.at_last_reset = self.row_counts.total;
        self.buffer = RowBuffer::default();
        self.table.clear();
    }

    /// The number of rows that had arrived at the last call to [`Self::mark_released`].
    pub fn released_row_count(&self) -> u64 {
        self.row_counts.at_last_release
    }

    /// Records that a release includes all rows so far.
    pub fn mark_released(&mut self) {
        self.row_counts.at_last_release = self.row_counts.total;
    }

    /// Returns a copy-on-write view that includes all rows so far.
    ///
    /// # Errors
    ///
    /// Fails if the state must spill, and cannot.
    pub fn create_snapshot(&mut self, workers: &Workers) -> Result<StateSnapshot<C>, CellError> {
        self.flush_buffer(workers)?;
        Ok(StateSnapshot {
            shards: self.table.freeze_shards(),
            spilled: self.table.spilled.create_snapshot(),
            row_count: self.row_counts.total,
        })
    }

    /// The number of keys, or `None` if the state has been split into shards.
    pub fn unsharded_key_count(&self) -> Option<usize> {
        (!self.table.is_split()).then(|| self.table.count_keys())
    }

    /// Returns the number of keys above which the state is split. It does not depend on the memory
    /// budget, because a split changes the order of the keys.
    pub fn get_max_unsharded_keys(&self) -> usize {
        if self.table.shards[0].states.grows_with_rows() {
            MAX_UNSHARDED_GROWING_KEYS
        } else {
            MAX_UNSHARDED_KEYS
        }
    }

    /// Accumulates the next batch, or buffers it.
    ///
    /// # Errors
    ///
    /// Fails if the state must spill, and cannot.
    pub fn accumulate(&mut self, input: ShardInput<C>, workers: &Workers) -> Result<(), CellError> {
        let arrival_offset = self.row_counts.total;
        self.row_counts.total += input.row_count() as u64;
        self.accumulate_at(input, arrival_offset, workers)
    }

    /// The arrival number of the next row.
    pub fn next_arrival_number(&self) -> u64 {
        self.row_counts.total
    }

    /// Returns the next arrival number, which no row will get.
    pub fn reserve_arrival_number(&mut self) -> u64 {
        self.row_counts.total += 1;
        self.row_counts.total - 1
    }

    /// Merges `groups`, whose arrival numbers need no offset.
    ///
    /// # Errors
    ///
    /// Fails if the state must spill, and cannot.
    pub fn merge_groups(
        &mut self,
        groups: KeyedState<C>,
        workers: &Workers,
    ) -> Result<(), CellError> {
        let row_count = 0;
        self.accumulate_at(ShardInput::Aggregated { groups, row_count }, 0, workers)
    }

    fn accumulate_at(
        &mut self,
        input: ShardInput<C>,
        arrival_offset: u64,
        workers: &Workers,
    ) -> Result<(), CellError> {
        if !self.table.is_split() {
            return self.accumulate_unsharded(input, arrival_offset);
        }
        let partitioned = match input {
            ShardInput::Rows(rows) => PartitionedRows::new(&rows, KeyOrder::ByColumn)?,
            ShardInput::Partitioned(partitioned) => partitioned,
            ShardInput::Aggregated { groups, row_count } => {
                self.flush_buffer(workers)?;
                let shards = self.table.shards.iter_mut();
                groups.merge_into_shards(shards, KeyOrder::ByColumn, arrival_offset);
                return self.table.enforce_budget(row_count.max(groups.len()));
            }
        };
        let row_count = partitioned.rows().row_count();
        let byte_count = partitioned.rows().memory_size();
        let batch = BufferedRows {
            partitioned,
            arrival_offset,
        };
        self.buffer.push(batch, row_count, byte_count);
        let memory = &self.table.spilled.storage().memory;
        let grows_with_rows = self.table.shards[0].states.grows_with_rows();
        if self
            .buffer
            .is_full(self.table.count_keys(), grows_with_rows, memory)
        {
            self.flush_buffer(workers)?;
        }
        Ok(())
    }

    fn accumulate_unsharded(
        &mut self,
        input: ShardInput<C>,
        arrival_offset: u64,
    ) -> Result<(), CellError> {
        let shard = Arc::make_mut(&mut self.table.shards[0]);
        let all_rows = 0..input.row_count();
        match input {
            ShardInput::Rows(rows) => shard.accumulate_rows(&rows, all_rows, arrival_offset),
            // The stage partitioned this batch before a reset. Its keys must be inserted in their
            // order of arrival.
            ShardInput::Partitioned(partitioned) => shard.accumulate_rows(
                &partitioned.rows().restore_order()?,
                all_rows,
                arrival_offset,
            ),
            ShardInput::Aggregated { groups, .. } => shard.merge_all(&groups, arrival_offset),
        };
        let has_large_states = shard.states.grows_with_rows()
            && !shard.key_types().is_empty()
            && self.row_counts.total - self.row_counts.at_last_reset > MAX_UNSHARDED_ROWS;
        let key_count = shard.len();
        if has_large_states || key_count > self.get_max_unsharded_keys() {
            self.table.split();
        }
        Ok(())
    }

    /// Accumulates all buffered batches.
    fn flush_buffer(&mut self, workers: &Workers) -> Result<(), CellError> {
        let buffer = std::mem::take(&mut self.buffer);
        let row_count = buffer.row_count();
        if row_count == 0 {
            return Ok(());
        }
        let shards: Vec<_> = self.table.shards.iter_mut().enumerate().collect();
        workers.map(shards, |(index, shard)| {
            let batches = buffer.batches().iter();
            let ranges: Vec<_> = batches
                .filter_map(|batch| {
                    batch
                        .partitioned
                        .find_shard_rows(index, batch.arrival_offset)
                })
                .collect();
            if !ranges.is_empty() {
                Arc::make_mut(shard).accumulate_ranges(&ranges);
            }
        });
        drop(buffer);
        self.table.enforce_budget(row_count)
    }

    /// Deletes `keys`. The cost depends on their number and on the shards that they are in, but not
    /// on the size of the spilled state.
    ///
    /// # Errors
    ///
    /// Fails if the state must spill, and cannot.
    pub fn remove_keys(&mut self, keys: &Keys, workers: &Workers) -> Result<(), CellError> {
        self.flush_buffer(workers)?;
        self.table.remove_keys(keys)
    }

    /// Deletes the `erased_keys`, and returns their number. After the next checkpoint, no segment
    /// or listed file has them. It rewrites the whole state.
    ///
    /// # Errors
    ///
    /// Fails if a run cannot be read or written.
    pub fn erase_keys(
        &mut self,
        erased_keys: &KeyMatcher,
        workers: &Workers,
    ) -> Result<u64, CellError> {
        self.flush_buffer(workers)?;
        self.table.erase_keys(erased_keys)
    }

    /// Writes a checkpoint, and sets `writer.key_count`.
    ///
    /// # Errors
    ///
    /// Fails if a value cannot be serialized, or if a run cannot be written.
    pub fn save_state(
        &mut self,
        writer: &mut StateWriter,
        workers: &Workers,
    ) -> Result<(), CellError> {
        self.flush_buffer(workers)?;
        self.table.spill_before_checkpoint()?;
        let header = Header {
            row_counts: self.row_counts,
            shard_count: self.table.shards.len(),
        };
        writer.replace(HEADER_SEGMENT, &header)?;
        self.table.save_state(writer, workers)
    }

    /// Applies one `entry` that [`Self::save_state`] wrote to `segment`.
    ///
    /// # Errors
    ///
    /// Fails if `entry` is corrupt, if `segment` belongs to no shard, or if a run is missing.
    pub fn restore_state(&mut self, segment: SegmentId, entry: &[u8]) -> Result<(), CellError> {
        if segment != HEADER_SEGMENT {
            return self.table.restore_state(segment, entry);
        }
        let header: Header = state::decode(entry)?;
        self.row_counts = header.row_counts;
        self.table.start_restore(header.shard_count)
    }

    /// Moves all keys into `partition_count` encoded partial states, and leaves this state empty.
    /// A key is in the same partition in every process.
    ///
    /// # Errors
    ///
    /// Returns an error if a value cannot be serialized.
    pub fn split_state(
        &mut self,
        partition_count: usize,
        workers: &Workers,
    ) -> Result<Vec<Vec<u8>>, CellError> {
        let pages = self
            .create_snapshot(workers)?
            .into_pages(&KeySelection::All, workers);
        self.table.clear();
        let row_count = std::mem::take(&mut self.row_counts).total;
        let mut tables = Vec::new();
        for page in pages {
            let KeyedPage { state, ids } = page?;
            tables.push(state.save_partitioned(&ids, &state.keys().take(&ids), partition_count)?);
        }
        encode_partials(&row_count, &tables, partition_count)
    }

    /// Merges one `partial` from [`Self::split_state`], as if its rows arrived now.
    ///
    /// # Errors
    ///
    /// Returns [`CellError::State`] if `partial` is corrupt or does not match this state.
    pub fn merge_state(&mut self, partial: &[u8], workers: &Workers) -> Result<(), CellError> {
        self.merge_state_with(partial, |_| {}, workers)
    }

    /// Like [`Self::merge_state`]. `update_states` may change the values of `partial` first.
    ///
    /// # Errors
    ///
    /// See [`Self::merge_state`].
    pub fn merge_state_with(
        &mut self,
        partial: &[u8],
        update_states: impl Fn(&mut C),
        workers: &Workers,
    ) -> Result<(), CellError> {
        let (row_count, tables): (u64, Vec<SavedState<C::Saved>>) = state::decode(partial)?;
        for saved in tables {
            let mut groups = self.table.spilled.create_empty_state();
            groups.load(saved)?;
            update_states(&mut groups.states);
            // All tables of a partial number their rows from the same origin, so the total
            // advances only after the last table.
            self.accumulate(
                ShardInput::Aggregated {
                    groups,
                    row_count: 0,
                },
                workers,
            )?;
        }
        self.row_counts.total += row_count;
        Ok(())
    }
}
