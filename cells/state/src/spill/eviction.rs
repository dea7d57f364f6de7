//! Spilling for a cell whose in-memory table is not made of [`MergeableColumns`].
//!
//! Such a cell *evicts* the complete states of all its keys, and loads each key again before it
//! uses it. [`MergeableColumns::merge`] must therefore overwrite the older value.

use std::sync::Arc;

use weir_core::{CellError, Workers};

use super::{FrozenShard, LookupRequest, SpilledSnapshot, SpilledState};
use crate::columns::{MergeableColumns, all_ids};
use crate::key_order::{KeySelection, SHARD_COUNT};
use crate::keyed_state::KeyedState;
use crate::keys::Keys;
use crate::state_snapshot::{KeyedPages, StateSnapshot};

/// Fewer keys are looked up on the calling thread.
const MIN_PARALLEL_KEYS: usize = 256;

impl<C: MergeableColumns> SpilledState<C> {
    /// Like [`Self::push_table`], for the distinct `keys` and their `states`.
    ///
    /// # Errors
    ///
    /// See [`Self::push_table`].
    pub fn push_states(&mut self, keys: Keys, states: C) -> Result<(), CellError> {
        let table = self.create_snapshot().split_states(keys, states);
        self.push_table(table)
    }
}

impl<C: MergeableColumns> SpilledSnapshot<C> {
    fn split_states(&self, keys: Keys, states: C) -> Vec<FrozenShard<C>> {
        let order = self.format.order.partition_rows(&keys);
        let copy_shard = |shard| {
            let rows = order.get_rows(shard);
            let state = KeyedState::from_distinct_keys(keys.take(rows), states.take(rows));
            FrozenShard::new(Arc::new(state))
        };
        (0..SHARD_COUNT).map(copy_shard).collect()
    }

    /// Returns the newest state of each of the distinct `keys`, or an initial value. A state that
    /// has been removed by time may be returned too.
    ///
    /// # Errors
    ///
    /// Fails if a run cannot be read or is corrupt.
    pub fn find_states(&self, keys: &Keys, workers: &Workers) -> Result<C, CellError> {
        let order = self.format.order.partition_rows(keys);
        let sorted_keys = keys.take(&order.rows);
        let sort_keys = self.format.order.compute_sort_keys(&sorted_keys);
        let search_shard = |shard| {
            let rows = order.get_range(shard);
            let mut states = self.format.create_states();
            states.resize(rows.len());
            let request = LookupRequest::for_rows(shard, &sorted_keys, rows, &sort_keys);
            self.load_newest_states(request, &mut states)?;
            Ok::<_, CellError>((order.get_rows(shard), states))
        };
        let shards = (0..SHARD_COUNT).filter(|&shard| !order.get_rows(shard).is_empty());
        let results: Vec<_> = match keys.row_count() {
            ..MIN_PARALLEL_KEYS => shards.map(search_shard).collect(),
            _ => workers.map(shards.collect(), search_shard),
        };
        let mut found = self.format.create_states();
        found.resize(keys.row_count());
        for result in results {
            let (rows, states) = result?;
            found.merge(rows, &states, &all_ids(rows.len()), 0);
        }
        Ok(found)
    }

    /// Returns the keys of `selection`, in the order of
    /// [`KeyOrder::sort_by_shard`](crate::KeyOrder::sort_by_shard). The distinct `newest_keys` and
    /// their `newest_states` are read as one more layer. There must be other layers.
    pub fn into_pages_with(
        self,
        newest_keys: Keys,
        newest_states: C,
        selection: &KeySelection,
        workers: &Workers,
    ) -> KeyedPages<C> {
        let snapshot = StateSnapshot {
            shards: self.split_states(newest_keys, newest_states),
            spilled: self,
            row_count: 0,
        };
        snapshot.into_pages(selection, workers)
    }

    /// Returns the keys of `selection`.
    pub fn into_pages(self, selection: &KeySelection, workers: &Workers) -> KeyedPages<C> {
        let keys = self.format.empty_state.keys().clone();
        let states = self.format.create_states();
        self.into_pages_with(keys, states, selection, workers)
    }
}
