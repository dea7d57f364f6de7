//! Reads the states of keys from a [`LookupState`], without inserting the absent keys.

use std::sync::Arc;

use weir_core::{CellError, Workers};

use super::{LookupState, MIN_PARALLEL_ROWS};
use crate::columns::{MergeableColumns, all_ids};
use crate::key_order::{KeyOrder, SHARD_COUNT};
use crate::keyed_state::KeyedState;
use crate::keys::Keys;
use crate::spill::{LookupRequest, SpilledSnapshot};

/// The rows of a batch that belong to one shard, with the states of their keys.
pub struct ShardLookup<'a, C> {
    /// The values of the shard.
    pub states: &'a C,
    /// The rows of the batch, in ascending order.
    pub rows: &'a [u32],
    /// The id in `states` of each of `rows`, or `None` if its key is absent.
    pub ids: Vec<Option<u32>>,
}

impl<C: MergeableColumns> LookupState<C> {
    /// Finds `keys`, and calls `read` in parallel for each shard that has any of their rows.
    /// `is_initial` tells whether the state at an id has its initial values, which no stored key may
    /// have.
    ///
    /// # Errors
    ///
    /// Fails if a run cannot be read or written.
    pub fn read_shards<R: Send>(
        &mut self,
        keys: &Keys,
        workers: &Workers,
        is_initial: fn(&C, u32) -> bool,
        read: impl Fn(ShardLookup<'_, C>) -> R + Sync,
    ) -> Result<Vec<R>, CellError> {
        let row_count = keys.row_count();
        self.split_if_large();
        self.table.enforce_budget(row_count)?;
        if !self.is_split() {
            let state = &self.table.shards[0];
            return Ok(vec![read(ShardLookup {
                states: &state.states,
                rows: &all_ids(row_count),
                ids: state.find_all(keys).collect(),
            })]);
        }

        let order = KeyOrder::ByHash.partition_rows(keys);
        let spilled = self.table.spilled.create_snapshot();
        let shards = (0..SHARD_COUNT).zip(&mut self.table.shards);
        let shards = shards.filter(|&(index, _)| !order.get_rows(index).is_empty());
        let read_shard = |(index, shard): (usize, &mut Arc<KeyedState<C>>)| {
            let rows = order.get_rows(index);
            let shard_keys = keys.take(rows);
            let mut ids: Vec<_> = shard
                .key_table
                .find_uncached(&shard_keys, 0..rows.len())
                .collect();
            if !spilled.is_empty() && ids.contains(&None) {
                let mut missing_rows = all_ids(rows.len());
                missing_rows.retain(|&row| ids[row as usize].is_none());
                let missing_keys = shard_keys.take(&missing_rows);
                let state = Arc::make_mut(shard);
                load_stored_keys(&spilled, index, &missing_keys, is_initial, state)?;
                for (&row, id) in missing_rows.iter().zip(state.find_all(&missing_keys)) {
                    ids[row as usize] = id;
                }
            }
            let states = &shard.states;
            Ok(read(ShardLookup { states, rows, ids }))
        };
        if row_count < MIN_PARALLEL_ROWS {
            return shards.map(read_shard).collect();
        }
        let results = workers.map(shards.collect(), read_shard);
        results.into_iter().collect()
    }
}

/// Copies those of `keys` that `spilled` has into `state`, which is the shard `index`.
fn load_stored_keys<C: MergeableColumns>(
    spilled: &SpilledSnapshot<C>,
    index: usize,
    keys: &Keys,
    is_initial: fn(&C, u32) -> bool,
    state: &mut KeyedState<C>,
) -> Result<(), CellError> {
    let mut loaded = state.take(&[]);
    loaded.intern(keys, 0..keys.row_count());
    let distinct_keys = loaded.key_table.keys();
    let sort_keys = KeyOrder::ByHash.compute_sort_keys(distinct_keys);
    let request = LookupRequest::for_rows(index, distinct_keys, 0..sort_keys.len(), &sort_keys);
    spilled.load_newest_states(request, &mut loaded.states)?;
    let mut found_ids = all_ids(loaded.len());
    found_ids.retain(|&id| !is_initial(&loaded.states, id));
    let ids = state.intern(&loaded.keys().take(&found_ids), 0..found_ids.len());
    state.states.merge(&ids, &loaded.states, &found_ids, 0);
    Ok(())
}
