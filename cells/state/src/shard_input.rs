//! The forms in which a batch enters a sharded state.

use std::ops::Range;

use weir_core::CellError;

use crate::accumulation::{AccumulatorColumns, RowRange};
use crate::key_order::{KeyOrder, ShardOrder};
use crate::keyed_rows::{Arguments, KeyedRows};
use crate::keyed_state::KeyedState;
use crate::keys::Keys;

/// One batch for [`ShardedState::accumulate`](crate::ShardedState::accumulate). Every variant gives
/// the same result. They differ in how much of the work the cell's parallel stage has done.
pub enum ShardInput<C> {
    /// Rows in their order of arrival.
    Rows(KeyedRows),
    /// Rows sorted by shard.
    Partitioned(PartitionedRows),
    /// Rows that have been accumulated into a state of their own.
    Aggregated {
        /// The state of the batch alone.
        groups: KeyedState<C>,
        /// The number of rows in the batch.
        row_count: usize,
    },
}

impl<C: AccumulatorColumns> ShardInput<C> {
    /// The size of the batch in bytes. For `Aggregated` it is an estimate.
    pub fn memory_size(&self) -> usize {
        match self {
            Self::Rows(rows) => rows.memory_size(),
            Self::Partitioned(partitioned) => partitioned.rows.memory_size(),
            Self::Aggregated { groups, row_count } => {
                groups.keys().memory_size() * 4 + row_count * 8
            }
        }
    }

    /// Returns the keys of the batch, which may repeat.
    pub fn keys(&self) -> &Keys {
        match self {
            Self::Rows(rows) => &rows.keys,
            Self::Partitioned(partitioned) => &partitioned.rows.keys,
            Self::Aggregated { groups, .. } => groups.keys(),
        }
    }

    pub(crate) fn row_count(&self) -> usize {
        match self {
            Self::Rows(rows) => rows.row_count(),
            Self::Partitioned(partitioned) => partitioned.rows.row_count(),
            Self::Aggregated { row_count, .. } => *row_count,
        }
    }
}

/// The rows of a batch, stably sorted by shard.
pub struct PartitionedRows {
    rows: KeyedRows,
    order: ShardOrder,
}

impl PartitionedRows {
    /// Sorts `rows` by the shard that `key_order` assigns.
    ///
    /// # Errors
    ///
    /// Returns [`CellError::Internal`] if an argument column cannot be reordered.
    pub fn new(rows: &KeyedRows, key_order: KeyOrder) -> Result<Self, CellError> {
        let mut order = key_order.partition_rows(&rows.keys);
        let rows = rows.reorder(std::mem::take(&mut order.rows))?;
        Ok(Self { rows, order })
    }

    /// Returns the sorted rows.
    pub fn rows(&self) -> &KeyedRows {
        &self.rows
    }

    /// Returns the arguments of the sorted rows, for modification.
    pub fn arguments_mut(&mut self) -> &mut Arguments {
        &mut self.rows.arguments
    }

    /// Returns the rows of `shard`, if it has any. `arrival_offset` rows arrived before the batch.
    pub fn find_shard_rows(&self, shard: usize, arrival_offset: u64) -> Option<RowRange<'_>> {
        let rows = self.get_shard_range(shard);
        (!rows.is_empty()).then_some(RowRange {
            batch: &self.rows,
            rows,
            arrival_offset,
        })
    }

    /// Returns the range of [`Self::rows`] that belongs to `shard`.
    pub fn get_shard_range(&self, shard: usize) -> Range<usize> {
        self.order.get_range(shard)
    }
}
