//! Resets the keys of a `running` cell that a condition selects.
//!
//! A reset only empties a key, because deleting it would renumber its shard. The empty keys are
//! deleted together later.

use weir_aggregate::KeyFilter;
use weir_core::{CellError, Workers};
use weir_state::{KeyBatch, KeyedState, Keys, LookupState, all_ids};

use super::columns::RunningColumns;
use super::stage::RunningPlan;

/// Fewer empty keys are not worth deleting.
const MIN_EMPTY_KEYS: usize = 1024;

fn reset_ids(shard: &mut KeyedState<RunningColumns>, ids: &[u32]) -> usize {
    for &id in ids {
        shard.states.reset_key(id);
    }
    if !ids.is_empty() {
        shard.mark_dirty(ids.iter().copied());
    }
    ids.len()
}

/// Resets the keys that match `filter`, and returns the number of empty keys that this leaves.
pub fn reset_matching_keys(
    state: &mut LookupState<RunningColumns>,
    filter: KeyFilter,
    plan: &RunningPlan,
    workers: &Workers,
) -> Result<usize, CellError> {
    if let Some(keys) = filter.prefixes()
        && keys.types().len() == plan.key_types.len()
    {
        let mut rows = all_ids(keys.row_count());
        filter.retain_ids(keys, &mut rows)?;
        let batch = KeyBatch::new(keys.take(&rows));
        state.update_shards(batch, workers, |shard| reset_ids(shard.state, &shard.ids))?;
        return Ok(rows.len());
    }
    let Some(shards) = state.list_unspilled_shards() else {
        // A condition that has been bound to these key fields cannot fail.
        let match_keys =
            move |keys: &Keys| match filter.match_keys(keys, &all_ids(keys.row_count())) {
                Ok(mask) => mask.iter().collect(),
                Err(_) => vec![false; keys.row_count()],
            };
        return state.erase_keys(&match_keys).map(|_| 0);
    };
    let mut key_count = 0;
    for shard in shards {
        let ids = filter.find_ids(shard)?;
        key_count += reset_ids(shard, &ids);
    }
    Ok(key_count)
}

/// Deletes the empty keys if `reset_count`, the number of keys that have been reset since the last
/// deletion, is more than half of all keys. Returns whether it did.
pub fn remove_empty_keys(state: &mut LookupState<RunningColumns>, reset_count: usize) -> bool {
    if reset_count < MIN_EMPTY_KEYS {
        return false;
    }
    // Above spilled runs, an empty key hides an older version of itself.
    let Some(shards) = state.list_unspilled_shards() else {
        return false;
    };
    if 2 * reset_count <= shards.iter().map(|shard| shard.len()).sum() {
        return false;
    }
    for shard in shards {
        shard.remove_expired(0.0, |columns, id| {
            columns.progress[id as usize].row_count == 0
        });
    }
    true
}
